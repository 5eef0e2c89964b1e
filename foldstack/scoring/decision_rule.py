"""A fitted mapping from scores to the values in `predictions.csv`."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from foldstack.tasks.task import Task

type DecisionKind = Literal["scores", "argmax", "cut_points"]


@dataclass(frozen=True)
class DecisionRule:
    kind: DecisionKind
    """Return the scores unchanged, select the most probable class, or discretize each output into `levels`."""
    cut_points: tuple[tuple[float, ...], ...] = ()
    """For each output, the ascending scores at which the next level starts. A threshold is a single cut point."""
    levels: tuple[tuple[float, ...], ...] = ()
    """For each output, the values that a decision can take: one more than its number of cut points."""

    def apply(self, scores: np.ndarray) -> np.ndarray:
        """Return the decisions for `scores`, encoded like labels: (units, outputs) float32."""
        if self.kind == "scores":
            return scores
        if self.kind == "argmax":
            return (scores.argmax(axis=1)[:, None] == np.arange(scores.shape[1])).astype(np.float32)
        outputs = zip(self.levels, self._compute_indices(scores), strict=True)
        return np.stack([np.array(levels, np.float32)[indices] for levels, indices in outputs], axis=1)

    def to_columns(self, task: Task, scores: np.ndarray) -> dict[str, np.ndarray]:
        """Return the columns of `predictions.csv` for `scores`, with class labels as written in the training file."""
        if self.kind == "scores":
            return dict(zip(task.outputs, scores.T, strict=True))
        if self.kind == "argmax" and len(task.targets) > 1:  # The training file has one column per class.
            return dict(zip(task.outputs, self.apply(scores).astype(np.int64).T, strict=True))
        lookup_tables = [np.array(classes, object) for classes in task.classes] or list(map(_to_array, self.levels))
        targets = zip(task.targets, lookup_tables, self._compute_indices(scores), strict=True)
        return {target: lookup_table[indices] for target, lookup_table, indices in targets}

    def _compute_indices(self, scores: np.ndarray) -> list[np.ndarray]:
        """Return, for each target, the index of every unit's class or level."""
        if self.kind == "argmax":
            return [scores.argmax(axis=1)]
        # Compare in float32, so that a score written as 0.7 is not below a threshold of 0.7.
        outputs = zip(self.cut_points, scores.astype(np.float32, copy=False).T, strict=True)
        return [np.searchsorted(np.array(points, np.float32), column, side="right") for points, column in outputs]


def _to_array(levels: tuple[float, ...]) -> np.ndarray:
    """Return `levels` as int64 if all are integers, so that they are written without a decimal point."""
    return np.array(levels, np.int64 if all(float(level).is_integer() for level in levels) else np.float64)
