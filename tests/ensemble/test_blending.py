import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter
from scipy.special import expit
from sklearn.linear_model import Ridge

from foldstack.config.experiment import EnsembleSettings
from foldstack.config.tasks import TASK_SPECS
from foldstack.ensemble.blend import Blend
from foldstack.ensemble.blending import fit_blenders
from foldstack.errors import FoldstackError
from foldstack.scoring.evaluation import create_oof_evaluator
from foldstack.scoring.ground_truth import GroundTruth
from foldstack.scoring.metrics import get_metric
from foldstack.tasks.task import Task

SINGLE_TARGET_TASK = Task("regression", ("y",))
TASKS = {
    "regression": Task("regression", ("a", "b", "c")),
    "multilabel": Task("multilabel", ("a", "b", "c"), (("0", "1"),) * 3),
    "multiclass": Task("multiclass", ("y",), (("a", "b", "c"),)),
}
METHODS = ["ridge", "mean", "rank", "greedy"]


def to_matrix(values):
    return np.array(values, np.float32).reshape(len(values), -1)


def build_ground_truth(task, labels, fold_count=4):
    row_indices = np.arange(len(labels))
    return GroundTruth(task, to_matrix(labels), row_indices, row_indices * fold_count // len(labels))


def fit_ensemble(ground_truth, member_scores, fixed_weights=None, **ensemble_settings):
    """Call `fit_blenders` with the task's default metric and decision."""
    task_spec = TASK_SPECS[ground_truth.task.name]
    return fit_blenders(
        ground_truth,
        list(map(to_matrix, member_scores)),
        EnsembleSettings(**ensemble_settings),
        fixed_weights,
        get_metric(task_spec.default_metric),
        task_spec.default_decision,
    )


def generate_members(task_name, fold_count=4):
    """Return a ground truth, and the scores of three members with increasing noise."""
    task, rng = TASKS[task_name], np.random.default_rng(0)
    labels = np.eye(3)[rng.integers(0, 3, 400)]
    member_scores = [
        to_matrix(task.normalize_scores(labels + rng.normal(0, std, labels.shape))) for std in (0.5, 0.6, 0.7)
    ]
    if task_name == "multilabel":
        labels[rng.random(labels.shape) < 0.2] = np.nan
    return build_ground_truth(task, labels, fold_count), member_scores


@pytest.mark.parametrize("task_name", TASKS)
def test_ridge_matches_scikit_learn_in_every_fold(task_name):
    ground_truth, member_scores = generate_members(task_name)
    features = np.stack(member_scores, axis=-1).astype(float)
    expected_weights = np.zeros((4, 3, 3))
    for fold, output in np.ndindex(4, 3):
        mask = (ground_truth.folds != fold)[:, None] & ~np.isnan(ground_truth.labels)
        if task_name != "multiclass":
            mask &= np.arange(3) == output
        coefficients = Ridge(alpha=500, fit_intercept=False).fit(features[mask], ground_truth.labels[mask]).coef_
        expected_weights[fold, output] = coefficients / coefficients.sum()
    result = fit_ensemble(ground_truth, member_scores)
    np.testing.assert_allclose(result.blend.weights, expected_weights.mean(axis=0), rtol=1e-7)
    expected_scores = ground_truth.task.normalize_scores((features * expected_weights[ground_truth.folds]).sum(axis=-1))
    np.testing.assert_allclose(result.oof_scores["ridge"], expected_scores, atol=1e-6)


@pytest.mark.parametrize("fold_count", [1, 2, 4])
@pytest.mark.parametrize("task_name", TASKS)
def test_blended_scores_for_a_split_are_independent_of_its_labels(task_name, fold_count):
    original, member_scores = generate_members(task_name, fold_count)
    mask = original.assign_splits(np.ones(len(original), bool)) == 0
    modified = replace(original, labels=np.where(mask[:, None], member_scores[2], original.labels))
    original_scores, modified_scores = (
        fit_ensemble(ground_truth, member_scores, alpha="auto").oof_scores for ground_truth in (original, modified)
    )
    for method in METHODS:
        np.testing.assert_array_equal(original_scores[method][mask], modified_scores[method][mask])
    assert (original_scores["ridge"][~mask] != modified_scores["ridge"][~mask]).any()


@settings(derandomize=True, deadline=None, max_examples=20, database=None)
@given(st.sampled_from(list(TASKS)), st.sampled_from(METHODS), st.integers(0, 399))
def test_deserialized_blend_gives_identical_bytes_for_a_single_row_and_a_batch(task_name, method, row_index):
    ground_truth, member_scores = generate_members(task_name)
    blend = fit_ensemble(ground_truth, member_scores, method=method).blend
    restored_blend = TypeAdapter(Blend).validate_json(TypeAdapter(Blend).dump_json(blend))
    row_scores = restored_blend.apply(ground_truth.task, [scores[[row_index]] for scores in member_scores])
    assert restored_blend == blend
    assert row_scores.tobytes() == blend.apply(ground_truth.task, member_scores)[row_index].tobytes()


def test_blended_score_is_nan_where_a_member_has_no_score():
    ground_truth, member_scores = generate_members("regression")
    member_scores[1][ground_truth.folds == 2] = np.nan
    for scores in fit_ensemble(ground_truth, member_scores).oof_scores.values():
        np.testing.assert_array_equal(np.isnan(scores), np.isnan(member_scores[1]))


def test_fixed_weights_are_normalized_and_zero_weight_members_may_be_none():
    ground_truth, member_scores = generate_members("regression")
    result = fit_ensemble(ground_truth, member_scores, fixed_weights=[3, 0, 1])
    expected = 0.75 * member_scores[0] + 0.25 * member_scores[2]
    np.testing.assert_allclose(result.oof_scores["fixed"], expected, atol=1e-6)
    actual = result.blend.apply(ground_truth.task, [member_scores[0], None, member_scores[2]])
    np.testing.assert_allclose(actual, expected, atol=1e-6)
    with pytest.raises(FoldstackError, match="above zero"):
        fit_ensemble(ground_truth, member_scores, fixed_weights=[1, -1, 0])


def test_coefficients_that_sum_to_zero_raise_only_if_the_method_is_ridge():
    labels = np.random.default_rng(0).normal(size=100)
    ground_truth = build_ground_truth(SINGLE_TARGET_TASK, labels)
    with pytest.raises(FoldstackError, match='"y" sum to about zero'):
        fit_ensemble(ground_truth, [labels, -labels])
    assert list(fit_ensemble(ground_truth, [labels, -labels], method="greedy").oof_scores) == ["mean", "rank", "greedy"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("alpha", [500, "auto"])
@pytest.mark.parametrize("method", METHODS)
def test_single_member_has_weight_one_even_if_uninformative(method, alpha):
    ground_truth = build_ground_truth(SINGLE_TARGET_TASK, np.arange(20))
    assert fit_ensemble(ground_truth, [np.zeros(20)], method=method, alpha=alpha).blend.weights == ((1,),)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("alpha", [500, "auto"])
def test_target_without_positives_gets_equal_weights(alpha):
    ground_truth, member_scores = generate_members("multilabel")
    ground_truth.labels[:, 0] = 0
    np.testing.assert_allclose(fit_ensemble(ground_truth, member_scores, alpha=alpha).blend.weights[0], 1 / 3)


def test_rank_blend_averages_ranks_and_maps_them_back_to_scores():
    labels = np.linspace(0, 1, 2001)
    blend = fit_ensemble(build_ground_truth(SINGLE_TARGET_TASK, labels), [labels, 100 * labels**2], method="rank").blend
    # The quantile levels 0.2 and 0.8 average to 0.5, at which the members' scores are 0.5 and 25.
    assert blend.apply(SINGLE_TARGET_TASK, [to_matrix([0.2]), to_matrix([64])]).item() == pytest.approx(12.75, abs=0.05)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-4, 0), (1e4, 0), (1, 1e4)])
