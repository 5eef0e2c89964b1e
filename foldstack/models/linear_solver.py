"""The solver that `linear`, `frozen` and `tfidf` share: ridge or logistic regression, depending on the task's link."""

import logging
import math
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors.numpy import load_file, save_file
lazy from scipy import sparse
lazy from sklearn.exceptions import ConvergenceWarning
lazy from sklearn.linear_model import LogisticRegression, Ridge
lazy from threadpoolctl import threadpool_limits

from foldstack.data.rows import Examples
from foldstack.models.links import apply_inverse_link
from foldstack.tasks.task import Link

log = logging.getLogger(__name__)

type Matrix = np.ndarray | sparse.csr_array

COEFFICIENTS_FILE = "coefficients.safetensors"

ALPHA_RATIO = 4.0
"""The ratio between consecutive values of `alpha` in the search."""
MAX_SEARCH_STEPS = 7
MIN_RELATIVE_GAIN = 0.003
"""A smaller `alpha` must reduce the validation loss by this fraction: new rows differ more than validation rows."""
INNER_FOLD_COUNT = 5
MIN_VALIDATION_UNITS = 1000
"""The search evaluates only as many inner folds as it needs to validate on this many units."""
MAX_SEARCH_UNITS = 100_000
"""The best `alpha` for a summed loss is nearly independent of the unit count, so the search uses a sample."""
MAX_SOFT_LABEL_CLASSES = 5
"""A soft label is expanded into one weighted copy of its unit for each of this many most probable classes."""


@dataclass(frozen=True)
class Coefficients:
    weights: np.ndarray
    """(columns, outputs) float32."""
    bias: np.ndarray
    """(outputs,) float32."""

    def predict_raw(self, matrix: Matrix) -> np.ndarray:
        if isinstance(matrix, np.ndarray):
            # Unlike BLAS, einsum uses a summation order that is independent of the other rows of `matrix`.
            return np.einsum("uc,oc->uo", np.ascontiguousarray(matrix), self.weights.T.copy()) + self.bias
        return matrix @ self.weights + self.bias

    def save(self, directory: Path) -> None:
        arrays = {"weights": np.ascontiguousarray(self.weights), "bias": np.ascontiguousarray(self.bias)}
        save_file(arrays, directory / COEFFICIENTS_FILE)

    @classmethod
    def load(cls, directory: Path) -> Self:
        arrays = load_file(directory / COEFFICIENTS_FILE)
        return cls(arrays["weights"], arrays["bias"])


@dataclass(frozen=True)
class TrainingSubset:
    """The units that have a label for one output or, under softmax, for all outputs."""

    matrix: Matrix
    labels: np.ndarray
    weights: np.ndarray
    row_indices: np.ndarray
    """The index of the row to which each unit belongs."""

    def select_units(self, mask: np.ndarray) -> TrainingSubset:
        if mask.all():
            return self
        return TrainingSubset(self.matrix[mask], self.labels[mask], self.weights[mask], self.row_indices[mask])


def fit_coefficients(
    stages: Iterable[tuple[Matrix, Examples]], link: Link, alpha: float | None, thread_count: int
) -> Coefficients:
    """Minimize the weighted sum of the losses plus `alpha` times the squared weights (`alpha / 2` for log loss).

    If `alpha` is None, it is selected by inner cross-validation. A later stage gets the previous fit's raw outputs as
    additional columns, so it learns how much of that fit to retain.
    """
    stage_iterator = iter(stages)
    coefficients = _fit_outputs(*next(stage_iterator), link, alpha, thread_count)
    for matrix, examples in stage_iterator:
        previous_outputs = coefficients.predict_raw(matrix)
        center = previous_outputs.mean(axis=0)
        centered_outputs = previous_outputs - center
        # Scaled to the norm of all other columns together, so that the penalty barely shrinks their weights.
        scale = math.sqrt(_compute_mean_squared_norm(matrix)) / max(float(centered_outputs.std()), 1e-3)
        stage_fit = _fit_outputs(_append_columns(matrix, centered_outputs * scale), examples, link, alpha, thread_count)
        column_count = matrix.shape[1]
        column_weights, output_weights = stage_fit.weights[:column_count], stage_fit.weights[column_count:] * scale
        coefficients = Coefficients(
            column_weights + coefficients.weights @ output_weights,
            stage_fit.bias + (coefficients.bias - center) @ output_weights,
        )
    return coefficients


