"""The primary metric and the mean error by fold, group and slice."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldstack.report.results import LeaderboardEntry, RunResults
from foldstack.report.sampling import select_units
from foldstack.scoring.evaluation import Evaluator
from foldstack.tasks.task import Task

MAX_SUBSETS = 20
_MAX_ERROR_COLUMNS = 4


@dataclass(frozen=True)
class SubsetScores:
    """The scores of the rows that have one value in a column."""

    name: str
    row_count: int
    metric_values: tuple[float, ...]
    """The primary metric of each entry."""
    mean_errors: tuple[float, ...]
    """The first entry's mean error for each name from `get_error_names`."""


@dataclass(frozen=True)
class Breakdown:
    column: str
    subsets: list[SubsetScores]
    pooled_value_count: int
    """The number of rare values that are pooled in the last subset, or 0 if none are."""


def get_error_names(task: Task) -> tuple[str, ...]:
    if task.has_exclusive_classes:
        return ("Confidence − accuracy",)
    if 1 < len(task.targets) <= _MAX_ERROR_COLUMNS:
        return tuple(f"Mean error, {target}" for target in task.targets)
    return ("Mean error",)


def compute_breakdowns(results: RunResults, entries: list[LeaderboardEntry]) -> list[Breakdown]:
    """Score `entries` by fold and by each slice column, on the units that are scorable for the first entry."""
    ground_truth, slices = entries[0].evaluator.ground_truth, results.train.slices
    unit_indices = np.flatnonzero(entries[0].evaluator.is_scorable)
    columns = [("fold", pa.chunked_array([ground_truth.folds[unit_indices]]))]
    columns += [(name, slices[name].take(ground_truth.row_indices[unit_indices])) for name in slices.column_names]
    return [_compute_breakdown(name, values, unit_indices, entries) for name, values in columns]


def cast_to_strings(column: pa.ChunkedArray) -> pa.Array:
    """Cast `column` to strings, with the empty string for null."""
    return column.cast(pa.large_string()).fill_null("").combine_chunks()


def _compute_breakdown(
    column: str, values: pa.ChunkedArray, unit_indices: np.ndarray, entries: list[LeaderboardEntry]
) -> Breakdown:
    encoded = pc.dictionary_encode(cast_to_strings(values))
    codes = encoded.indices.to_numpy()
    frequent_codes = np.argsort(-np.bincount(codes), kind="stable")[:MAX_SUBSETS]
    code_by_name = {encoded.dictionary[code].as_py(): code for code in frequent_codes}
    subsets = [
        _score_subset(name, unit_indices[codes == code_by_name[name]], entries)
        for name in sorted(code_by_name, key=_get_natural_sort_key)
    ]
    if pooled_value_count := len(encoded.dictionary) - len(frequent_codes):
        subsets.append(_score_subset("", unit_indices[~np.isin(codes, frequent_codes)], entries))
    return Breakdown(column, subsets, pooled_value_count)


def _get_natural_sort_key(name: str) -> tuple[int, str]:
    """Return a key that sorts non-negative integers by value."""
    return len(name) if name.isdecimal() else 0, name


def _score_subset(name: str, unit_indices: np.ndarray, entries: list[LeaderboardEntry]) -> SubsetScores:
    evaluators = [select_units(entry.evaluator, unit_indices) for entry in entries]
    row_count = int(np.count_nonzero(np.diff(evaluators[0].ground_truth.row_indices, prepend=-1)))
    metric_values = tuple(evaluator.score() for evaluator in evaluators)
    return SubsetScores(name, row_count, metric_values, _compute_mean_errors(evaluators[0]))


def _compute_mean_errors(evaluator: Evaluator) -> tuple[float, ...]:
    task, errors = evaluator.ground_truth.task, evaluator.scores - evaluator.ground_truth.labels
    if task.has_exclusive_classes:
        errors = np.take_along_axis(errors, evaluator.scores.argmax(axis=1, keepdims=True), axis=1)
    columns = errors.reshape(-1, len(get_error_names(task))).T
    labeled_columns = (column[~np.isnan(column)] for column in columns)
    return tuple(float(column.mean(dtype=float)) if len(column) else np.nan for column in labeled_columns)
