"""Back-translation, pseudo-labels, and the test for leaks: replace a fold's labels, and compare its predictions."""

import numpy as np
import pytest

from tests import tiny, tiny_translators
from tests.experiment import DATA, NET, TREES, Experiment

TRANSLATED_ROWS = {"rows": "xx", "teachers": ["net", "trees"]}
LINEAR = {"kind": "linear", "alpha": 10}
MODELS = {
    "net": NET | {"max_length": 32},
    "trees": TREES,
    "student": NET
    | {"frozen_layers": 0, "pseudo": TRANSLATED_ROWS | {"original_label": 0.3}, "pretraining": {"epochs": 0.3}},
    "pupil": TREES | {"pseudo": {"rows": "test", "teachers": "student", "training": "pretrain", "weight": 0.5}},
    "reader": LINEAR | {"pseudo": {"rows": "unlabelled.csv", "teachers": "trees"}},
    "leaky": LINEAR | {"pseudo": TRANSLATED_ROWS | {"labelling": "out_of_fold"}},
    "distilled": LINEAR | {"pseudo": {"rows": "test", "teachers": "ensemble"}},
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The experiment, each model's fold 0 before and after that fold's labels are replaced, and the two runs."""
    experiment = Experiment(
        tmp_path_factory.mktemp("students"),
        data=DATA | {"fold": "split"},
        translations={"xx": {"forward": "marian", "backward": "marian", "beams": 1, "shards": 2}},
        models=MODELS,
        ensemble={"method": "mean"},
    )
    tiny.save_encoder(experiment.directory / "encoder")
    tiny_translators.save_marian(experiment.directory / "marian")
    train = experiment.read_table("train.csv")
    train["split"] = np.where(train["prompt_id"] == train["prompt_id"][0], 0, 1)
    experiment.write_table("train.csv", train)
    experiment.write_table(
        "unlabelled.csv", experiment.read_table("test.csv")[["student_id", "prompt_id", "text"]].head(20)
    )

    def read_first_fold():
        return {name: experiment.read_table(f"results/oof/{name}.csv").query("fold == '0'") for name in MODELS}

    first_run, scores_before = experiment.run(), read_first_fold()
    is_validation_row = train["split"] == 0
    train.loc[is_validation_row, ["content", "wording"]] = (
        np.random.default_rng(0).normal(5, 3, (is_validation_row.sum(), 2)).astype(str)
    )
    experiment.write_table("train.csv", train)
    second_run = experiment.run()
    return experiment, scores_before, read_first_fold(), first_run, second_run


@pytest.mark.parametrize("name", ["net", "trees", "student", "pupil", "reader"])
def test_replacing_a_folds_labels_leaves_its_predictions_unchanged(runs, name):
    experiment, scores_before, scores_after, _, _ = runs
    assert scores_before[name].equals(scores_after[name])
    assert name in experiment.read_metrics()["ensemble"]["weights"]["content"]


@pytest.mark.parametrize("name", ["leaky", "distilled"])
def test_teachers_that_saw_the_fold_fail_that_test_and_are_marked_and_left_out(runs, name):
    experiment, scores_before, scores_after, first_run, _ = runs
    assert not scores_before[name].equals(scores_after[name])
    assert f"* {name}: biased by label leakage" in first_run.output
    assert name not in experiment.read_metrics()["ensemble"]["weights"]["content"]


def test_changing_labels_translates_nothing(runs):
    *_, first_run, second_run = runs
    assert (first_run.counts["translate xx"], first_run.counts["prepare pretrain"]) == (2, 1)
    assert not [job for job in second_run.jobs if "translat" in job or job.startswith(("features", "prepare"))]


def test_translated_rows_get_features_of_their_own(runs):
    assert {"features xx, marks", "features xx, statistics"} <= set(runs[3].jobs)


def test_the_run_reports_how_many_texts_were_truncated_and_how_many_translations_dropped(runs):
    notes = " ".join(runs[0].read_metrics()["notes"])
    assert "Back-translation kept" in notes
    assert "32 tokens truncates 150 of 150 texts" in notes


def test_other_shards_and_fewer_rows_translate_no_sentence_again(runs):
    experiment = runs[0]
    translations = {"xx": experiment.settings["translations"]["xx"] | {"shards": 1, "sample": 50}}
    run = experiment.run("--until", "back_translate", translations=translations)
    assert run.counts["translate xx"] == 1
    assert ", 0 to translate" in run.output
