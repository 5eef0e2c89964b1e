"""Subsets of the out-of-fold scores, which bound the cost of the report."""

from dataclasses import replace

import numpy as np

from foldstack.scoring.evaluation import Evaluator


def sample_indices(mask: np.ndarray, max_count: int) -> np.ndarray:
    """Return a sorted, fixed-seed sample of at most `max_count` of the indices at which `mask` is true."""
    indices = np.flatnonzero(mask)
    if len(indices) <= max_count:
        return indices
    return np.sort(np.random.default_rng(0).choice(indices, max_count, replace=False))


def select_units(evaluator: Evaluator, unit_indices: np.ndarray, row_indices: np.ndarray | None = None) -> Evaluator:
    """Restrict `evaluator` to `unit_indices`.

    `row_indices` renumbers the rows of those units, so that a row that is drawn twice counts as two rows.
    """
    ground_truth = evaluator.ground_truth[unit_indices]
    if row_indices is not None:
        ground_truth = replace(ground_truth, row_indices=row_indices)
    scores, decisions = evaluator.scores[unit_indices], evaluator.decisions[unit_indices]
    return replace(evaluator, ground_truth=ground_truth, scores=scores, decisions=decisions)
