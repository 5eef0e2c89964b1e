from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import stdtrit
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

from foldstack.data.rows import Rows
from foldstack.report import bootstrap
from foldstack.report.bootstrap import compare_with_best_model, compute_t_quantile
from foldstack.report.breakdowns import compute_breakdowns
from foldstack.report.diagnostics import compute_error_correlations, compute_precision_recall_f1, count_confusions
from foldstack.report.distribution_shift import UnseenValues, measure_distribution_shift
from foldstack.report.error_examples import select_word_examples, select_worst_text_examples
from foldstack.report.results import SplitData
from tests.report.simulation import replace_metric, simulate_results


def compute_errors(entry):
    return entry.evaluator.scores - entry.evaluator.ground_truth.labels


@pytest.mark.parametrize("max_score_reads", [10**9, 1], ids=["all rows", "rescaled"])
def test_the_interval_of_a_mean_matches_the_paired_standard_error(max_score_reads, monkeypatch):
    monkeypatch.setattr(bootstrap, "_MAX_SCORE_READS", max_score_reads)
    results = replace_metric(simulate_results(row_count=12_000, noise_levels=(0.5, 0.7), has_unscored_rows=True), "mae")
    differences = abs(compute_errors(results.best_single_model)) - abs(compute_errors(results.ensemble))
    row_gains = pd.Series(differences.mean(axis=1)).dropna()
    comparison = compare_with_best_model(results)
    assert comparison.row_count == len(row_gains)
    assert comparison.rows_per_resample == (len(row_gains) if max_score_reads > 1 else 2000)
    assert comparison.get_gain(results.ensemble).value == pytest.approx(row_gains.mean(), rel=1e-4)
    assert comparison.get_gain(results.ensemble).margin == pytest.approx(1.96 * row_gains.sem(), rel=0.15)


def test_the_t_quantile_agrees_with_scipy():
    degrees_of_freedom = range(9, 200)
    expected = stdtrit(degrees_of_freedom, 0.975)
    np.testing.assert_allclose(list(map(compute_t_quantile, degrees_of_freedom)), expected, rtol=0, atol=2e-6)


def test_words_are_resampled_with_their_rows():
    results = simulate_results("words", row_count=300, noise_levels=(0.1, 0.1))
    ground_truth, exact_model, noisy_model = results.train.ground_truth, *results.models.values()
    row_offsets = np.random.default_rng(0).random(300)
    noisy_model.evaluator.scores[:] = ground_truth.labels + row_offsets[ground_truth.row_indices, None]
    exact_model.evaluator.scores[:] = ground_truth.labels
    results = replace_metric(results, "mae")
    row_errors = pd.Series(compute_errors(noisy_model)[:, 0]).groupby(ground_truth.row_indices).mean()
    gain = compare_with_best_model(results).get_gain(results.models["m1"])
    assert gain.margin == pytest.approx(1.96 * row_errors.sem(), rel=0.3)


def test_a_lower_value_is_worse_if_greater_is_better():
    results = replace_metric(simulate_results(noise_levels=(0.3, 2)), "pearson")
    assert compare_with_best_model(results).get_gain(results.models["m1"]).outcome == "worse"


def test_breakdowns_agree_with_pandas_groupby():
    results = simulate_results(row_count=600, group_count=40, has_unscored_rows=True)
    errors = pd.DataFrame(compute_errors(results.ensemble))
    errors = errors.assign(school=results.train.slices["school"].fill_null("").to_pylist()).dropna()
    by_fold, by_group, by_school = compute_breakdowns(results, [results.ensemble])
    assert [subset.name for subset in by_fold.subsets] == ["0", "1", "2"]
    assert (len(by_group.subsets), by_group.pooled_value_count) == (21, 20)
    assert sum(subset.row_count for subset in by_group.subsets) == len(errors)
    for subset, (name, rows) in zip(by_school.subsets, errors.groupby("school"), strict=True):
        assert (subset.name, subset.row_count) == (name, len(rows))
        assert subset.mean_errors == pytest.approx(rows[[0, 1]].mean().tolist(), abs=1e-6)
        assert subset.metric_values[0] == pytest.approx(((rows[[0, 1]] ** 2).mean() ** 0.5).mean())


def test_the_threshold_curve_agrees_with_scikit_learn():
    rng, thresholds = np.random.default_rng(0), np.array([0, 0.3, 0.55, 1])
    is_positive, scores = rng.random(200) < 0.3, rng.integers(11, size=200) / 10
    expected = [
        precision_recall_fscore_support(is_positive, scores >= threshold, average="binary")[:3]
        for threshold in thresholds
    ]
    np.testing.assert_allclose(np.transpose(compute_precision_recall_f1(is_positive, scores, thresholds)), expected)


def test_confusions_agree_with_scikit_learn():
    results = simulate_results("multiclass", class_count=3, noise_levels=(2,))
    matrix = confusion_matrix(results.train.ground_truth.labels.argmax(1), results.ensemble.evaluator.scores.argmax(1))
    expected = Counter({(f"class {i}", f"class {j}"): count for (i, j), count in np.ndenumerate(matrix) if i != j})
    actual = [
        ((confusion.true_class, confusion.predicted_class), confusion.row_count)
        for confusion in count_confusions(results, results.ensemble)
    ]
    assert actual == (+expected).most_common()


def test_independent_errors_are_uncorrelated_and_each_explains_half_the_variance_of_their_mean():
    results = simulate_results(row_count=3000, noise_levels=(1, 1), has_unscored_rows=True)
    correlations = compute_error_correlations([*results.models.values(), results.ensemble])
    assert correlations["m0"] == pytest.approx([1, 0, 0.5**0.5], abs=0.05)


def test_the_row_with_the_largest_error_is_first_with_its_overlap_marked():
    results = simulate_results()
    results.ensemble.evaluator.scores[7] += 100
    columns = {"text": ["Then The keeper lit it, a lamp."] * 120, "passage": ["the keeper lit a lamp"] * 120}
    results = replace(results, train=replace(results.train, rows=Rows.from_columns(columns)))
    example = select_worst_text_examples(results, results.ensemble)[0]
    assert example.id == "row 7"
    assert example.spans == [("Then", False), (" The keeper lit", True), (" it, a lamp.", False)]


def test_a_word_example_has_the_words_and_labels_of_its_row():
    results = simulate_results("words", noise_levels=(0.1,))
    mask = results.train.ground_truth.row_indices == 9
    results.ensemble.evaluator.scores[mask] = 1 - results.train.ground_truth.labels[mask]
    _, worst_examples = select_word_examples(results, results.ensemble)
    example = worst_examples[0]
    assert example.id == "row 9"
    assert [word for word, *_ in example.words] == results.train.rows.split_words()[9]
    assert [label + score for _, label, score in example.words] == pytest.approx([1] * mask.sum())


def test_distribution_shift_reports_lengths_and_unseen_groups():
    def create_split(texts, groups):
        return SplitData(Rows.from_columns({"text": texts}), pa.table({}), pa.table({"group": groups}), None)

    train = create_split(["é", "éé", "ééé"], ["a", "b", "b"])
    test = create_split(["", "xx", "xxxx", "xxxxxx"], ["a", "c", "c", "d"])
    shift = measure_distribution_shift(train, test)
    lengths = shift.lengths[0]
    assert (lengths.train_quantiles[1], lengths.test_quantiles[1], lengths.long_row_fraction) == (2, 3, 0.5)
    assert shift.unseen_values == [UnseenValues("group", unseen_count=2, distinct_count=3, row_fraction=0.75)]
