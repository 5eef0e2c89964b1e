import math

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sklearn_metrics

from foldstack.config.tasks import TASK_SPECS
from foldstack.errors import FoldstackError
from foldstack.scoring.ground_truth import GroundTruth
from foldstack.scoring.metrics import get_metric
from foldstack.tasks.task import Task


def compute_metric(metric_name, task_name, labels, predictions, row_indices=None):
    labels, predictions = (np.array(values, np.float32).reshape(len(labels), -1) for values in (labels, predictions))
    row_indices = np.arange(len(labels)) if row_indices is None else np.array(row_indices)
    ground_truth = GroundTruth(Task(task_name, ("y",)), labels, row_indices, np.zeros_like(row_indices))
    return get_metric(metric_name)(ground_truth, predictions)


def average_over_columns(function):
    return lambda labels, predictions: np.mean(list(map(function, labels.T, predictions.T, strict=True)))


def compute_reference_kappa(labels, predictions):
    return sklearn_metrics.cohen_kappa_score(labels, predictions, weights="quadratic", labels=range(12))


@pytest.mark.parametrize(
    ("metric_name", "reference"),
    [
        ("mcrmse", sklearn_metrics.root_mean_squared_error),
        ("rmse", lambda labels, scores: sklearn_metrics.root_mean_squared_error(labels.ravel(), scores.ravel())),
        ("mae", sklearn_metrics.mean_absolute_error),
        ("pearson", average_over_columns(lambda labels, scores: stats.pearsonr(labels, scores).statistic)),
        ("spearman", average_over_columns(lambda labels, scores: stats.spearmanr(labels, scores).statistic)),
        ("qwk", average_over_columns(compute_reference_kappa)),
    ],
)
def test_regression_metrics_match_scikit_learn_and_scipy(metric_name, reference):
    rng = np.random.default_rng(0)
    labels = rng.choice([0, 1, 2, 5], (200, 2))
    predictions = labels + rng.integers(0, [2, 6], (200, 2))
    expected = reference(labels, predictions)
    assert compute_metric(metric_name, "regression", labels, predictions) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("task_name", "output_count", "f1_average"), [("binary", 1, "binary"), ("multilabel", 3, "micro")]
)
def test_binary_and_multilabel_metrics_match_scikit_learn(task_name, output_count, f1_average):
    rng = np.random.default_rng(0)
    labels = (rng.random((200, output_count)) < 0.3).squeeze()
    scores = 0.3 * labels + 0.7 * rng.random(labels.shape)
    decisions = scores > 0.5
    expected = {
        "f1": sklearn_metrics.f1_score(labels, decisions, average=f1_average),
        "macro_f1": sklearn_metrics.f1_score(labels, decisions, average="macro"),
        "accuracy": sklearn_metrics.accuracy_score(labels, decisions),
        "auc": sklearn_metrics.roc_auc_score(labels, scores),
        "average_precision": sklearn_metrics.average_precision_score(labels, scores),
        "log_loss": sklearn_metrics.log_loss(labels.ravel(), scores.ravel()),
    }
    for name in TASK_SPECS[task_name].metrics:
        predictions = decisions if get_metric(name).reads_decisions else scores
        assert compute_metric(name, task_name, labels, predictions) == pytest.approx(expected[name]), name


def test_multiclass_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    true_classes = rng.choice(3, 200, p=[0.6, 0.3, 0.1])
    labels = np.eye(3)[true_classes]
    scores = 0.2 * labels + 0.8 * rng.dirichlet(np.ones(3), 200)
    predicted_classes = scores.argmax(axis=1)
    expected = {
        "accuracy": sklearn_metrics.accuracy_score(true_classes, predicted_classes),
        "macro_f1": sklearn_metrics.f1_score(true_classes, predicted_classes, average="macro"),
        "f1": sklearn_metrics.f1_score(true_classes, predicted_classes, average="weighted"),
        "auc": sklearn_metrics.roc_auc_score(true_classes, scores, multi_class="ovr"),
        "average_precision": sklearn_metrics.average_precision_score(labels, scores),
        "log_loss": sklearn_metrics.log_loss(true_classes, scores),
    }
    for name in TASK_SPECS["multiclass"].metrics:
        predictions = np.eye(3)[predicted_classes] if get_metric(name).reads_decisions else scores
        assert compute_metric(name, "multiclass", labels, predictions) == pytest.approx(expected[name]), name