@pytest.mark.parametrize("method", ["ridge", "greedy"])
def test_weights_are_proportional_to_inverse_variance_at_any_scale(method, scale, offset):
    rng = np.random.default_rng(0)
    labels = rng.normal(size=8000)
    member_scores = [(labels + rng.normal(0, std, 8000)) * scale + offset for std in (0.2, 0.4)]
    ground_truth = build_ground_truth(SINGLE_TARGET_TASK, labels * scale + offset)
    result = fit_ensemble(ground_truth, member_scores, method=method, alpha="auto")
    np.testing.assert_allclose(result.blend.weights, [[0.8, 0.2]], atol=0.02)


def assert_no_worse_than_best_member(ground_truth, member_scores):
    """Assert that tuned ridge and greedy blends are at most 0.5% worse than the best member on the default metric."""
    task_spec = TASK_SPECS[ground_truth.task.name]
    metric_name, decision = task_spec.default_metric, task_spec.default_decision
    sign = 1 if get_metric(metric_name).greater_is_better else -1

    def compute_signed_metric(scores):
        return sign * create_oof_evaluator(ground_truth, to_matrix(scores), [metric_name], decision).score()

    best_value = max(map(compute_signed_metric, member_scores))
    oof_scores = fit_ensemble(ground_truth, member_scores, alpha="auto").oof_scores
    for method in ("ridge", "greedy"):
        assert compute_signed_metric(oof_scores[method]) >= best_value - 0.005 * abs(best_value), method


