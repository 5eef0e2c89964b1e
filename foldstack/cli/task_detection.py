"""Detects the task from the values of the target columns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldstack.config.tasks import TaskName
from foldstack.data.locations import format_values
from foldstack.data.parsing import coerce_numbers, encode_cells, match_pattern, normalize_variants
from foldstack.errors import FoldstackError

_MIN_NUMERIC_FRACTION = 0.9
"""A column is numeric if this fraction of its non-blank cells are numbers. The reader then reports the other cells."""


@dataclass(frozen=True)
class _TargetProfile:
    distinct_count: int
    numbers: np.ndarray
    """Each cell as a number, or NaN."""
    is_numeric: bool

    @classmethod
    def from_column(cls, column: pa.Array) -> Self:
        codes, distinct_cells = encode_cells(column)
        numbers = coerce_numbers(distinct_cells)[codes]
        is_numeric = np.isfinite(numbers).sum() >= _MIN_NUMERIC_FRACTION * pc.not_equal(column, "").true_count
        has_leading_zeros = match_pattern(distinct_cells, "^0[0-9]+$").any()  # Such as "007": a code, not a quantity.
        distinct_count = len({*normalize_variants(distinct_cells).to_pylist()} - {""})
        return cls(distinct_count, numbers, bool(is_numeric and not has_leading_zeros))


def detect_task(targets: Mapping[str, pa.Array]) -> tuple[TaskName, str]:
    """Return the task and the reason for it. `targets` are columns of unparsed strings, with "" for a blank cell."""
    profiles = [_TargetProfile.from_column(column) for column in targets.values()]
    is_multi_target, distinct_count = len(profiles) > 1, profiles[0].distinct_count
    is_numeric = all(profile.is_numeric for profile in profiles)
    if (
        is_numeric
        and is_multi_target
        and _are_distributions(np.column_stack([profile.numbers for profile in profiles]))
    ):
        return "multiclass", "each row's targets are probabilities that sum to 1"
    if all(profile.distinct_count <= 2 for profile in profiles):
        if is_multi_target:
            return "multilabel", "each target has two values"
        return "binary", "the target has two values"
    if is_numeric:
        reason = "the targets are numeric" if is_multi_target else f"the target has {distinct_count:,} numeric values"
        return "regression", reason
    if not is_multi_target:
        return "multiclass", f"the target has {distinct_count:,} labels"
    raise FoldstackError(
        f"The targets {format_values(targets)} are neither all numeric nor all binary, so no single task predicts "
        "them. Write a separate config for each target, with --output."
    )


def _are_distributions(numbers: np.ndarray) -> bool:
    """Return whether each labelled row of `numbers` (rows, targets) is non-negative and sums to 1."""
    labeled_rows = np.nan_to_num(numbers[~np.isnan(numbers).all(axis=1)])
    return bool(labeled_rows.size and (labeled_rows >= 0).all() and np.allclose(labeled_rows.sum(axis=1), 1, atol=0.02))
