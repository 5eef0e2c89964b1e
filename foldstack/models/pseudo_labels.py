"""A student's extra rows, labelled by its teachers."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from foldstack.data.rows import Examples, Rows
from foldstack.models.training_rows import select_trainable


@dataclass(frozen=True)
class TeacherScores:
    scores: list[np.ndarray]
    folds: list[int] | None = None
    """The fold of each array in `scores`. If set, a translation is labelled by the fit that held out its source row."""
    scores_source_rows: bool = False
    """Whether `scores` are for the training rows, whose translations inherit them."""

    def compute_labels(self, source_indices: np.ndarray | None, row_folds: np.ndarray) -> np.ndarray:
        labels = np.mean(self.scores, axis=0)
        for fold, fold_scores in zip(self.folds or (), self.scores, strict=False):
            is_in_fold = row_folds[source_indices] == fold
            labels[is_in_fold] = fold_scores[is_in_fold]
        return labels[source_indices] if self.scores_source_rows else labels


@dataclass(frozen=True)
class PseudoLabeledRows:
    rows: Rows
    source_indices: np.ndarray | None
    """For translations: the index of each row's source in the training table."""
    teachers: list[TeacherScores]
    training: Literal["joint", "pretrain"]
    weight: float
    original_label: float

    def build_stages(self, examples: Examples, row_folds: np.ndarray, fold: int | None) -> list[Examples]:
        """Return the training stages of the student for `fold`. `examples` has every row of the training table."""
        real_examples = select_trainable(examples)
        labels = np.mean([teacher.compute_labels(self.source_indices, row_folds) for teacher in self.teachers], axis=0)
        weights = np.full(self.rows.units, self.weight, np.float32)
        if self.source_indices is not None:
            labels = labels + self.original_label * np.nan_to_num(examples.labels[self.source_indices] - labels)
            labels[row_folds[self.source_indices] == fold] = np.nan  # Never train on translations of validation rows.
            weights *= examples.weights[self.source_indices]
        votes = None if real_examples.votes is None else np.repeat(labels, real_examples.votes.shape[1], axis=1)
        pseudo_examples = select_trainable(Examples(self.rows, labels.astype(np.float32), weights, votes))
        if not len(pseudo_examples.rows):
            return [real_examples]
        return [pseudo_examples, real_examples] if self.training == "pretrain" else [real_examples + pseudo_examples]
