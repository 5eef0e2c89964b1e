"""Merges per-fold predictions into one out-of-fold array."""

from collections.abc import Iterable

import numpy as np


def merge_fold_scores(fold_scores: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Return each unit's mean score, or NaN for a unit that is in no mask.

    `fold_scores` yields, for each fold and seed, a mask over all units and the scores of the masked units.
    """
    totals = counts = None
    for mask, scores in fold_scores:
        if totals is None or counts is None:
            totals, counts = np.zeros((len(mask), scores.shape[1])), np.zeros((len(mask), 1))
        totals[mask] += scores
        counts[mask] += 1
    assert totals is not None
    assert counts is not None
    return (totals / np.where(counts, counts, np.nan)).astype(np.float32)
