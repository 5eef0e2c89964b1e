"""Built-in and plugin metrics.

Importing scikit-learn or `scipy.stats` takes about a second in every job, so the default metrics use only numpy.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
lazy from scipy.stats import rankdata
lazy from sklearn.metrics import average_precision_score, roc_auc_score

from foldstack.errors import FoldstackError
from foldstack.plugins import load_plugin
from foldstack.scoring.ground_truth import GroundTruth

type MetricFunction = Callable[[GroundTruth, np.ndarray], float]
type VectorMetricFunction = Callable[[np.ndarray, np.ndarray], float]

MIN_PROBABILITY = 1e-7


@dataclass(frozen=True)
class Metric:
    name: str
    function: MetricFunction
    greater_is_better: bool = True
    reads_decisions: bool = False
    """Whether `function` takes decisions, such as 0 and 1, instead of scores."""
    is_scale_invariant: bool = False
    """Whether the value is unchanged by an increasing affine transform of an output's scores."""
    is_plugin: bool = False

    def __call__(self, ground_truth: GroundTruth, predictions: np.ndarray) -> float:
        """Return the metric's value, or NaN if it is undefined. Every unit must have a label and a prediction."""
        return float(self.function(ground_truth, predictions)) if len(ground_truth) else math.nan


def get_metric(name: str) -> Metric:
    """Return the built-in metric `name`, or the plugin metric if `name` has the form `my_file.py:Name`."""
    return _load_plugin_metric(name) if ":" in name else _METRICS[name]


def binarize_labels(labels: np.ndarray) -> np.ndarray:
    """Return a mask of the soft `labels` that count as positive. NaN is not positive."""
    return labels >= 0.5


def _load_plugin_metric(reference: str) -> Metric:
    plugin = load_plugin(reference)
    name = reference.rpartition(":")[2]
    function = plugin() if isinstance(plugin, type) else plugin
    greater_is_better = getattr(function, "greater_is_better", None)
    if not isinstance(greater_is_better, bool):
        raise FoldstackError(
            f"{reference}: a metric must have the boolean attribute `greater_is_better`. "
            f"Add `{name}.greater_is_better = True`, or `False` if lower values are better."
        )

    def call_plugin(ground_truth: GroundTruth, predictions: np.ndarray) -> float:
        try:
            return float(function(ground_truth.labels.copy(), predictions.copy()))
        except Exception as error:
            raise FoldstackError(
                f"{reference} raised {error!r}. A metric must accept `labels` and `scores`, here both of shape "
                f"{predictions.shape}, and return a scalar, or NaN if it is undefined."
            ) from error

    reads_decisions = bool(getattr(function, "reads_decisions", False))
    return Metric(name, call_plugin, greater_is_better, reads_decisions, is_plugin=True)


def _average_defined_values(values: Iterable[float]) -> float:
    defined_values = [value for value in values if not math.isnan(value)]
    return sum(defined_values) / len(defined_values) if defined_values else math.nan


def _average_over_outputs(function: VectorMetricFunction, ground_truth: GroundTruth, predictions: np.ndarray) -> float:
    """Apply `function` to the labeled cells of each output, and return the mean of the defined values."""
    outputs = zip(ground_truth.labels.T, predictions.T, ~np.isnan(ground_truth.labels.T), strict=True)
    return _average_defined_values(
        function(labels[is_labeled].astype(float), scores[is_labeled].astype(float))
        for labels, scores, is_labeled in outputs
        if is_labeled.any()
    )


def _pool_outputs(function: VectorMetricFunction, ground_truth: GroundTruth, predictions: np.ndarray) -> float:
    """Apply `function` once, to the labeled cells of all outputs."""
    is_labeled = ~np.isnan(ground_truth.labels)
    return function(ground_truth.labels[is_labeled].astype(float), predictions[is_labeled].astype(float))


def _compute_rmse(labels: np.ndarray, scores: np.ndarray) -> float:
    return math.sqrt(np.mean((labels - scores) ** 2))


def _compute_mae(labels: np.ndarray, scores: np.ndarray) -> float:
    return float(np.abs(labels - scores).mean())


def _compute_pearson(labels: np.ndarray, scores: np.ndarray) -> float:
    return np.corrcoef(labels, scores)[0, 1] if np.ptp(labels) and np.ptp(scores) else math.nan


def _compute_spearman(labels: np.ndarray, scores: np.ndarray) -> float:
    return _compute_pearson(rankdata(labels), rankdata(scores))


def _compute_qwk(labels: np.ndarray, decisions: np.ndarray) -> float:
    # Unlike `cohen_kappa_score`, this preserves the distance between two levels when a fold has no level between them.
    expected_disagreement = labels.var() + decisions.var() + (labels.mean() - decisions.mean()) ** 2
    return 1 - np.mean((labels - decisions) ** 2) / expected_disagreement if expected_disagreement else math.nan


def _compute_auc(labels: np.ndarray, scores: np.ndarray) -> float:
    is_positive = binarize_labels(labels)
    return roc_auc_score(is_positive, scores) if is_positive.any() and not is_positive.all() else math.nan


def _compute_average_precision(labels: np.ndarray, scores: np.ndarray) -> float:
    is_positive = binarize_labels(labels)
    return average_precision_score(is_positive, scores) if is_positive.any() else math.nan