@pytest.mark.parametrize(("metric_name", "average"), [("f1", "weighted"), ("macro_f1", "macro")])
def test_multiclass_f1_matches_scikit_learn_when_classes_are_missing(metric_name, average):
    # Class -1 is unseen in training, 1 is never predicted, 2 is only predicted, and 3 does not occur.
    true_classes, predicted_classes = np.array([[-1, 0, 0, 1, 4, 4], [0, 0, 2, 0, 4, 4]])
    labels, decisions = (classes[:, None] == np.arange(5) for classes in (true_classes, predicted_classes))
    expected = sklearn_metrics.f1_score(true_classes, predicted_classes, average=average)
    assert compute_metric(metric_name, "multiclass", labels, decisions) == pytest.approx(expected)


@pytest.mark.parametrize(("metric_name", "average"), [("f1", "binary"), ("macro_f1", "macro")])
@pytest.mark.parametrize("labels", [[0, 0], [0, 1], [1, 1]])
@pytest.mark.parametrize("decisions", [[0, 0], [0, 1], [1, 1]])
def test_binary_f1_matches_scikit_learn_when_a_class_is_missing(metric_name, average, labels, decisions):
    expected = sklearn_metrics.f1_score(labels, decisions, average=average, zero_division=np.nan)
    assert compute_metric(metric_name, "binary", labels, decisions) == pytest.approx(expected, nan_ok=True)


def test_class_unseen_in_training_counts_as_an_error():
    labels, predictions = [[1, 0], [0, 0]], [[1, 0], [1, 0]]
    assert compute_metric("accuracy", "multiclass", labels, predictions) == 0.5
    assert compute_metric("log_loss", "multiclass", labels, predictions) == pytest.approx(-math.log(1e-7) / 2)


@pytest.mark.parametrize("metric_name", TASK_SPECS["multilabel"].metrics)
def test_predictions_for_unlabeled_cells_are_ignored(metric_name):
    labels = [[1, np.nan], [0, 1], [np.nan, 0], [1, 0]]
    metric_values = {
        compute_metric(metric_name, "multilabel", labels, [[1, prediction], [0, 1], [prediction, 1], [1, 0]])
        for prediction in (0, 1)
    }
    assert len(metric_values) == 1


def test_log_loss_accepts_soft_labels():
    expected = -0.25 * math.log(0.2) - 0.75 * math.log(0.8)
    assert compute_metric("log_loss", "binary", [0.25], [0.2]) == pytest.approx(expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("metric_name", ["auc", "average_precision", "f1", "pearson", "spearman", "qwk", "match_m"])
def test_undefined_metric_is_nan(metric_name):
    assert math.isnan(compute_metric(metric_name, "binary", [0, 0, 0], [0, 0, 0]))


def test_match_m_accepts_tied_labels_and_skips_short_rows():
    rows = [
        # m = 1: the second word ties for the highest label. m = 5: the last word is selected, and is incorrect.
        ([0.9, 0.9, 0.5, 0.4, 0.3, 0.0], [0.1, 0.9, 0.5, 0.4, 0.3, 0.2]),
        # m = 1: incorrect. m = 5: skipped, because the row has only five words.
        ([0.9, 0.1, 0.1, 0.1, 0.1], [0.1, 0.9, 0.2, 0.3, 0.4]),
        # m = 1: incorrect. m = 5 and 10: every selected word ties with the m-th highest label.
        ([1.0] + [0.0] * 10, list(range(11))),
        ([1.0], [0.0]),
    ]
    labels, scores = map(np.concatenate, zip(*rows, strict=True))
    row_indices = [*[index] * len(row_labels) for index, (row_labels, _) in enumerate(rows)]
    expected = (1 / 3 + (4 / 5 + 1) / 2 + 1) / 3
    assert compute_metric("match_m", "words", labels, scores, row_indices) == pytest.approx(expected)


def test_match_m_selects_only_m_words_when_scores_tie():
    assert compute_metric("match_m", "words", [1, 0, 0], [0.5, 0.5, 0.5], row_indices=[0, 0, 0]) == 0


def test_plugin_metric_is_called_and_must_declare_greater_is_better(tmp_path):
    path = tmp_path / "plugin.py"
    path.write_text(
        "def max_error(labels, scores): return abs(labels - scores).max()\n"
        "max_error.greater_is_better = False\n"
        "def missing_direction(labels, scores): return 0\n"
    )
    assert compute_metric(f"{path}:max_error", "regression", [1, 2], [1.5, 4]) == 2
    metric = get_metric(f"{path}:max_error")
    assert (metric.name, metric.greater_is_better) == ("max_error", False)
    with pytest.raises(FoldstackError, match=r"missing_direction\.greater_is_better = True"):
        get_metric(f"{path}:missing_direction")
