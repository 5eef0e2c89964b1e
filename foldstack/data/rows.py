"""Model inputs: a selection of rows, with or without labels.

Every job imports this module, so it must not load pandas, directly or through pyarrow: see `to_numpy`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


@dataclass(frozen=True)
class Rows:
    """The rows at `index` of an Arrow table, which is usually memory-mapped. Selecting rows copies no data.

    The columns are `text`; `context` and `passage`, if the model reads them; `features.<name>` for each of
    `data.features` (float or string); `<role>.<name>` for each column of a feature; and `input.<i>` for a stacker's
    inputs. Numeric feature and input columns hold one list per row: see `build_list_column`.

    A unit is the item that gets a prediction: a row or, if `per_word`, a word. In that case a text has at least one
    word, with a single space between the words of a line and a single line break between lines.
    """

    table: pa.Table
    index: np.ndarray
    per_word: bool = False

    @classmethod
    def from_columns(cls, columns: Mapping[str, pa.Array | pa.ChunkedArray | Sequence], per_word: bool = False) -> Self:
        table = pa.table(dict(columns))
        return cls(table, np.arange(table.num_rows), per_word)

    @classmethod
    def concat(cls, selections: Sequence[Self]) -> Self:
        """Concatenate `selections`, keeping the columns that are common to all of them."""
        names = [name for name in selections[0].table.column_names if all(name in rows for rows in selections)]
        offsets = np.cumsum([0, *(rows.table.num_rows for rows in selections)])
        return cls(
            pa.concat_tables([rows.table.select(names) for rows in selections], promote_options="permissive"),
            np.concatenate([rows.index + offset for rows, offset in zip(selections, offsets, strict=False)]),
            selections[0].per_word,
        )

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, name: str) -> bool:
        return name in self.table.column_names

    def __getitem__(self, selection: np.ndarray | slice) -> Self:
        return replace(self, index=self.index[selection])

    def append_inputs(self, input_scores: Sequence[np.ndarray]) -> Self:
        """Return these rows with an `input.<i>` column per (units, outputs) array. `index` must cover the table."""
        table = self.table
        for input_index, scores in enumerate(input_scores):
            table = table.append_column(f"input.{input_index}", build_list_column(scores, self.sizes))
        return replace(self, table=table)

    def sample(self, size: int | None) -> Self:
        """Return a deterministic random sample of `size` rows, in order. A larger sample contains every smaller one."""
        return self[np.sort(np.random.default_rng(0).permutation(len(self))[:size])]

    def iter_chunks(self, max_bytes: int = 500_000, max_rows: int = 20_000) -> Iterator[Self]:
        """Yield consecutive chunks of at most `max_rows` rows, and `max_bytes` of text after their first row."""
        end_offsets = np.cumsum(to_numpy(pc.binary_length(self.column("text"))))
        start = 0
        while start < len(self):
            byte_stop = int(np.searchsorted(end_offsets, end_offsets[start] + max_bytes, side="right"))
            stop = min(start + max_rows, byte_stop)
            yield self[start:stop]
            start = stop

    def list_columns(self, role: str) -> list[str]:
        """Return the column names of `role`, such as `features` or `input`, in an order independent of the table's."""
        names = (name for name in self.table.column_names if name.startswith(f"{role}."))
        return sorted(names, key=lambda name: (len(name), name))

    def column(self, name: str) -> pa.ChunkedArray:
        column = self.table[name]
        if len(self) and (np.diff(self.index) == 1).all():
            return column.slice(self.index[0], len(self))
        return column.take(to_arrow(self.index))

    def strings(self, name: str = "text") -> list[str]:
        """Return the text column `name`. Rows with the same passage or context reference a single string object."""
        column = self.column(name)
        if not pa.types.is_dictionary(column.type):
            return column.to_pylist()
        strings: list[str] = []
        for chunk in column.chunks:
            used_codes, inverse = np.unique(to_numpy(chunk.indices), return_inverse=True)
            values = chunk.dictionary.take(to_arrow(used_codes)).to_pylist()
            strings += map(values.__getitem__, inverse.tolist())
        return strings

    def get_values(self, name: str, row: int) -> np.ndarray:
        """Return the list at index `row` of the column `name`, as a flat, read-only view."""
        return to_numpy(self.table[name][int(self.index[row])].values)

    def matrix(self, name: str) -> np.ndarray:
        """Return the list column `name`, which has a fixed number of values per unit, with shape (units, width)."""
        return to_numpy(pc.list_flatten(self.column(name))).reshape(self.units, -1)

    def split_words(self) -> list[list[str]]:
        """Return the words of each row, which are its units if `per_word`."""
        return [text.replace("\n", " ").split(" ") for text in self.strings()]

    @cached_property
    def sizes(self) -> np.ndarray:
        """The unit count of each row."""
        if not self.per_word:
            return np.ones(len(self), np.int64)
        return to_numpy(pc.count_substring_regex(self.column("text"), "[ \n]")).astype(np.int64) + 1

    @property
    def units(self) -> int:
        """The total unit count."""
        return int(self.sizes.sum())


@dataclass(frozen=True)
class Examples:
    """Rows with a label for each unit."""

    rows: Rows
    labels: np.ndarray
    """(units, outputs) float32, NaN where unknown. For classes these are probabilities."""
    weights: np.ndarray
    """(units,) float32."""
    votes: np.ndarray | None = None
    """(units, annotators) float32, NaN for a missing vote. Only for word files that have annotator tags."""

    def __getitem__(self, row_indices: np.ndarray) -> Examples:
        unit_indices = get_unit_indices(self.rows.sizes, row_indices)
        votes = None if self.votes is None else self.votes[unit_indices]
        return Examples(self.rows[row_indices], self.labels[unit_indices], self.weights[unit_indices], votes)

    def __add__(self, other: Examples) -> Examples:
        return Examples(
            Rows.concat([self.rows, other.rows]),
            np.concatenate([self.labels, other.labels]),
            np.concatenate([self.weights, other.weights]),
            None if self.votes is None or other.votes is None else np.concatenate([self.votes, other.votes]),
        )


def get_unit_indices(unit_counts: np.ndarray, row_indices: np.ndarray) -> np.ndarray:
    """Return the indices of the units of the rows at `row_indices`. `unit_counts` has an entry for every row."""
    starts, counts = (np.cumsum(unit_counts) - unit_counts)[row_indices], unit_counts[row_indices]
    return np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())


def build_list_column(values: np.ndarray, lengths: Sequence[int] | np.ndarray) -> pa.LargeListArray:
    """Return a list column in which each row has the next `lengths[row]` entries of `values`, flattened."""
    width = int(np.prod(values.shape[1:]))
    offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64) * width])
    return pa.LargeListArray.from_arrays(to_arrow(offsets), to_arrow(values.reshape(-1)))


def to_numpy(array: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Convert `array`, without a copy if it is numeric, contiguous and has no nulls.

    pyarrow's `Array.to_numpy` and `pa.array` import pandas on first use, which is a large part of a short job's
    start-up time. This function and `to_arrow` avoid them for numeric arrays.
    """
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if array.null_count or not (pa.types.is_integer(array.type) or pa.types.is_floating(array.type)):
        return array.to_numpy(zero_copy_only=False)
    return np.from_dlpack(array)


def to_arrow(values: np.ndarray) -> pa.Array:
    """Convert the one-dimensional `values`, without a copy if they are numeric and contiguous."""
    if values.dtype.kind not in "iuf":
        return pa.array(values)
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])
