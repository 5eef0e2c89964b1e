"""A fitted blend, which maps the members' scores to the ensemble's scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from foldstack.tasks.task import Task

type BlendMethod = Literal["ridge", "mean", "rank", "greedy", "fixed"]


@dataclass(frozen=True)
class Blend:
    method: BlendMethod
    weights: tuple[tuple[float, ...], ...]
    """(outputs, members). The weights of each output sum to 1."""
    alpha: tuple[float, ...] | None = None
    """For `ridge`: the penalty of each output. With `alpha: auto`, the median of the values selected per fold."""
    quantiles: tuple[tuple[tuple[float, ...], ...], ...] | None = None
    """For `rank`: (outputs, members, quantiles), evenly spaced quantiles of the OOF scores."""

    def apply(self, task: Task, member_scores: Sequence[np.ndarray | None]) -> np.ndarray:
        """Return the blended scores. An element of `member_scores` may be None if all its weights are zero."""
        weights = np.array(self.weights)
        quantiles = None if self.quantiles is None else np.array(self.quantiles)
        # Accumulate per member, because the rounding of a matrix product depends on the row count.
        total = np.zeros(next(scores.shape for scores in member_scores if scores is not None))
        for member, (member_weights, scores) in enumerate(zip(weights.T, member_scores, strict=True)):
            if member_weights.any():
                assert scores is not None, f"member {member} has a nonzero weight but no scores"
                total += member_weights * (scores if quantiles is None else _to_ranks(scores, quantiles[:, member]))
        if quantiles is not None:
            for output, mean_quantiles in enumerate(quantiles.mean(axis=1)):
                total[:, output] = np.interp(total[:, output], np.arange(len(mean_quantiles)), mean_quantiles)
        return task.normalize_scores(total).astype(np.float32)


def _to_ranks(scores: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """Return the fractional index of each score in its output's `quantiles`. Tied quantiles get their mean index."""
    ranks = np.empty(scores.shape)
    for output, output_quantiles in enumerate(quantiles):
        values, first_indices, counts = np.unique(output_quantiles, return_index=True, return_counts=True)
        ranks[:, output] = np.interp(scores[:, output], values, first_indices + (counts - 1) / 2)
    return ranks
