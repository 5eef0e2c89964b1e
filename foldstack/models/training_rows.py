"""Row selection and class weighting for training, common to all model kinds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from foldstack.data.rows import Examples
from foldstack.tasks.task import Task


def select_trainable(examples: Examples) -> Examples:
    """Return the rows of `examples` that have a label and, for a stacker, predictions from all its inputs."""
    rows = examples.rows
    is_trainable_unit = ~np.isnan(examples.labels).all(axis=1)
    for name in rows.list_columns("input"):
        is_trainable_unit &= ~np.isnan(rows.matrix(name)).any(axis=1)
    row_offsets = np.cumsum(rows.sizes) - rows.sizes
    return examples[np.flatnonzero(np.logical_or.reduceat(is_trainable_unit, row_offsets))]


def apply_class_weights(
    stages: Sequence[Examples], task: Task, class_weights: str | Mapping[str, float] | None
) -> Sequence[Examples]:
    """Multiply each row's weight by its class weight, or for a soft label by the expected class weight.

    `class_weights` is a weight per label, or "balanced" for the inverse class frequencies of the last stage.
    """
    if class_weights is None:
        return stages

    def get_class_probabilities(stage: Examples) -> np.ndarray:
        return stage.labels if task.has_exclusive_classes else np.hstack([1 - stage.labels, stage.labels])

    if isinstance(class_weights, str):
        class_counts = get_class_probabilities(stages[-1]).sum(axis=0, dtype=np.float64)
        weights = class_counts.sum() / (len(class_counts) * np.maximum(class_counts, 1))
    else:
        weights = np.array([class_weights.get(label, 1.0) for label in task.class_labels])
    return [
        replace(stage, weights=(stage.weights * (get_class_probabilities(stage) @ weights)).astype(np.float32))
        for stage in stages
    ]
