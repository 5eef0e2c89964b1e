"""Fits thresholds: for each output, the minimum score at which the positive label is predicted."""

from collections.abc import Callable

import numpy as np

from foldstack.scoring.ground_truth import GroundTruth
from foldstack.scoring.metrics import Metric, binarize_labels
from foldstack.tasks.task import Task

UNREACHABLE_THRESHOLD = 2.0
"""Greater than every probability."""
QUANTILES_PER_CLASS = 256
PLUGIN_QUANTILES_PER_CLASS = 32
"""Fewer, because a plugin metric is called once per candidate threshold."""


def fit_thresholds(ground_truth: GroundTruth, scores: np.ndarray, metric: Metric) -> list[float]:
    """Return, for each output, a threshold at which `metric` is near its optimum in every split."""
    splits = ground_truth.assign_splits(ground_truth.is_labeled)
    objective = _get_objective(ground_truth.task, metric)
    outputs = list(zip(ground_truth.labels.T, scores.T, strict=True))
    candidates = [_generate_candidates(*output, QUANTILES_PER_CLASS) for output in outputs]
    counts = [_count_outcomes(*output, candidates[index], splits) for index, output in enumerate(outputs)]
    selected_indices = list(map(_select_threshold_index, map(objective, counts), candidates, strict=True))
    if metric.name == "f1" and len(outputs) > 1:
        # Micro-averaged F1 pools the counts of all outputs, so refit each threshold with the remaining ones fixed.
        selected_counts = np.stack([counts[output][..., [index]] for output, index in enumerate(selected_indices)])
        for output, output_counts in enumerate(counts):
            pooled_counts = output_counts + selected_counts.sum(axis=0) - selected_counts[output]
            selected_indices[output] = _select_threshold_index(_compute_f1_curves(pooled_counts), candidates[output])
            selected_counts[output] = output_counts[..., [selected_indices[output]]]
    thresholds = [float(candidates[output][index]) for output, index in enumerate(selected_indices)]
    if metric.is_plugin and metric.reads_decisions:
        return _search_thresholds(ground_truth, scores, metric, thresholds)
    return thresholds


def fit_precision_threshold(labels: np.ndarray, scores: np.ndarray, min_precision: float) -> float:
    """Return the lowest threshold whose precision is at least `min_precision`, or `UNREACHABLE_THRESHOLD`."""
    candidates = np.unique(scores[~np.isnan(labels)])
    true_positives, false_positives, _, _ = _count_outcomes(labels, scores, candidates, np.zeros(len(labels), int))[
        :, 0
    ]
    feasible_thresholds = candidates[true_positives / (true_positives + false_positives) >= min_precision]
    return float(feasible_thresholds[0]) if len(feasible_thresholds) else UNREACHABLE_THRESHOLD


def _get_class_masks(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the masks of the positive and of the negative `labels`. NaN is in neither."""
    is_positive = binarize_labels(labels)
    return is_positive, ~is_positive & ~np.isnan(labels)


def _generate_candidates(labels: np.ndarray, scores: np.ndarray, quantile_count: int) -> np.ndarray:
    """Return thresholds between the quantiles of `scores`, per class so that a rare class has equal resolution."""
    quantiles = [
        np.sort(scores[mask])[np.linspace(0, mask.sum() - 1, quantile_count).astype(int)]
        for mask in _get_class_masks(labels)
        if mask.any()
    ]
    edges = np.unique(np.concatenate([[0, 1], *quantiles]))
    return ((edges[:-1] + edges[1:]) / 2).astype(np.float32)


def _count_outcomes(labels: np.ndarray, scores: np.ndarray, thresholds: np.ndarray, splits: np.ndarray) -> np.ndarray:
    """Return true positives, false positives, false negatives and true negatives: (4, split_count, threshold_count)."""
    counts = np.zeros((4, splits.max(initial=0) + 1, len(thresholds)))
    for index, class_mask in enumerate(_get_class_masks(labels)):
        for split in range(counts.shape[1]):
            sorted_scores = np.sort(scores[class_mask & (splits == split)])
            below_counts = np.searchsorted(sorted_scores, thresholds)
            counts[index, split], counts[index + 2, split] = len(sorted_scores) - below_counts, below_counts
    return counts


def _select_threshold_index(split_scores: np.ndarray, thresholds: np.ndarray) -> int:
    """Return the index at the midpoint of the `thresholds` whose regret is at most twice the minimum.

    `split_scores` has shape (split_count, threshold_count). Regret is the L2 distance from the splits' maxima.
    """
    regret = np.linalg.norm(split_scores.max(axis=1, keepdims=True) - split_scores, axis=0)
    # The curves are flat and noisy near their maxima, so the plateau's midpoint generalizes better than the argmax.
    plateau = np.flatnonzero(regret <= 2 * regret.min())
    return int(plateau[np.abs(thresholds[plateau] - thresholds[plateau[[0, -1]]].mean()).argmin()])


def _search_thresholds(
    ground_truth: GroundTruth, scores: np.ndarray, metric: Metric, initial_thresholds: list[float]
) -> list[float]:
    """Optimize a black-box `metric` by one pass of coordinate search from `initial_thresholds`."""
    decisions = (scores >= np.array(initial_thresholds, np.float32)).astype(np.float32)
    sign = 1 if metric.greater_is_better else -1
    thresholds = []
    for output, (labels, output_scores) in enumerate(zip(ground_truth.labels.T, scores.T, strict=True)):
        grid = _generate_candidates(labels, output_scores, PLUGIN_QUANTILES_PER_CLASS)
        candidates = [initial_thresholds[output], *grid.tolist()]
        metric_values = []
        for candidate in candidates:
            decisions[:, output] = output_scores >= candidate
            metric_values.append(sign * metric(ground_truth, decisions))
        thresholds.append(candidates[np.nan_to_num(metric_values, nan=-np.inf).argmax()])
        decisions[:, output] = output_scores >= thresholds[-1]
    return thresholds


def _get_objective(task: Task, metric: Metric) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function of `_count_outcomes` to maximize for `metric`. The default is F1."""
    if not metric.is_plugin:
        if metric.name == "accuracy":
            return _compute_accuracy_curves
        if metric.name == "macro_f1" and task.is_binary:
            return _compute_macro_f1_curves
    return _compute_f1_curves


def _compute_f1_curves(counts: np.ndarray) -> np.ndarray:
    true_positives, false_positives, false_negatives, _ = counts
    return 2 * true_positives / np.maximum(2 * true_positives + false_positives + false_negatives, 1)


def _compute_macro_f1_curves(counts: np.ndarray) -> np.ndarray:
    # Reversing the four counts swaps the positive and negative classes.
    return (_compute_f1_curves(counts) + _compute_f1_curves(counts[::-1])) / 2


def _compute_accuracy_curves(counts: np.ndarray) -> np.ndarray:
    true_positives, _, _, true_negatives = counts
    return (true_positives + true_negatives) / np.maximum(counts.sum(axis=0), 1)
