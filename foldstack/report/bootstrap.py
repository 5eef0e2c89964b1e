"""Each entry's gain over the best single model, with a 95% confidence interval from a paired bootstrap."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from foldstack.data.rows import get_unit_indices
from foldstack.report.results import LeaderboardEntry, RunResults
from foldstack.report.sampling import select_units

_MIN_FINITE_RESAMPLES = 10
_MAX_TARGET_EVALUATIONS = 1500
"""The budget of metric evaluations on one target, summed over entries and resamples."""
_MAX_SCORE_READS = 5_000_000
"""The budget of array elements read, summed over entries and resamples."""
_MIN_RESAMPLE_UNITS = 2000
_T_QUANTILE_COEFFICIENTS = (1.959963985, 2.372271230, 2.822498616, 2.555849680, 1.589534053, 0.732898212)
"""The Cornish-Fisher expansion of the 0.975 quantile of Student's t, in ascending powers of 1 / degrees of freedom."""


@dataclass(frozen=True)
class Gain:
    """A difference in the primary metric, positive if the entry is better, for either direction of the metric."""

    value: float
    margin: float
    """The half-width of the 95% confidence interval."""

    @property
    def lower_bound(self) -> float:
        return self.value - self.margin

    @property
    def upper_bound(self) -> float:
        return self.value + self.margin

    @property
    def outcome(self) -> Literal["better", "worse", "inconclusive"]:
        return "better" if self.lower_bound > 0 else "worse" if self.upper_bound < 0 else "inconclusive"


@dataclass(frozen=True)
class BootstrapComparison:
    gains: dict[tuple[str, str], Gain]
    """Keyed by kind and name, since a model may have a blender's name. Omits entries whose metric is undefined."""
    row_count: int
    rows_per_resample: int
    ensemble_resample_count: int
    entry_resample_count: int
    """For each entry other than the ensemble."""
    improved_fold_count: int
    """The number of folds in which the ensemble is better than the best single model."""

    def get_gain(self, entry: LeaderboardEntry) -> Gain | None:
        return self.gains.get((entry.kind, entry.name))


def compare_with_best_model(results: RunResults) -> BootstrapComparison | None:
    """Run a paired bootstrap over rows, or return None if there is nothing to compare.

    A resample of m out of n rows has n / m times the variance, which is rescaled. Intervals come from the standard
    deviation over resamples, which needs far fewer resamples than percentiles do.
    """
    if (best_model := results.best_single_model) is None:
        return None
    entries = [entry for entry in (*results.blenders.values(), *results.ranked_models) if entry is not best_model]
    unit_counts = results.train.rows.sizes
    row_starts = np.cumsum(unit_counts) - unit_counts
    scorable_rows = np.flatnonzero(np.logical_or.reduceat(best_model.evaluator.is_scorable, row_starts))
    if not entries or len(scorable_rows) < 2:
        return None

    ensemble_count, entry_count = _choose_resample_counts(len(entries), len(results.task.targets))
    resample_counts = [ensemble_count if entry is results.ensemble else entry_count for entry in entries]
    max_units = _MAX_SCORE_READS / (len(results.task.outputs) * (sum(resample_counts) + max(resample_counts)))
    rows_per_resample = min(len(scorable_rows), math.ceil(max(_MIN_RESAMPLE_UNITS, max_units) / unit_counts.mean()))
    resamples = np.random.default_rng(0).choice(scorable_rows, (max(resample_counts), rows_per_resample))

    differences_by_entry: list[list[float]] = [[] for _ in entries]
    for resample_index, unit_indices in enumerate(_expand_to_units(unit_counts, resamples)):
        row_indices = np.repeat(np.arange(rows_per_resample), unit_counts[resamples[resample_index]])
        baseline = select_units(best_model.evaluator, unit_indices, row_indices).score()
        for entry, resample_count, differences in zip(entries, resample_counts, differences_by_entry, strict=True):
            if resample_index < resample_count:
                differences.append(select_units(entry.evaluator, unit_indices, row_indices).score() - baseline)

    gains = {}
    for entry, differences in zip(entries, differences_by_entry, strict=True):
        gain = results.to_loss(best_model.primary_cv_metric) - results.to_loss(entry.primary_cv_metric)
        finite_differences = list(filter(math.isfinite, differences))
        if math.isfinite(gain) and len(finite_differences) >= _MIN_FINITE_RESAMPLES:
            standard_error = np.std(finite_differences, ddof=1) * math.sqrt(rows_per_resample / len(scorable_rows))
            margin = compute_t_quantile(len(finite_differences) - 1) * standard_error
            gains[entry.kind, entry.name] = Gain(gain, float(margin))
    ensemble_by_fold = results.ensemble.primary_metric_by_fold if results.ensemble else {}
    improved_fold_count = sum(
        results.to_loss(metric_value) < results.to_loss(best_model.primary_metric_by_fold[fold])
        for fold, metric_value in ensemble_by_fold.items()
    )
    return BootstrapComparison(
        gains, len(scorable_rows), rows_per_resample, ensemble_count, entry_count, improved_fold_count
    )


def compute_t_quantile(degrees_of_freedom: int) -> float:
    """Return the 0.975 quantile of Student's t, within 2e-6 for `degrees_of_freedom` of at least 9.

    Importing `scipy.special` for `stdtrit` would take longer than the bootstrap of a small data set.
    """
    return sum(coefficient / degrees_of_freedom**power for power, coefficient in enumerate(_T_QUANTILE_COEFFICIENTS))


def _choose_resample_counts(entry_count: int, target_count: int) -> tuple[int, int]:
    """Return the resample counts of the ensemble and of each other entry.

    The ensemble gets more, since the headline reports its interval. Student's t widens an interval from few resamples.
    """
    resample_count = min(40, max(15, _MAX_TARGET_EVALUATIONS // (target_count * (entry_count + 9))))
    return 5 * resample_count, resample_count


def _expand_to_units(unit_counts: np.ndarray, resamples: np.ndarray) -> list[np.ndarray]:
    """Return the unit indices for each row of `resamples`, in a single pass over `unit_counts`."""
    boundaries = np.cumsum(unit_counts[resamples].sum(axis=1))[:-1]
    return np.split(get_unit_indices(unit_counts, resamples.ravel()), boundaries)
