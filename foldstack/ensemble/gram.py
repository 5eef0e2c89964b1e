"""Gram matrices of scores and labels: sufficient statistics for the squared error of any weighted sum of scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foldstack.scoring.ground_truth import GroundTruth

MIN_CORRELATION_Z_SCORE = 3.0
"""An informative member's correlation with the labels is more than this many standard errors above zero."""


@dataclass(frozen=True)
class GramMatrices:
    """The per-split statistics on which the weights of one output are fitted."""

    label_counts: np.ndarray
    """(splits,) the number of labeled cells."""
    uncentered: np.ndarray
    """(splits, members + 1, members + 1): the Gram matrix of the members' scores, with the labels at the last index."""
    centered: np.ndarray
    """Like `uncentered`, after subtracting each split's means."""

    @property
    def split_count(self) -> int:
        return len(self.label_counts)

    @property
    def member_count(self) -> int:
        return self.uncentered.shape[-1] - 1

    def __getitem__(self, splits: np.ndarray) -> GramMatrices:
        return GramMatrices(self.label_counts[splits], self.uncentered[splits], self.centered[splits])

    def select_split(self, split: int) -> GramMatrices:
        return self[np.array([split])]

    def exclude_split(self, split: int) -> GramMatrices:
        return self[np.arange(self.split_count) != split]

    def select_members(self, member_mask: np.ndarray) -> GramMatrices:
        mask = np.append(member_mask, True)
        return GramMatrices(self.label_counts, self.uncentered[:, mask][:, :, mask], self.centered[:, mask][:, :, mask])

    def select_informative_members(self, is_scale_invariant: bool) -> np.ndarray:
        """Return a mask of the members that correlate with the labels within splits and outperform a constant.

        If no member meets both criteria, only correlation is required. If none meets that, all are selected.
        """
        centered = self.centered.sum(axis=0)
        sums_of_squares = centered.diagonal()
        norm_products = np.sqrt(sums_of_squares[:-1] * sums_of_squares[-1])
        is_correlated = centered[:-1, -1] * np.sqrt(self.label_counts.sum()) > MIN_CORRELATION_Z_SCORE * norm_products
        outperforms_constant = self.compute_loss(np.eye(self.member_count), is_scale_invariant) < sums_of_squares[-1]
        masks = (is_correlated & outperforms_constant, is_correlated, ~is_correlated)
        return next(mask for mask in masks if mask.any())

    def compute_loss(self, weights: np.ndarray, is_scale_invariant: bool) -> np.ndarray:
        """Return the sum of squared errors for each row of `weights`, which has shape (candidates, members).

        If `is_scale_invariant` is true, the error is measured after the optimal increasing affine transform.
        """
        if not is_scale_invariant:
            coefficients = np.column_stack([weights, -np.ones(len(weights))])
            return ((coefficients @ self.uncentered.sum(axis=0)) * coefficients).sum(axis=1)
        centered = self.centered.sum(axis=0)
        covariance, variance = weights @ centered[:-1, -1], ((weights @ centered[:-1, :-1]) * weights).sum(axis=1)
        explained_variance = np.divide(
            covariance**2, variance, out=np.zeros(len(weights)), where=(covariance > 0) & (variance > 0)
        )
        return centered[-1, -1] - explained_variance


def compute_gram_matrices(
    ground_truth: GroundTruth, member_scores: Sequence[np.ndarray], splits: np.ndarray
) -> list[GramMatrices]:
    """Return one element per output, or a single element for mutually exclusive classes, which share their weights."""
    labels = ground_truth.labels
    output_count, split_count, size = labels.shape[1], max(splits.max() + 1, 1), len(member_scores) + 1
    label_counts = np.zeros((output_count, split_count))
    uncentered, centered = np.zeros((2, output_count, split_count, size, size))
    for split in range(split_count):
        split_indices = np.flatnonzero(splits == split)
        for output in range(output_count):
            indices = split_indices[~np.isnan(labels[split_indices, output])]
            if len(indices):
                columns = np.stack([values[indices, output] for values in (*member_scores, labels)], dtype=float)
                means = columns.mean(axis=1)
                columns -= means[:, None]
                label_counts[output, split] = len(indices)
                centered[output, split] = columns @ columns.T
                uncentered[output, split] = centered[output, split] + len(indices) * np.outer(means, means)
    if ground_truth.task.has_exclusive_classes:
        return [GramMatrices(label_counts.sum(axis=0), uncentered.sum(axis=0), centered.sum(axis=0))]
    return list(map(GramMatrices, label_counts, uncentered, centered, strict=True))
