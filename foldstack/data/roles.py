"""Converting a string table to a dataset: each column is validated and parsed for its role in the config."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import pandas as pd

from foldstack.config.experiment import DataSettings
from foldstack.data.dataset import Dataset
from foldstack.data.locations import quote_value
from foldstack.data.parsing import (
    coerce_numbers,
    compact_dictionary,
    encode_cells,
    is_blank,
    match_pattern,
    parse_numbers,
)
from foldstack.data.table import StringTable

log = logging.getLogger(__name__)

_MISSING_PATTERN = r"(?i)^(|na|n/a|#n/a|nan|null|none|-|\?)$"


def build_dataset(
    table: StringTable, data: DataSettings, feature_types: Mapping[str, str], first_id: int = 0
) -> Dataset:
    """Apply the column roles in `data` to `table`. Without an id column, rows are numbered from `first_id`."""
    assert data.text is not None
    columns = {"text": table[data.text]}
    # Compact dictionaries are identical whether the column was joined or read from the main table.
    if data.context:
        columns["context"] = compact_dictionary(_join_context(table, data.context))
    if data.passage:
        columns["passage"] = compact_dictionary(table.columns[data.passage])
    for name in data.features:
        is_numeric = feature_types[f"features.{name}"] == "number"
        columns[f"features.{name}"] = _parse_numeric_feature(table, name) if is_numeric else table[name]
    if has_targets := any(name in table for name in data.targets):
        table.require_columns(data.targets, "A file must have all of the targets, or none.")
    row_numbers = pa.array(np.arange(first_id, first_id + len(table)))
    return Dataset(
        id_name=data.id or "id",
        ids=table[data.id] if data.id and data.id in table else row_numbers.cast(pa.large_string()),
        columns=columns,
        sizes=np.ones(len(table), np.int64),
        locations=table.locations,
        targets={name: table[name] for name in data.targets} if has_targets else None,
        weights=_parse_weights(table, data.weight) if data.weight and data.weight in table else None,
        groups=table[data.group] if data.group and data.group in table else None,
        slices={name: table[name] for name in data.slices if name in table},
    )


def infer_feature_type(table: StringTable, name: str) -> str:
    """Return `number` if every cell is numeric or missing, else `category`. Codes such as 007 are not numeric."""
    cells = table[name]
    is_present = ~match_pattern(cells, _MISSING_PATTERN)
    is_non_numeric = is_present & np.isnan(coerce_numbers(cells))
    if 0 < is_non_numeric.sum() < is_present.sum() / 2:
        row = int(is_non_numeric.argmax())
        log.warning(
            "%s: feature %s is %s, so the column is read as categorical, although most of its cells are numeric.",
            *(table.locations[row], quote_value(name), quote_value(cells[row])),
        )
    return "category" if is_non_numeric.any() or match_pattern(cells, "^0[0-9]+$").any() else "number"


def validate_ids(table: StringTable, name: str) -> None:
    """Raise if the column `name` has a blank or a duplicate."""
    ids, hint = table[name], "Give each row a unique id, or omit data.id to number the rows."
    table.locations.reject_rows(is_blank(ids), lambda _: f"the id {quote_value(name)} is empty", hint)
    codes, _ = encode_cells(ids)
    first_indices = np.unique(codes, return_index=True)[1][codes]
    table.locations.reject_rows(
        first_indices != np.arange(len(ids)),
        lambda row: f"duplicate id {quote_value(ids[row])}, first seen at {table.locations[first_indices[row]]}",
        hint,
    )


def _join_context(table: StringTable, names: Sequence[str]) -> pa.Array:
    """Join the non-blank cells of the columns `names` with line breaks, once per distinct combination."""
    combination_codes = np.zeros(len(table), np.int64)
    for name in names:
        codes, values = encode_cells(table.columns[name])
        combination_codes = pd.factorize(combination_codes * len(values) + codes)[0]
    distinct_rows = table.select_rows(np.unique(combination_codes, return_index=True)[1])
    combinations = zip(*(distinct_rows[name].to_pylist() for name in names), strict=True)
    contexts = pa.array(["\n".join(filter(None, cells)) for cells in combinations], pa.large_string())
    return contexts.dictionary_encode().take(combination_codes)


def _parse_numeric_feature(table: StringTable, name: str) -> pa.Array:
    cells = pc.if_else(match_pattern(table[name], _MISSING_PATTERN), "", table[name])
    return pa.array(parse_numbers(cells, f"feature {quote_value(name)}", table.locations))


def _parse_weights(table: StringTable, name: str) -> np.ndarray:
    description = f"weight {quote_value(name)}"
    weights = parse_numbers(table[name], description, table.locations)
    table.locations.reject_rows(
        weights < 0, lambda row: f"{description} is {weights[row]:g}", "Weights must be at least 0."
    )
    return np.nan_to_num(weights, nan=1).astype(np.float32)
