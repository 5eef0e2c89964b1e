"""Reading the predictions of external models."""

import logging
from collections.abc import Sequence

import numpy as np

from foldstack.data.dataset import Dataset
from foldstack.data.folds import parse_folds
from foldstack.data.id_matching import read_by_id
from foldstack.data.locations import format_values, quote_value
from foldstack.data.parsing import parse_numbers
from foldstack.errors import FoldstackError

log = logging.getLogger(__name__)


def read_predictions(
    path: str, dataset: Dataset, outputs: Sequence[str], encoding: str, folds: np.ndarray | None
) -> np.ndarray:
    """Return the scores in `path` for the units of `dataset`, as (units, outputs) float32.

    For OOF predictions, `folds` has each row's fold. The file's `fold` column must match it, and fold -1 gets NaN.
    """
    table, file_rows = read_by_id(path, dataset, [*outputs] if folds is None else ["fold", *outputs], encoding)
    dataset_name = dataset.locations.source_names
    unit_folds = np.zeros(len(file_rows), np.int64) if folds is None else np.repeat(folds, dataset.sizes)
    if len(missing_units := np.flatnonzero((file_rows < 0) & (unit_folds >= 0))):
        raise FoldstackError(
            f"{path} lacks {len(missing_units):,} of the ids in {dataset_name}: "
            f"{format_values(dataset.ids.take(missing_units).to_pylist())}. Add a prediction for each id."
        )
    unit_indices = np.flatnonzero(file_rows >= 0)
    if unmatched_count := len(table) - len(unit_indices):
        log.warning("%s: ignoring the ids that are not in %s (%d).", path, dataset_name, unmatched_count)
    table, expected_folds = table.select_rows(file_rows[unit_indices]), unit_folds[unit_indices]
    ids = table[dataset.id_name]
    if folds is not None:
        file_folds = parse_folds(table, "fold")
        table.locations.reject_rows(
            file_folds != expected_folds,
            lambda row: (
                f"id {quote_value(ids[row])} is in fold {file_folds[row]}, "
                f"but this experiment has it in fold {expected_folds[row]}"
            ),
            "Predictions from different folds would leak labels. Train both models on the same folds.csv.",
        )
    table, unit_indices = table.select_rows(np.flatnonzero(expected_folds >= 0)), unit_indices[expected_folds >= 0]
    hint = "Every prediction must be a number."
    values = np.column_stack([parse_numbers(table[name], quote_value(name), table.locations, hint) for name in outputs])
    table.locations.reject_rows(
        np.isnan(values).any(axis=1),
        lambda row: f"id {quote_value(dataset.ids[unit_indices[row]])} has an empty score",
        hint,
    )
    scores = np.full((len(file_rows), len(outputs)), np.nan, np.float32)
    scores[unit_indices] = values
    return scores
