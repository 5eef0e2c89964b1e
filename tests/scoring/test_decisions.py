import itertools
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter
from sklearn.metrics import cohen_kappa_score, precision_recall_curve

from foldstack.config.experiment import DecisionSettings
from foldstack.errors import FoldstackError
from foldstack.scoring.decision_rule import DecisionRule
from foldstack.scoring.decisions import fit_decision_rule
from foldstack.scoring.ground_truth import GroundTruth
from foldstack.scoring.metrics import get_metric
from foldstack.tasks.task import Task

BINARY = Task("binary", ("y",), (("ok", "007"),))
MULTILABEL = Task("multilabel", ("y", "z"), (("no", "yes"), ("0", "1")))
REGRESSION = Task("regression", ("y",))


def to_matrix(values):
    return np.array(values, np.float32).reshape(len(values), -1)


def fit_rule(task, labels, scores, metric_name, decision="labels"):
    row_indices = np.arange(len(labels))
    ground_truth = GroundTruth(task, to_matrix(labels), row_indices, row_indices % 4)
    return fit_decision_rule(ground_truth, to_matrix(scores), get_metric(metric_name), decision)


def predict_columns(rule, task, scores):
    """Return the columns that `rule` predicts for `scores` after a JSON round trip."""
    restored_rule = TypeAdapter(DecisionRule).validate_json(TypeAdapter(DecisionRule).dump_json(rule))
    assert restored_rule == rule
    return {name: column.tolist() for name, column in restored_rule.to_columns(task, to_matrix(scores)).items()}


def generate_calibrated_data(row_count):
    """Return labels and scores, where each label is positive with a probability equal to its score."""
    rng = np.random.default_rng(0)
    scores = rng.beta(0.5, 3, row_count).astype(np.float32)
    return rng.random(row_count) < scores, scores


def test_each_target_has_a_separate_threshold_and_class_labels():
    labels = [[0, 0]] * 4 + [[1, 1]] * 4 + [[np.nan, np.nan]] * 4
    rule = fit_rule(MULTILABEL, labels, [[0.1, 0.7]] * 4 + [[0.2, 0.9]] * 4 + [[0.3, 0.95]] * 4, "macro_f1")
    assert predict_columns(rule, MULTILABEL, [[0.16, 0.79], [0.14, 0.81]]) == {"y": ["yes", "no"], "z": ["0", "1"]}


def test_multiclass_predicts_the_argmax_class_or_one_score_column_per_class():
    task, scores = Task("multiclass", ("y",), (("null", "NA"),)), [[0.25, 0.75]]
    label_rule, score_rule = (fit_rule(task, scores, scores, "accuracy", decision) for decision in ("labels", "scores"))
    assert predict_columns(label_rule, task, scores) == {"y": ["NA"]}
    assert predict_columns(score_rule, task, scores) == {"null": [0.25], "NA": [0.75]}


def test_multiclass_with_one_target_column_per_class_predicts_one_hot_columns():
    task = Task("multiclass", ("a", "b", "c"), (("a", "b", "c"),))
    columns = predict_columns(DecisionRule("argmax"), task, [[0.2, 0.7, 0.1], [0.5, 0.2, 0.3]])
    assert columns == {"a": [0, 1], "b": [1, 0], "c": [0, 0]}


@pytest.mark.parametrize("metric_name", ["f1", "auc", "accuracy"])
def test_threshold_for_calibrated_scores_matches_the_theoretical_optimum(metric_name):
    labels, scores = generate_calibrated_data(100_000)
    precision, recall, _ = precision_recall_curve(labels, scores)
    max_f1 = np.max(2 * precision * recall / (precision + recall + 1e-12))
    expected = 0.5 if metric_name == "accuracy" else max_f1 / 2
    assert fit_rule(BINARY, labels, scores, metric_name).cut_points[0][0] == pytest.approx(expected, abs=0.03)