def _compute_mean_squared_norm(matrix: Matrix) -> float:
    """Return the mean squared L2 norm of the rows of `matrix`, or 1 if it is zero."""
    values = matrix.ravel() if isinstance(matrix, np.ndarray) else matrix.data
    return float(np.einsum("i,i", values, values, dtype=float)) / matrix.shape[0] or 1.0


def _append_columns(matrix: Matrix, columns: np.ndarray) -> Matrix:
    if isinstance(matrix, np.ndarray):
        return np.hstack([matrix, columns])
    return sparse.hstack([matrix, sparse.csr_array(columns)], format="csr")


def _fit_outputs(
    matrix: Matrix, examples: Examples, link: Link, alpha: float | None, thread_count: int
) -> Coefficients:
    """Fit each output separately on its labeled units or, under softmax, all outputs jointly."""
    row_indices = np.repeat(np.arange(len(examples.rows)), examples.rows.sizes)
    output_fits = []
    for labels in np.hsplit(examples.labels, 1 if link == "softmax" else examples.labels.shape[1]):
        is_labeled = ~np.isnan(labels).any(axis=1) & (examples.weights > 0)
        if not is_labeled.any():
            output_fits.append(Coefficients(np.zeros((matrix.shape[1], labels.shape[1])), np.zeros(labels.shape[1])))
            continue
        subset = TrainingSubset(matrix, labels, examples.weights, row_indices).select_units(is_labeled)
        estimator = _create_estimator(link)  # Imports scikit-learn: `threadpool_limits` affects only loaded libraries.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), threadpool_limits(thread_count):
            output_fits.append(_fit_estimator(estimator, subset, link, alpha or _select_alpha(estimator, subset, link)))
    return Coefficients(
        np.hstack([output_fit.weights for output_fit in output_fits], dtype=np.float32),
        np.hstack([output_fit.bias for output_fit in output_fits], dtype=np.float32),
    )


def _select_alpha(estimator: Any, subset: TrainingSubset, link: Link) -> float:
    """Return the `alpha` with the lowest loss on inner validation folds, which are split by row.

    `estimator` fits the first inner fold, which gives the final fit a warm start.
    """
    distinct_rows, row_indices = np.unique(subset.row_indices, return_inverse=True)
    row_count = len(distinct_rows)
    shuffled_ranks = np.random.default_rng(0).permutation(row_count)[row_indices]
    is_sampled = shuffled_ranks < max(row_count * MAX_SEARCH_UNITS / len(row_indices), INNER_FOLD_COUNT)
    sample, folds = subset.select_units(is_sampled), shuffled_ranks[is_sampled] % INNER_FOLD_COUNT
    initial_alpha = _compute_mean_squared_norm(sample.matrix)
    if row_count < INNER_FOLD_COUNT:
        return initial_alpha
    fold_count = min(INNER_FOLD_COUNT, math.ceil(MIN_VALIDATION_UNITS * INNER_FOLD_COUNT / len(folds)))
    estimators = [estimator, *(_create_estimator(link) for _ in range(1, fold_count))]
    splits = [(sample.select_units(folds != fold), sample.select_units(folds == fold)) for fold in range(fold_count)]

    @cache
    def compute_validation_loss(alpha: float) -> float:
        return sum(
            _compute_loss(_fit_estimator(fold_estimator, training, link, alpha), validation, link)
            for fold_estimator, (training, validation) in zip(estimators, splits, strict=True)
        )

    alpha = _search_alpha(compute_validation_loss, initial_alpha)
    log.info("Selected alpha=%.3g by inner cross-validation.", alpha)
    return alpha


