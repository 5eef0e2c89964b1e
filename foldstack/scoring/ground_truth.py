"""The labels that predictions are scored against, and cross-fitting over their folds."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from foldstack.tasks.task import Task

SINGLE_FOLD_SPLIT_COUNT = 5


@dataclass(frozen=True)
class GroundTruth:
    task: Task
    labels: np.ndarray
    """(units, outputs) float32, NaN where unknown. All zeros for a class that is absent from the training data."""
    row_indices: np.ndarray
    """(units,) the index of each unit's row."""
    folds: np.ndarray
    """(units,) each unit's fold. All zeros for a test file."""

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, units: np.ndarray) -> GroundTruth:
        return GroundTruth(self.task, self.labels[units], self.row_indices[units], self.folds[units])

    @property
    def is_labeled(self) -> np.ndarray:
        """A mask of the units that have at least one label."""
        return ~np.isnan(self.labels).all(axis=1)

    def assign_splits(self, mask: np.ndarray) -> np.ndarray:
        """Return the cross-fitting split of each unit: numbered from 0 inside `mask`, and -1 outside it.

        The splits are the folds. A single fold leaves no data to fit on, so its rows are partitioned at random into
        `SINGLE_FOLD_SPLIT_COUNT` splits.
        """
        splits = np.full(len(self), -1)
        folds = np.unique(self.folds[mask])
        if len(folds) == 1:
            unique_rows, inverse = np.unique(self.row_indices[mask], return_inverse=True)
            splits[mask] = np.random.default_rng(0).permutation(len(unique_rows))[inverse] % SINGLE_FOLD_SPLIT_COUNT
        else:
            splits[mask] = np.searchsorted(folds, self.folds[mask])
        return splits

    def cross_fit(self, splits: np.ndarray, predict: Callable[[int], np.ndarray]) -> np.ndarray:
        """Return the predictions for all `splits` in one array, with NaN where the split is -1.

        `predict(split)` must fit on the remaining splits, and return the predictions for the units of `split`.
        """
        predictions = np.full(self.labels.shape, np.nan, np.float32)
        for split in range(splits.max(initial=-1) + 1):
            predictions[splits == split] = predict(split)
        return predictions


def create_ground_truth(task: Task, labels: np.ndarray, unit_counts: np.ndarray, folds: np.ndarray) -> GroundTruth:
    """Combine per-unit `labels` with per-row `unit_counts` and `folds`."""
    row_indices = np.repeat(np.arange(len(unit_counts)), unit_counts)
    return GroundTruth(task, labels, row_indices, np.repeat(folds, unit_counts))


def has_scores(scores: np.ndarray) -> np.ndarray:
    """Return a mask of the units whose `scores` contain no NaN."""
    return ~np.isnan(scores).any(axis=1)
