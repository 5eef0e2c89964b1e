"""Error analysis: residuals, threshold curves, confusions, error correlations and learning curves."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from foldstack.report.charts import Chart, ChartSeries, compute_bin_means
from foldstack.report.results import LeaderboardEntry, RunResults
from foldstack.report.sampling import sample_indices
from foldstack.scoring.decisions import fit_decision_rule
from foldstack.scoring.metrics import binarize_labels

MAX_PLOTTED_TARGETS = 6
MAX_CORRELATED_MODELS = 16
MAX_SCATTER_POINTS = 1000
_MAX_CONFUSIONS = 15
_MAX_CURVES_PER_MODEL = 12
_MAX_CURVE_POINTS = 40
_MAX_CORRELATED_SCORES = 500_000


@dataclass(frozen=True)
class Confusion:
    true_class: str
    predicted_class: str
    row_count: int
    row_fraction: float
    """`row_count` divided by the number of rows of `true_class`."""


def build_residual_charts(results: RunResults, entry: LeaderboardEntry) -> list[Chart]:
    charts = []
    for target, labels, scores in _iter_targets(results, entry):
        errors, order = scores - labels, np.argsort(scores, kind="stable")
        point_indices = sample_indices(np.ones(len(scores), bool), MAX_SCATTER_POINTS)
        bin_count = int(np.clip(len(scores) // 30, 2, 20))
        mean_scores, mean_errors = (compute_bin_means(values[order], bin_count) for values in (scores, errors))
        series = [
            ChartSeries(scores[point_indices], errors[point_indices], "blue", "dots"),
            ChartSeries(np.array([scores.min(), scores.max()]), np.zeros(2), "gray", "dashed"),
            ChartSeries(mean_scores, mean_errors, "orange", label="mean error"),
        ]
        charts.append(Chart(target, "prediction", "prediction − label", series))
    return charts


def build_threshold_charts(results: RunResults, entry: LeaderboardEntry) -> list[Chart]:
    charts, thresholds, evaluator = [], np.linspace(0, 1, 201), entry.evaluator
    rule = fit_decision_rule(
        evaluator.ground_truth, evaluator.scores, results.primary_metric, results.decision, warn=False
    )
    cut_points_by_target = dict(zip(results.task.targets, rule.cut_points, strict=False))
    for target, labels, scores in _iter_targets(results, entry):
        precision, recall, f1 = compute_precision_recall_f1(binarize_labels(labels), scores, thresholds)
        series = [
            ChartSeries(thresholds, precision, "blue", label="precision"),
            ChartSeries(thresholds, recall, "orange", label="recall"),
            ChartSeries(thresholds, f1, "green", label="F1"),
        ]
        series += [
            ChartSeries(np.full(2, cut_point), np.arange(2), "gray", "dashed", f"selected: {cut_point:.3g}")
            for cut_point in cut_points_by_target.get(target, ())
            if 0 <= cut_point <= 1
        ]
        charts.append(Chart(target, "threshold", "", series, limits=(0, 1)))
    return charts


def compute_precision_recall_f1(
    is_positive: np.ndarray, scores: np.ndarray, thresholds: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the three metrics of the prediction `scores >= threshold` for each threshold, with NaN where undefined."""
    predicted_positives, true_positives = (
        len(values) - np.searchsorted(np.sort(values), thresholds) for values in (scores, scores[is_positive])
    )
    positive_count = is_positive.sum()
    with np.errstate(invalid="ignore"):
        f1 = 2 * true_positives / (predicted_positives + positive_count)
        return true_positives / predicted_positives, true_positives / positive_count, f1


def count_confusions(results: RunResults, entry: LeaderboardEntry) -> list[Confusion]:
    """Return the largest off-diagonal cells of the confusion matrix, in descending order."""
    classes, evaluator = results.task.outputs, entry.evaluator
    is_scorable = evaluator.is_scorable
    labels = evaluator.ground_truth.labels.argmax(axis=1)[is_scorable]
    predictions = evaluator.scores.argmax(axis=1)[is_scorable]
    cells, counts = np.unique_counts((labels * len(classes) + predictions)[labels != predictions])
    class_sizes, confusions = np.bincount(labels), []
    for index in np.argsort(-counts, kind="stable")[:_MAX_CONFUSIONS]:
        label, prediction = divmod(cells[index], len(classes))
        row_count = int(counts[index])
        confusions.append(Confusion(classes[label], classes[prediction], row_count, row_count / class_sizes[label]))
    return confusions


def compute_error_correlations(entries: list[LeaderboardEntry]) -> dict[str, list[float]]:
    """Return the Pearson correlation matrix of prediction minus label, over all outputs, as rows by entry name.

    Only the first `MAX_CORRELATED_MODELS` entries are used. The result is empty for fewer than two entries or errors.
    """
    entries = entries[:MAX_CORRELATED_MODELS]
    if len(entries) < 2:
        return {}
    labels = entries[0].evaluator.ground_truth.labels
    unit_indices = sample_indices(entries[0].evaluator.is_scorable, _MAX_CORRELATED_SCORES // labels.shape[1])
    errors = np.stack([(entry.evaluator.scores[unit_indices] - labels[unit_indices]).ravel() for entry in entries])
    errors = errors[:, np.isfinite(errors).all(axis=0)]
    if errors.shape[1] < 2:
        return {}
    with np.errstate(invalid="ignore", divide="ignore"):
        return {entry.name: row for entry, row in zip(entries, np.corrcoef(errors).tolist(), strict=True)}


def build_learning_curve_charts(entries: list[LeaderboardEntry]) -> list[Chart]:
    def smooth_curve(curve: dict[str, list[float]]) -> ChartSeries:
        steps, losses = (compute_bin_means(np.array(curve[key], float), _MAX_CURVE_POINTS) for key in ("step", "loss"))
        return ChartSeries(steps, losses, style="thin")

    return [
        Chart(entry.name, "step", "training loss", [*map(smooth_curve, entry.learning_curves[:_MAX_CURVES_PER_MODEL])])
        for entry in entries
        if entry.learning_curves
    ]


def _iter_targets(results: RunResults, entry: LeaderboardEntry) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield the first `MAX_PLOTTED_TARGETS` targets, each with its labels and scores where both are finite."""
    targets, evaluator = results.task.targets[:MAX_PLOTTED_TARGETS], entry.evaluator
    for target, labels, scores in zip(targets, evaluator.ground_truth.labels.T, evaluator.scores.T, strict=False):
        if (is_finite := np.isfinite(labels) & np.isfinite(scores)).any():
            yield target, labels[is_finite], scores[is_finite]