@pytest.mark.parametrize("group_std", [0, 0.5])
@pytest.mark.parametrize("seed", range(3))
def test_uninformative_members_do_not_degrade_regression(seed, group_std):
    rng = np.random.default_rng(seed)
    folds = np.arange(2000) // 500
    signal, group_effect = rng.normal(size=2000), group_std * rng.normal(size=4)[folds]
    labels = 0.5 + 0.1 * (signal + group_effect + rng.normal(0, 0.5, 2000))
    informative_scores = [0.5 + 0.1 * (signal + group_effect / 2 + rng.normal(0, std, 2000)) for std in (0.2, 0.5)]
    training_means = np.array([labels[folds != fold].mean() for fold in range(4)])[folds]
    member_scores = [rng.random(2000), training_means, *informative_scores]
    assert_no_worse_than_best_member(build_ground_truth(SINGLE_TARGET_TASK, labels), member_scores)


@pytest.mark.parametrize("prior_logit", [-2.75, 0], ids=["calibrated", "class-weighted"])
@pytest.mark.parametrize("seed", range(3))
def test_uninformative_and_weak_members_do_not_degrade_f1_with_rare_positives(seed, prior_logit):
    rng = np.random.default_rng(seed)
    labels = rng.random(2000) < 0.06
    signal = 2.5 * (labels - 0.5) + rng.normal(size=2000)
    strong_scores, weak_scores = expit(2.5 * signal + prior_logit), expit(signal + rng.normal(0, 1.2, 2000) - 2.75)
    ground_truth = build_ground_truth(Task("binary", ("y",), (("0", "1"),)), labels)
    assert_no_worse_than_best_member(ground_truth, [rng.random(2000), np.full(2000, 0.06), weak_scores, strong_scores])


def test_member_that_cancels_a_bias_in_only_one_group_does_not_degrade_the_blend():
    rng = np.random.default_rng(0)
    labels, folds = rng.normal(size=2000), np.arange(2000) // 500
    strong_scores = labels + rng.normal(0, 0.5, 2000) + np.array([0.7, 0, 0, 0])[folds]
    weak_scores = strong_scores + rng.normal(0, 0.7, 2000) + np.array([-0.7, 0, 0, 0])[folds]
    assert_no_worse_than_best_member(build_ground_truth(SINGLE_TARGET_TASK, labels), [strong_scores, weak_scores])


def test_auto_alpha_produces_no_negative_weights():
    labels, errors = np.random.default_rng(0).normal(size=(2, 2000))
    ground_truth = build_ground_truth(SINGLE_TARGET_TASK, labels)
    assert fit_ensemble(ground_truth, [labels + errors / 2, labels + errors], alpha="auto").blend.weights == ((1, 0),)


DEFAULT_SCORING_SCRIPT = """
import sys

import numpy as np

from foldstack.config.experiment import EnsembleSettings
from foldstack.config.tasks import TASK_SPECS
from foldstack.ensemble.blending import fit_blenders
from foldstack.scoring.evaluation import create_oof_evaluator, validate_scoring
from foldstack.scoring.ground_truth import create_ground_truth
from foldstack.scoring.metrics import get_metric
from foldstack.tasks.task import Task

rng = np.random.default_rng(0)
for task_name, task_spec in TASK_SPECS.items():
    targets = ("a", "b") if task_name in ("multiclass", "multilabel") else ("a",)
    task, metric_name, decision = Task(task_name, targets), task_spec.default_metric, task_spec.default_decision
    labels = np.eye(2, dtype=np.float32)[rng.integers(0, 2, 40), : len(targets)]
    ground_truth = create_ground_truth(task, labels, np.ones(40, int), np.arange(40) % 4)
    validate_scoring(ground_truth, [metric_name], decision)
    member_scores = [(labels + rng.random(labels.shape, np.float32)) / 2 for _ in range(2)]
    settings = EnsembleSettings(alpha="auto")
    result = fit_blenders(ground_truth, member_scores, settings, None, get_metric(metric_name), decision)
    for scores in result.oof_scores.values():
        create_oof_evaluator(ground_truth, scores, [metric_name], decision).score()
print(*sys.modules)
"""


def test_blending_and_scoring_with_default_metrics_import_no_slow_libraries():
    modules = subprocess.check_output([sys.executable, "-c", DEFAULT_SCORING_SCRIPT], text=True).split()
    assert not {"sklearn", "scipy", "pandas", "torch"} & set(modules)
