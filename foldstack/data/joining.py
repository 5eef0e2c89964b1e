"""Adding missing columns to a table from a lookup table, by key."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldstack.data.header import ColumnSelection
from foldstack.data.locations import quote_value
from foldstack.data.parsing import encode_cells, is_blank, normalize_variants
from foldstack.data.table import StringTable

type LookupReader = Callable[[ColumnSelection], StringTable]

_KEY_HINT = "data.join.key requires that column."


@dataclass(frozen=True)
class TableJoiner:
    key_column: str
    read_lookup: LookupReader
    """Called only if a column is missing from the main table."""
    passage_column: str | None
    """The column that must not be blank for any key in use."""
    _lookup_cache: dict[ColumnSelection, StringTable] = field(default_factory=dict)

    def add_missing_columns(self, table: StringTable, required: Sequence[str], optional: Sequence[str]) -> StringTable:
        """Join the columns that `table` lacks. If one of them is `required`, every key must be in the lookup table."""
        missing_required = tuple(name for name in required if name not in table)
        missing_optional = tuple(name for name in optional if name not in table)
        if not missing_required and not (missing_optional and self.key_column in table):
            return table
        lookup = self._load_lookup(ColumnSelection((self.key_column, *missing_required), missing_optional))
        lookup_name = lookup.locations.source_names
        table.require_columns([name for name in missing_required if name not in lookup], f"{lookup_name} lacks it too.")
        keys = table.require_columns([self.key_column], _KEY_HINT)[self.key_column]
        indices = _find_keys(keys, lookup[self.key_column])
        if missing_required:
            table.locations.reject_rows(
                np.asarray(indices.is_null()),
                lambda row: f"{self.key_column} {quote_value(keys[row])} is not in {lookup_name}",
                "Add the key to that table, or correct it.",
            )
        joined_columns = {
            name: cells.take(indices).fill_null("") for name, cells in lookup.columns.items() if name not in table
        }
        if self.passage_column in joined_columns:
            passages = joined_columns[self.passage_column]
            table.locations.reject_rows(
                is_blank(passages.dictionary)[passages.indices.to_numpy()],
                lambda row: f"{self.key_column} {quote_value(keys[row])} has an empty passage in {lookup_name}",
                "Add the passage to that table.",
            )
        return replace(table, columns=table.columns | joined_columns)

    def _load_lookup(self, selection: ColumnSelection) -> StringTable:
        if selection not in self._lookup_cache:
            table = self.read_lookup(selection).require_columns([self.key_column], _KEY_HINT)
            table = _deduplicate_keys(table, self.key_column)
            columns = {name: cells.dictionary_encode() for name, cells in table.columns.items()}
            self._lookup_cache[selection] = replace(table, columns=columns)
        return self._lookup_cache[selection]


def _deduplicate_keys(table: StringTable, key_column: str) -> StringTable:
    """Keep one row per key. A key can repeat, as when training and test prompts overlap, but only with equal values."""
    table = table.select_rows(np.flatnonzero(~is_blank(table[key_column])))
    codes, _ = encode_cells(table[key_column])
    first_indices = np.unique(codes, return_index=True)[1]
    first_rows = table.select_rows(first_indices[codes])
    table.locations.reject_rows(
        np.any([np.asarray(pc.not_equal(table[name], first_rows[name])) for name in table.columns], axis=0),
        lambda row: (
            f"{key_column} {quote_value(table[key_column][row])} is also at {first_rows.locations[row]}, "
            "with different values"
        ),
        "Keep one row for each key.",
    )
    return table.select_rows(first_indices)


def _find_keys(keys: pa.Array, lookup_keys: pa.Array) -> pa.Array:
    """Return each key's index in `lookup_keys`, or null. A spelling variant matches if it is unambiguous."""
    indices = pc.index_in(keys, lookup_keys)
    if not indices.null_count:
        return indices
    normalized_keys = normalize_variants(lookup_keys)
    codes, _ = encode_cells(normalized_keys)
    unambiguous_keys = pc.if_else(np.bincount(codes)[codes] == 1, normalized_keys, None)
    return pc.coalesce(indices, pc.index_in(normalize_variants(keys), unambiguous_keys))
