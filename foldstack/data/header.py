"""Locating a file's header row, and matching configured column names against it."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from foldstack.data.locations import format_values, quote_value
from foldstack.errors import FoldstackError

HEADER_SEARCH_ROWS = 50
"""The number of leading rows that are searched for the header."""


@dataclass(frozen=True)
class ColumnSelection:
    """The columns to read, as spelled in the config. Readers return those that the file has."""

    required: tuple[str, ...]
    """The columns that identify the header row and the sheet."""
    optional: tuple[str, ...] = ()
    include_remaining: bool = False
    """Whether to read all other columns too, under their names in the file."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.required + self.optional))

    def find_indices(self, header: Sequence[str], source_name: str) -> dict[str, int]:
        """Map each selected column to its index in `header`. An exact match takes priority over a normalized one."""
        header_keys, indices = [*map(_normalize_name, header)], {}
        for name in self.names:
            exact_matches = [i for i, cell in enumerate(header) if cell.strip() == name]
            normalized_matches = [
                i for i, key in enumerate(header_keys) if key == _normalize_name(name) and header[i] not in self.names
            ]
            if len(matches := exact_matches or normalized_matches) > 1:
                raise FoldstackError(
                    f"{source_name}: {len(matches)} columns are named {quote_value(name)}. Rename all but one."
                )
            if matches:
                indices[name] = matches[0]
        if self.include_remaining:
            remaining = {cell.strip(): i for i, cell in enumerate(header) if cell.strip() and i not in indices.values()}
            indices = dict(sorted((remaining | indices).items(), key=lambda item: item[1]))
        return indices

    def count_required(self, cells: Iterable[str]) -> int:
        """Return the number of required column names among `cells`."""
        return len({*map(_normalize_name, self.required)} & {*map(_normalize_name, cells)})

    def find_header_row(self, rows: Sequence[Sequence[str]]) -> int:
        """Return the index of the first row with the most selected names, or else of the first with several cells."""
        keys = {*map(_normalize_name, self.names)}
        match_counts = [len(keys & {*map(_normalize_name, row)}) for row in rows]
        # A title can equal a column name, but is the only cell in its row.
        has_several_cells = [sum(map(bool, row)) > 1 for row in rows]
        return max(range(len(rows)), key=lambda i: (match_counts[i], has_several_cells[i], any(rows[i])))


def create_missing_column_error(source_name: str, name: str, header: Sequence[str], hint: str = "") -> FoldstackError:
    columns = {_normalize_name(cell): cell.strip() for cell in header if cell.strip()}
    close_matches = difflib.get_close_matches(_normalize_name(name), columns, n=1, cutoff=0.75)
    suggestion = f"Did you mean {quote_value(columns[close_matches[0]])}? " if close_matches else ""
    return FoldstackError(
        f"{source_name} has no column {quote_value(name)}. {suggestion}"
        f"Its columns are {format_values(columns.values(), 30)}. {hint}".strip()
    )


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_\u200b\ufeff-]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()