def test_micro_f1_rarely_predicts_a_label_whose_scores_are_random():
    labels, scores = generate_calibrated_data(4000)
    rng = np.random.default_rng(1)
    labels, scores = np.c_[labels, rng.random(4000) < 0.02], np.c_[scores, rng.random(4000)]
    assert fit_rule(MULTILABEL, labels, scores, "f1").apply(scores)[:, 1].mean() < 0.1


def test_score_equal_to_a_fixed_threshold_is_positive():
    rule = fit_rule(BINARY, [0, 1], [0.1, 0.2], "f1", DecisionSettings(threshold=0.7))
    assert predict_columns(rule, BINARY, [0.69, 0.7]) == {"y": ["ok", "007"]}


def test_min_precision_selects_the_lowest_feasible_threshold():
    labels, scores = generate_calibrated_data(2000)
    scores = scores.round(2)
    precision, _, thresholds = precision_recall_curve(labels, scores)
    rule = fit_rule(BINARY, labels, scores, "f1", DecisionSettings(min_precision=0.5))
    assert rule.cut_points[0][0] == thresholds[precision[:-1] >= 0.5].min()


def test_unreachable_min_precision_logs_a_warning_and_predicts_no_positives(caplog):
    rule = fit_rule(BINARY, [1, 0], [0.1, 0.9], "f1", DecisionSettings(min_precision=0.9))
    assert predict_columns(rule, BINARY, [1.0]) == {"y": ["ok"]}
    assert 'precision of 0.9 for "y"' in caplog.text


def test_threshold_is_fitted_for_a_plugin_metric_that_reads_decisions(tmp_path):
    (tmp_path / "plugin.py").write_text(
        "class Cost:\n"
        "    greater_is_better, reads_decisions = False, True\n"
        "    def __call__(self, labels, decisions):\n"
        "        return (19 * labels * (1 - decisions) + (1 - labels) * decisions).mean()\n"
    )
    rule = fit_rule(BINARY, *generate_calibrated_data(20_000), f"{tmp_path}/plugin.py:Cost")
    assert rule.cut_points[0][0] == pytest.approx(1 / 20, abs=0.02)


def test_regression_rounds_to_the_nearest_training_label_including_rows_without_oof_scores():
    rule = fit_rule(REGRESSION, [0.1, 0.5, 3], [0, 1, np.nan], "rmse")
    assert predict_columns(rule, REGRESSION, [-4, 0.4, 2]) == {"y": [0.1, 0.5, 3]}


def test_scale_rounds_and_clips_to_integers():
    rule = fit_rule(REGRESSION, [0.3, 2.2], [0, 1], "rmse", DecisionSettings(scale=(0, 3)))
    assert repr(predict_columns(rule, REGRESSION, [-2, 0.49, 0.5, 9])["y"]) == "[0, 0, 1, 3]"


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3)), min_size=4, max_size=20))
def test_fitted_cut_points_match_the_kappa_of_an_exhaustive_search(pairs):
    labels, noise = np.array(pairs).T
    assume(np.ptp(labels))
    scores = (labels + noise) // 2

    def compute_kappa(decisions):
        return cohen_kappa_score(labels, decisions, weights="quadratic", labels=[0, 1, 2])

    candidates = itertools.combinations_with_replacement(range(4), 2)
    max_kappa = max(compute_kappa(np.digitize(scores, cut_points)) for cut_points in candidates)
    assume(max_kappa > 1e-9)
    rule = fit_rule(REGRESSION, labels, scores, "qwk", DecisionSettings(scale=(0, 2)))
    assert compute_kappa(predict_columns(rule, REGRESSION, scores)["y"]) == pytest.approx(max_kappa)


def test_scale_must_span_an_integer_number_of_steps():
    with pytest.raises(FoldstackError, match=r"is \[0, 2\.5\], but must span an integer number of steps"):
        fit_rule(REGRESSION, [0, 1], [0, 1], "rmse", DecisionSettings(scale=(0, 2.5)))


def test_decision_rule_and_blend_modules_import_no_metrics():
    code = "import sys, foldstack.scoring.decision_rule, foldstack.ensemble.blend; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"sklearn", "scipy", "foldstack.scoring.metrics"} & set(modules)
