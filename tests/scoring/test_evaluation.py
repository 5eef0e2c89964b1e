from dataclasses import replace

import numpy as np
import pytest

from foldstack.config.experiment import DecisionSettings
from foldstack.errors import FoldstackError
from foldstack.scoring.evaluation import create_oof_evaluator, score_test_set, validate_scoring
from foldstack.scoring.ground_truth import GroundTruth
from foldstack.tasks.task import Task

BINARY = Task("binary", ("y",), (("0", "1"),))
REGRESSION = Task("regression", ("y",))


def to_column(values):
    return np.array(values, np.float32)[:, None]


def build_ground_truth(task, labels, folds=0):
    return GroundTruth(task, to_column(labels), np.arange(len(labels)), np.broadcast_to(folds, len(labels)))


def test_units_without_labels_or_scores_are_excluded():
    ground_truth = build_ground_truth(REGRESSION, [0, 0, 0, np.nan, 0, 0], [0, 0, 2, 2, 1, -1])
    evaluator = create_oof_evaluator(ground_truth, to_column([1, 3, 5, 9, np.nan, np.nan]), ["mae"], "scores")
    assert (evaluator.score_metrics(), evaluator.score_folds()) == ({"mae": 3}, {0: 2, 2: 5})


def test_metrics_are_computed_on_the_values_written_to_the_predictions_file():
    ground_truth = build_ground_truth(REGRESSION, [0, 1, 0, 1], [0, 0, 1, 1])
    scores = to_column([0.25, 0.75, 0.25, 0.75])
    score_evaluator = create_oof_evaluator(ground_truth, scores, ["mae", "qwk"], "scores")
    scale_evaluator = create_oof_evaluator(ground_truth, scores, ["mae"], DecisionSettings(scale=(0, 1)))
    assert score_evaluator.score_metrics() == {"mae": 0.25, "qwk": 1}
    assert scale_evaluator.score_metrics() == {"mae": 0}


@pytest.mark.parametrize("fold_count", [1, 4])
@pytest.mark.parametrize(("task", "metric_name"), [(BINARY, "f1"), (REGRESSION, "qwk")])
def test_decisions_for_a_split_are_independent_of_its_labels(task, metric_name, fold_count):
    rng = np.random.default_rng(0)
    scores = rng.random(400)
    original = build_ground_truth(task, rng.random(400) < scores, np.arange(400) % fold_count)
    mask = original.assign_splits(original.is_labeled) == 0
    modified = replace(original, labels=np.where(mask[:, None], np.float32(1), original.labels))
    original_decisions, modified_decisions = (
        create_oof_evaluator(ground_truth, to_column(scores), [metric_name], "labels").decisions
        for ground_truth in (original, modified)
    )
    assert (original_decisions[mask] == modified_decisions[mask]).all()
    assert (original_decisions[~mask] != modified_decisions[~mask]).any()


def test_single_fold_is_partitioned_by_row_into_five_splits():
    ground_truth = build_ground_truth(REGRESSION, np.zeros(36), [-1] * 6 + [0] * 30)
    ground_truth = replace(ground_truth, row_indices=np.arange(36) // 3)
    splits = ground_truth.assign_splits(ground_truth.folds == 0).reshape(12, 3)
    assert (splits == splits[:, :1]).all()
    assert sorted(splits[:, 0]) == [-1, -1, 0, 0, 1, 1, 2, 2, 3, 3, 4, 4]


def test_test_set_uses_the_threshold_fitted_on_oof_scores():
    train_data = build_ground_truth(BINARY, [0, 1, 0, 1], [0, 0, 1, 1]), to_column([0.1, 0.3, 0.1, 0.3])
    test_data = build_ground_truth(BINARY, [0, 1]), to_column([0.6, 0.9])
    assert score_test_set(*train_data, *test_data, ["f1", "auc"], "labels") == pytest.approx({"f1": 2 / 3, "auc": 1})


def test_row_that_is_sampled_twice_counts_twice():
    ground_truth = replace(build_ground_truth(Task("words", ("y",)), [1, 0, 1, 0]), row_indices=np.array([0, 0, 1, 1]))
    evaluator = create_oof_evaluator(ground_truth, to_column([0.9, 0.1, 0.1, 0.9]), ["match_m"], "scores")
    assert evaluator.score(np.array([0, 1, 0, 1, 2, 3])) == pytest.approx(2 / 3)
    assert np.isnan(evaluator.score(np.zeros(4, bool)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("labels", [[1], [0, 0], [1, np.nan]])
@pytest.mark.parametrize(
    ("task", "metric_name", "decision"),
    [(BINARY, "f1", "labels"), (BINARY, "f1", DecisionSettings(min_precision=0.5)), (REGRESSION, "qwk", "labels")],
)
def test_one_or_two_labels_are_scored_without_errors(task, metric_name, decision, labels):
    ground_truth = build_ground_truth(task, labels, np.arange(len(labels)))
    evaluator = create_oof_evaluator(ground_truth, to_column([0.5] * len(labels)), [metric_name], decision)
    assert 0 in evaluator.score_folds()


def test_validation_rejects_qwk_on_a_continuous_target_without_a_scale(caplog):
    ground_truth = build_ground_truth(REGRESSION, np.linspace(0, 4, 500))
    with pytest.raises(FoldstackError, match='"y" has 500 distinct values'):
        validate_scoring(ground_truth, ["rmse", "qwk"], "scores")
    validate_scoring(ground_truth, ["rmse", "qwk"], DecisionSettings(scale=(0, 3)))
    assert '125 labels of "y" lie outside' in caplog.text


def test_validation_calls_a_plugin_metric(tmp_path):
    (tmp_path / "plugin.py").write_text(
        "def average_second_output(labels, scores): return labels[:, 1].mean()\n"
        "average_second_output.greater_is_better = True\n"
    )
    metric_names = ["rmse", f"{tmp_path}/plugin.py:average_second_output"]
    with pytest.raises(FoldstackError, match=r"plugin\.py:average_second_output raised IndexError"):
        validate_scoring(build_ground_truth(REGRESSION, [0, 1]), metric_names, "scores")
