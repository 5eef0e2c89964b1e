import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

from foldstack.report.dag import GraphNode
from foldstack.report.page import render_report
from foldstack.scoring.evaluation import create_oof_evaluator
from tests.report.simulation import METRIC_AND_DECISION, replace_metric, simulate_results

MARKUP = "\"'><blink onload=x>&amp;{{7*7}}</svg>"
WORKFLOW_GRAPH = {"data": GraphNode("data")}


class ParsedReport(HTMLParser):
    def __init__(self, results, workflow_graph=WORKFLOW_GRAPH):
        super().__init__()
        self.html, self.tag_and_attribute_names, self.text_nodes = render_report(results, workflow_graph), set(), []
        self.feed(self.html)
        self.text = " ".join("".join(self.text_nodes).split())

    def handle_starttag(self, tag, attributes):
        self.tag_and_attribute_names |= {tag, *(name for name, _ in attributes)}

    def handle_data(self, data):
        self.text_nodes.append(data)


def replace_scores(results, entry, scores, **changes):
    evaluator = create_oof_evaluator(results.train.ground_truth, scores, results.metric_names, results.decision)
    return replace(entry, evaluator=evaluator, **changes)


def convert_to_trial(results, entry, fold):
    scores = np.where((results.train.ground_truth.folds == fold)[:, None], entry.evaluator.scores, np.nan)
    return replace_scores(results, entry, scores, only_folds=(fold,))


def remove_ensemble(results, **changes):
    return replace(results, blenders={}, blend=None, members=(), **changes)


@pytest.mark.parametrize(
    ("task_name", "heading"),
    [
        ("regression", "Residuals"),
        ("binary", "Thresholds"),
        ("multiclass", "Most frequent confusions"),
        ("multilabel", "Thresholds"),
        ("words", "Highlighted words"),
    ],
)
def test_each_task_has_its_plot_and_user_text_is_escaped(task_name, heading):
    suffix = MARKUP.replace(" ", "/") if task_name == "words" else MARKUP
    results = simulate_results(task_name, suffix=suffix, has_unscored_rows=True)
    results = replace(results, notes=(f"note{suffix}",), failed_models=(f"failed{suffix}",))
    report = ParsedReport(results, {"a": GraphNode(suffix, detail=suffix)})
    assert heading in report.text
    for prefix in ("m0", "target 0", "school", "north", "perhaps", "note", "failed"):
        assert prefix + suffix in report.text
    assert not report.tag_and_attribute_names & {"blink", "onload", "script", "src", "href", "xlink:href"}
    assert not re.search(r"\b(nan|inf|None)\b|url\(|@import", report.html)


@pytest.mark.filterwarnings("error")
def test_chart_titles_keep_dollar_signs_underscores_and_any_script():
    name = r"_$\frac{a$ 作文 ค่า"
    results = simulate_results()
    html = render_report(remove_ensemble(results, models={name: replace(results.models["m0"], name=name)}), {})
    assert f"<figcaption><bdi>{name}</bdi>" in html


def test_charts_add_no_ids_or_style_sheets_to_the_page():
    report = ParsedReport(simulate_results())
    assert "id" not in report.tag_and_attribute_names
    assert report.html.count("<style") == 1


def test_the_same_results_give_the_same_bytes():
    assert render_report(simulate_results(), WORKFLOW_GRAPH) == render_report(simulate_results(), WORKFLOW_GRAPH)


@pytest.mark.parametrize(
    ("noise_levels", "headline"),
    [
        ((0.6, 0.6, 0.6), "is significantly better than the best single model"),
        ((0.1, 2.0), "is significantly worse than the best single model"),
        ((0.5, 0.5 * 3**0.5), "does not differ significantly"),  # Equal expected errors: true for 95% of seeds.
        ((0.5,), "scores the same as the best single model"),
    ],
)
def test_the_headline_distinguishes_a_gain_from_noise(noise_levels, headline):
    assert headline in ParsedReport(simulate_results(noise_levels=noise_levels, seed=1)).text


def test_the_headline_claims_no_gain_for_an_ensemble_with_label_leakage():
    results = simulate_results()
    ensemble = replace(results.ensemble, leakage_reason="it blends m2")
    text = ParsedReport(replace(results, blenders={"mean": ensemble})).text
    assert "biased by label leakage, because it blends m2" in text
    assert "significantly" not in text


@pytest.mark.parametrize("task_name", METRIC_AND_DECISION)
def test_a_report_renders_with_only_trials_on_different_folds(task_name):
    results = simulate_results(task_name)
    trials = {entry.name: convert_to_trial(results, entry, fold) for fold, entry in enumerate(results.models.values())}
    text = ParsedReport(remove_ensemble(results, models=trials, test=None)).text
    assert "There is no ensemble, only trials" in text
    assert "On fold 2" in text
    assert "The test file" not in text


def test_a_trial_on_a_fold_without_labels_is_reported():
    results = simulate_results()
    results.train.ground_truth.labels[results.train.ground_truth.folds == 0] = np.nan
    trials = {"m0": convert_to_trial(results, results.models["m0"], 0)}
    assert "scores – mcrmse" in ParsedReport(remove_ensemble(results, models=trials)).text


def test_undefined_scores_are_dashes():
    results = replace_metric(simulate_results(), "pearson")
    results.train.ground_truth.labels[:] = 0
    report = ParsedReport(results)
    assert "can’t be measured" in report.text
    assert not re.search(r"\bnan\b", report.html)


def test_constant_predictions_can_be_plotted():
    results = simulate_results(noise_levels=(1, 1))
    models = {
        name: replace_scores(results, entry, np.full_like(entry.evaluator.scores, 1e9))
        for name, entry in results.models.items()
    }
    report = ParsedReport(remove_ensemble(results, models=models))
    assert "the best single model is m0" in report.text
    assert not re.search(r"\bnan\b", report.html)


def test_the_page_stays_small_with_many_groups_classes_and_models():
    results = simulate_results("multiclass", row_count=400, noise_levels=[1] * 50, group_count=5000, class_count=77)
    report = ParsedReport(results)
    assert len(report.html) < 150_000
    assert all(f"m{i} " in report.text for i in range(50))