def _search_alpha(compute_loss: Callable[[float], float], alpha: float) -> float:
    """Decrease `alpha` geometrically or, if the first decrease gains less than `MIN_RELATIVE_GAIN`, increase it."""
    is_decreasing = compute_loss(alpha) * (1 - MIN_RELATIVE_GAIN) > compute_loss(alpha / ALPHA_RATIO)
    ratio, min_gain = (1 / ALPHA_RATIO, MIN_RELATIVE_GAIN) if is_decreasing else (ALPHA_RATIO, -MIN_RELATIVE_GAIN)
    previous_gain = 0.0
    for _ in range(MAX_SEARCH_STEPS):
        gain = 1 - compute_loss(alpha * ratio) / compute_loss(alpha) if compute_loss(alpha) else min_gain
        if gain <= min_gain:
            break
        alpha *= ratio
        if is_decreasing and gain < previous_gain / 3:  # The loss is converging, and the next fit would be the slowest.
            break
        previous_gain = gain
    return alpha


def _compute_loss(coefficients: Coefficients, subset: TrainingSubset, link: Link) -> float:
    """Return the weighted sum of squared errors, or of cross-entropies, on `subset`."""
    scores = apply_inverse_link(coefficients.predict_raw(subset.matrix).astype(np.float64), link)
    if link == "identity":
        return float(subset.weights @ np.square(scores - subset.labels).sum(axis=1))
    log_probabilities = np.log(_to_class_probabilities(scores).clip(1e-12))
    return float(-subset.weights @ (_to_class_probabilities(subset.labels) * log_probabilities).sum(axis=1))


def _to_class_probabilities(probabilities: np.ndarray) -> np.ndarray:
    """Prepend the negative class's column if `probabilities` has a single column."""
    return np.hstack([1 - probabilities, probabilities]) if probabilities.shape[1] == 1 else probabilities


def _create_estimator(link: Link) -> Any:
    return Ridge() if link == "identity" else LogisticRegression(solver="newton-cg", warm_start=True)


def _fit_estimator(estimator: Any, subset: TrainingSubset, link: Link, alpha: float) -> Coefficients:
    if link == "identity":
        estimator.set_params(alpha=alpha).fit(subset.matrix, subset.labels[:, 0], subset.weights)
        return Coefficients(estimator.coef_[:, None], np.atleast_1d(estimator.intercept_))
    unit_indices, class_indices, probabilities = _expand_soft_labels(_to_class_probabilities(subset.labels))
    has_one_copy_per_unit = np.array_equal(unit_indices, np.arange(len(subset.labels)))
    matrix = subset.matrix if has_one_copy_per_unit else subset.matrix[unit_indices]
    # `tol` bounds the gradient of the mean loss. A fixed value would stop the solver before a small `alpha` has effect.
    tolerance = min(1e-4, 4 * alpha / float(subset.weights.sum()))
    sample_weights = probabilities * subset.weights[unit_indices]
    estimator.set_params(alpha=alpha, tol=tolerance).fit(matrix, class_indices, sample_weights)
    weights, bias = estimator.coef_.T, estimator.intercept_
    if len(bias) < subset.labels.shape[1]:  # scikit-learn fits a single output for two classes.
        weights, bias = weights * [-0.5, 0.5], bias * [-0.5, 0.5]
    return Coefficients(weights, bias)


def _expand_soft_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the unit index, class index and weight of each hard-labeled copy of the units in `labels`.

    A class that occurs in no unit gets one copy of negligible weight, so that the estimator has an output for it.
    """
    top_classes = np.argsort(-labels, axis=1, kind="stable")[:, :MAX_SOFT_LABEL_CLASSES]
    probabilities = np.take_along_axis(labels, top_classes, axis=1)
    probabilities = probabilities / probabilities.sum(axis=1, keepdims=True)
    unit_indices, ranks = np.nonzero(probabilities)
    class_indices = top_classes[unit_indices, ranks]
    missing_classes = np.setdiff1d(np.arange(labels.shape[1]), class_indices)
    return (
        np.concatenate([unit_indices, np.zeros_like(missing_classes)]),
        np.concatenate([class_indices, missing_classes]),
        np.concatenate([probabilities[unit_indices, ranks], np.full(len(missing_classes), 1e-3, np.float32)]),
    )