def _compute_binary_f1(labels: np.ndarray, decisions: np.ndarray) -> float:
    is_positive, is_predicted = binarize_labels(labels), binarize_labels(decisions)
    denominator = is_positive.sum() + is_predicted.sum()
    return float(2 * (is_positive & is_predicted).sum() / denominator) if denominator else math.nan


def _average_class_f1(true_classes: np.ndarray, predicted_classes: np.ndarray, *, weighted: bool) -> float:
    """Return the mean F1 of the classes that occur in either argument, weighted by support if `weighted` is true."""
    classes, (true_codes, predicted_codes) = np.unique([true_classes, predicted_classes], return_inverse=True)
    support, predicted_counts, true_positives = (
        np.bincount(codes, minlength=len(classes))
        for codes in (true_codes, predicted_codes, true_codes[true_codes == predicted_codes])
    )
    return float(np.average(2 * true_positives / (support + predicted_counts), weights=support if weighted else None))


def _to_class_indices(labels: np.ndarray) -> np.ndarray:
    """Return the argmax of each unit's `labels`, or -1 for a class that is absent from the training data."""
    return np.where(labels.any(axis=1), labels.argmax(axis=1), -1)


def _compute_f1(ground_truth: GroundTruth, decisions: np.ndarray) -> float:
    if ground_truth.task.has_exclusive_classes:
        return _average_class_f1(_to_class_indices(ground_truth.labels), _to_class_indices(decisions), weighted=True)
    return _pool_outputs(_compute_binary_f1, ground_truth, decisions)


def _compute_macro_f1(ground_truth: GroundTruth, decisions: np.ndarray) -> float:
    labels = ground_truth.labels
    if ground_truth.task.has_exclusive_classes:
        return _average_class_f1(_to_class_indices(labels), _to_class_indices(decisions), weighted=False)
    if ground_truth.task.is_binary:
        return _average_class_f1(binarize_labels(labels[:, 0]), binarize_labels(decisions[:, 0]), weighted=False)
    return _average_over_outputs(_compute_binary_f1, ground_truth, decisions)


def _compute_accuracy(ground_truth: GroundTruth, decisions: np.ndarray) -> float:
    labels = ground_truth.labels
    if ground_truth.task.has_exclusive_classes:
        return np.mean(_to_class_indices(labels) == _to_class_indices(decisions))
    return ((binarize_labels(labels) == binarize_labels(decisions)) | np.isnan(labels)).all(axis=1).mean()


def _compute_log_loss(ground_truth: GroundTruth, scores: np.ndarray) -> float:
    # `sklearn.metrics.log_loss` does not accept soft labels.
    labels, scores = ground_truth.labels, scores.astype(float).clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    if ground_truth.task.has_exclusive_classes:
        return -np.where(labels.any(axis=1), (labels * np.log(scores)).sum(axis=1), np.log(MIN_PROBABILITY)).mean()
    return -np.nanmean(labels * np.log(scores) + (1 - labels) * np.log1p(-scores))


def _compute_match_m(ground_truth: GroundTruth, scores: np.ndarray) -> float:
    """Return the fraction of a row's top m words by score that are in its top m by label, averaged for m = 1, 5, 10."""
    labels, row_indices = ground_truth.labels[:, 0], ground_truth.row_indices
    # Both sorts are by row, then ascending within the row. Among words with equal scores, the later one ranks higher.
    labels_by_label = labels[np.lexsort((labels, row_indices))]
    labels_by_score = labels[np.lexsort((scores[:, 0], row_indices))]
    word_counts = np.unique_counts(row_indices).counts

    def compute_match(m: int) -> float:
        row_ends = np.cumsum(word_counts)[word_counts > m, None]
        if not len(row_ends):
            return math.nan
        return np.mean(labels_by_score[row_ends - 1 - np.arange(m)] >= labels_by_label[row_ends - m])

    return _average_defined_values(map(compute_match, (1, 5, 10)))


_METRICS = frozendict(
    (metric.name, metric)
    for metric in (
        Metric("mcrmse", partial(_average_over_outputs, _compute_rmse), greater_is_better=False),
        Metric("rmse", partial(_pool_outputs, _compute_rmse), greater_is_better=False),
        Metric("mae", partial(_pool_outputs, _compute_mae), greater_is_better=False),
        Metric("pearson", partial(_average_over_outputs, _compute_pearson), is_scale_invariant=True),
        Metric("spearman", partial(_average_over_outputs, _compute_spearman), is_scale_invariant=True),
        Metric("qwk", partial(_average_over_outputs, _compute_qwk), reads_decisions=True),
        Metric("f1", _compute_f1, reads_decisions=True),
        Metric("macro_f1", _compute_macro_f1, reads_decisions=True),
        Metric("accuracy", _compute_accuracy, reads_decisions=True),
        Metric("auc", partial(_average_over_outputs, _compute_auc), is_scale_invariant=True),
        Metric(
            "average_precision", partial(_average_over_outputs, _compute_average_precision), is_scale_invariant=True
        ),
        Metric("log_loss", _compute_log_loss, greater_is_better=False),
        Metric("match_m", _compute_match_m, is_scale_invariant=True),
    )
)
