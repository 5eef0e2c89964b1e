"""The file and line of each row, and error messages that include them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from foldstack.errors import FoldstackError


@dataclass(frozen=True)
class TableSource:
    name: str
    """The path, followed by the sheet name if the workbook has several sheets."""
    record_noun: str = "line"
    """What messages call a record of this source: `line` or `row`."""
    decimal_comma: bool = False
    """Whether the comma in 1,234 is known to be a decimal mark, as in semicolon-separated files."""

    def format_location(self, record_number: int) -> str:
        return f"{self.name}, {self.record_noun} {record_number}"


@dataclass(frozen=True)
class RowLocations:
    """A sequence of strings such as `train.csv, line 412`, formatted on access."""

    sources: tuple[TableSource, ...]
    source_indices: np.ndarray
    """Each row's index in `sources`."""
    record_numbers: np.ndarray

    @classmethod
    def from_source(cls, source: TableSource, record_numbers: Sequence[int] | np.ndarray) -> Self:
        return cls((source,), np.zeros(len(record_numbers), np.int32), np.asarray(record_numbers, np.int64))

    @classmethod
    def concat(cls, chunks: Sequence[Self]) -> Self:
        sources = tuple(dict.fromkeys(source for chunk in chunks for source in chunk.sources))
        indices = [np.array([*map(sources.index, chunk.sources)], np.int32)[chunk.source_indices] for chunk in chunks]
        return cls(sources, np.concatenate(indices), np.concatenate([chunk.record_numbers for chunk in chunks]))

    def __len__(self) -> int:
        return len(self.record_numbers)

    def __getitem__(self, row: int | np.integer) -> str:
        return self.sources[self.source_indices[row]].format_location(self.record_numbers[row])

    def select_rows(self, indices: np.ndarray | slice) -> Self:
        return replace(self, source_indices=self.source_indices[indices], record_numbers=self.record_numbers[indices])

    @property
    def source_names(self) -> str:
        """The comma-separated names of all sources."""
        return ", ".join(source.name for source in self.sources)

    @property
    def decimal_comma(self) -> np.ndarray:
        """`TableSource.decimal_comma` for each row."""
        return np.array([source.decimal_comma for source in self.sources])[self.source_indices]

    def reject_rows(self, is_invalid: np.ndarray, describe_row: Callable[[int], str], hint: str) -> None:
        """Raise if any row `is_invalid`, with the first one's location and description, the count and `hint`."""
        if invalid_count := np.count_nonzero(is_invalid):
            row = int(np.argmax(is_invalid))
            count_note = f" ({invalid_count:,} invalid rows)" if invalid_count > 1 else ""
            raise FoldstackError(f"{self[row]}: {describe_row(row)}{count_note}. {hint}")


def quote_value(value: object) -> str:
    """Format `value` for a message: quoted, on one line, and truncated to 60 characters."""
    text = " ".join(str(value).split())
    return f'"{text}"' if len(text) <= 60 else f'"{text[:57]}..."'


def format_values(values: Iterable[object], max_count: int = 8) -> str:
    """Format the first `max_count` of `values` for a message, followed by the number omitted."""
    values = list(values)
    omitted_note = f" and {len(values) - max_count:,} more" if len(values) > max_count else ""
    return ", ".join(map(quote_value, values[:max_count])) + omitted_note
