"""Fits the decision rule that the `decision` setting specifies."""

import logging

import numpy as np

from foldstack.config.experiment import DecisionSettings
from foldstack.errors import FoldstackError
from foldstack.scoring.decision_rule import DecisionRule
from foldstack.scoring.ground_truth import GroundTruth, has_scores
from foldstack.scoring.metrics import Metric
from foldstack.scoring.thresholds import UNREACHABLE_THRESHOLD, fit_precision_threshold, fit_thresholds

log = logging.getLogger(__name__)

MAX_DISTINCT_LABELS = 101
MAX_SCALE_STEPS = 10_000


def fit_decision_rule(
    ground_truth: GroundTruth,
    scores: np.ndarray,
    metric: Metric,
    decision: str | DecisionSettings,
    *,
    warn: bool = True,
) -> DecisionRule:
    """Fit the rule for `decision` that optimizes `metric` on the units that have both labels and OOF `scores`.

    If `warn` is true, log each target for which `decision.min_precision` is unreachable.
    """
    task = ground_truth.task
    if decision == "scores":
        return DecisionRule("scores")
    if task.has_exclusive_classes:
        return DecisionRule("argmax")
    settings = decision if isinstance(decision, DecisionSettings) else None
    is_scorable = ground_truth.is_labeled & has_scores(scores)
    scorable_ground_truth, scores = ground_truth[is_scorable], scores[is_scorable]
    outputs = list(zip(scorable_ground_truth.labels.T, scores.T, strict=True))

    if task.is_regression:
        levels = get_regression_levels(ground_truth, decision)
        cut_points = [
            _fit_kappa_cut_points(output_levels, *output) if metric.name == "qwk" else _compute_midpoints(output_levels)
            for output_levels, output in zip(map(np.array, levels), outputs, strict=True)
        ]
        return DecisionRule("cut_points", tuple(tuple(points.tolist()) for points in cut_points), levels)

    if settings and settings.threshold is not None:
        thresholds = [settings.threshold] * len(outputs)
    elif settings and settings.min_precision is not None:
        thresholds = [fit_precision_threshold(*output, settings.min_precision) for output in outputs]
        for target, threshold in zip(task.targets, thresholds, strict=True):
            if warn and threshold == UNREACHABLE_THRESHOLD:
                log.warning(
                    f'No threshold reaches an out-of-fold precision of {settings.min_precision} for "{target}", so its '
                    "positive label is never predicted. Lower `decision.min_precision`, or improve the models."
                )
    else:
        thresholds = fit_thresholds(scorable_ground_truth, scores, metric)
    return DecisionRule("cut_points", tuple((threshold,) for threshold in thresholds), ((0.0, 1.0),) * len(outputs))


def get_regression_levels(ground_truth: GroundTruth, decision: str | DecisionSettings) -> tuple[tuple[float, ...], ...]:
    """Return each target's levels: the steps of `decision.scale` if it is set, or else the target's distinct labels."""
    targets = ground_truth.task.targets
    if isinstance(decision, DecisionSettings) and decision.scale:
        low, high = decision.scale
        if not (high - low <= MAX_SCALE_STEPS and np.isclose(high - low, round(high - low))):
            raise FoldstackError(
                f"`decision.scale` is [{low:g}, {high:g}], but must span an integer number of steps, at most "
                f"{MAX_SCALE_STEPS:,}. For half points, set `decision: labels`, which uses the training file's values."
            )
        return (tuple(low + step for step in range(round(high - low) + 1)),) * len(targets)
    levels = []
    for target, labels in zip(targets, ground_truth.labels.T, strict=True):
        distinct_labels = np.unique(labels[~np.isnan(labels)])
        if len(distinct_labels) > MAX_DISTINCT_LABELS:
            raise FoldstackError(
                f'Target "{target}" has {len(distinct_labels):,} distinct values, but `metric: qwk` and '
                f"`decision: labels` support at most {MAX_DISTINCT_LABELS}. Define the levels with "
                "`decision: {scale: [min, max]}`, or use `decision: scores` and a metric such as `rmse`."
            )
        # Convert through str, so that the float32 0.1 becomes 0.1 and not 0.10000000149.
        levels.append(tuple(float(str(label)) for label in distinct_labels) or (0.0,))
    return tuple(levels)


def _compute_midpoints(levels: np.ndarray) -> np.ndarray:
    return (levels[:-1] + levels[1:]) / 2


def _fit_kappa_cut_points(levels: np.ndarray, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the cut points between `levels` that maximize quadratic weighted kappa, by Dinkelbach's method.

    With labels y and decisions d centered on the label mean, kappa is 2·Σyd / (Σy² + Σd²). For a fixed kappa k,
    2·Σyd - k·Σd² is a sum of one term per cut point, so each is optimized independently. The resulting kappa is the
    next iteration's k.
    """
    is_labeled, midpoints = ~np.isnan(labels), _compute_midpoints(levels)
    distinct_scores, inverse = np.unique(scores[is_labeled].astype(float), return_inverse=True)
    if len(distinct_scores) < 2 or len(levels) < 2 or not np.ptp(labels[is_labeled]):
        return midpoints
    label_mean = labels[is_labeled].mean(dtype=float)
    y, d = labels[is_labeled] - label_mean, levels - label_mean
    cumulative_y = np.concatenate([[0], np.bincount(inverse, y).cumsum()])
    cumulative_counts = np.concatenate([[0], np.bincount(inverse).cumsum()])

    kappa, best_indices = 0.0, None
    while True:
        indices = np.sort(
            [np.argmin(cumulative_y - kappa * midpoint * cumulative_counts) for midpoint in _compute_midpoints(d)]
        )
        edges = np.array([0, *indices, len(distinct_scores)])
        next_kappa = 2 * d @ np.diff(cumulative_y[edges]) / (y @ y + d**2 @ np.diff(cumulative_counts[edges]))
        if next_kappa <= kappa + 1e-12:
            break
        kappa, best_indices = next_kappa, indices
    if best_indices is None:
        return midpoints
    # An outer level that is assigned none of `scores` gets a finite cut point, so that more extreme scores reach it.
    bounds = np.concatenate([[-np.inf], distinct_scores, [np.inf]])
    cut_points = (bounds[best_indices] + bounds[best_indices + 1]) / 2
    upper_bound = np.nextafter(np.float32(distinct_scores[-1]), np.float32(np.inf))
    cut_points = np.where(cut_points == np.inf, np.maximum(midpoints, upper_bound), cut_points)
    return np.where(cut_points == -np.inf, np.minimum(midpoints, distinct_scores[0]), cut_points)
