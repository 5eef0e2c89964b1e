"""A table of string columns, with the source location of each row."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldstack.data.header import create_missing_column_error
from foldstack.data.locations import RowLocations, quote_value
from foldstack.data.parsing import normalize_cells
from foldstack.errors import FoldstackError

MAX_CELL_LENGTH = 10_000_000
"""In characters."""
MAX_TABLE_BYTES = 8 * 2**30
"""The limit on the selected columns of a table that is loaded into memory."""
CHUNK_ROWS = 8192
"""The number of rows that a reader holds as Python objects at a time."""


@dataclass(frozen=True)
class StringTable:
    columns: dict[str, pa.Array]
    """Keyed by their names in the config. Joined columns are dictionary-encoded, so a passage is stored once."""
    locations: RowLocations
    header: tuple[str, ...]
    """Every column name in the file, for messages."""

    @classmethod
    def from_values(
        cls, values: Mapping[str, Sequence[object] | pa.Array], locations: RowLocations, header: Sequence[str]
    ) -> Self:
        columns = {name: normalize_cells(column) for name, column in values.items()}
        for name, cells in columns.items():
            _validate_cell_lengths(name, cells, locations)
        return cls(columns, locations, tuple(header))

    @classmethod
    def concat(cls, tables: Iterable[Self]) -> Self:
        """Concatenate `tables`. A column is blank in the rows of any table that lacks it."""
        chunks, byte_count = [], 0
        for chunk in tables:
            chunks.append(chunk)
            byte_count += sum(getattr(cells, "indices", cells).nbytes for cells in chunk.columns.values())
            if byte_count > MAX_TABLE_BYTES:
                raise FoldstackError(
                    f"{chunk.locations.source_names}: the selected columns exceed {MAX_TABLE_BYTES / 2**30:g} GiB. "
                    "Use fewer rows, or move repeated passages to a separate table (data.join)."
                )
        columns = {}
        for name in dict.fromkeys(name for chunk in chunks for name in chunk.columns):
            arrays = [chunk.columns[name] if name in chunk else chunk[name] for chunk in chunks]
            if any(pa.types.is_dictionary(array.type) for array in arrays):
                arrays = [array.dictionary_encode() for array in arrays]
            columns[name] = pa.chunked_array(arrays).unify_dictionaries().combine_chunks()
        return cls(columns, RowLocations.concat([chunk.locations for chunk in chunks]), chunks[0].header)

    def __len__(self) -> int:
        return len(self.locations)

    def __contains__(self, name: str | None) -> bool:
        return name in self.columns

    def __getitem__(self, name: str) -> pa.Array:
        """Return the column `name` as large_string, or blanks if the table lacks it."""
        if name not in self:
            return pa.repeat(pa.scalar("", pa.large_string()), len(self))
        return self.columns[name].cast(pa.large_string())

    def select_rows(self, indices: np.ndarray) -> Self:
        columns = {name: cells.take(indices) for name, cells in self.columns.items()}
        return replace(self, columns=columns, locations=self.locations.select_rows(indices))

    def iter_chunks(self, max_rows: int) -> Iterator[Self]:
        for start in range(0, len(self), max_rows):
            yield self.select_rows(np.arange(start, min(start + max_rows, len(self))))

    def require_columns(self, names: Iterable[str], hint: str = "") -> Self:
        """Return this table, or raise an error that ends with `hint` if it lacks one of `names`."""
        for name in names:
            if name not in self:
                raise create_missing_column_error(self.locations.source_names, name, self.header, hint)
        return self


def _validate_cell_lengths(name: str, cells: pa.Array, locations: RowLocations) -> None:
    locations.reject_rows(
        pc.utf8_length(cells).to_numpy() > MAX_CELL_LENGTH,
        lambda _: f"column {quote_value(name)} has more than {MAX_CELL_LENGTH:,} characters",
        "Shorten the cell.",
    )
