"""Sweeps, trials, fixed folds, teammates' predictions, blenders, refitting and plugins."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import root_mean_squared_error

from tests.experiment import DATA, ROOT, TREES

TARGETS = ["content", "wording"]
ONLY_TREES = {"trees": TREES}
BLENDING = {"blend": 1, "predict_blend test": 1, "ensemble": 1}


def read_members(experiment):
    return set(experiment.read_metrics()["ensemble"]["weights"]["content"])


def test_a_trial_is_compared_on_its_fold_and_reused_when_widened(experiment):
    sweep = {"like": "trees", "only_folds": [1], "sweep": {"leaves": [3, 4]}}
    run = experiment.run(models=ONLY_TREES | {"try": sweep})
    assert [job for job in run.jobs if job.startswith("train")] == [
        f"train try-leaves={n}, fold 1, seed 0" for n in (3, 4)
    ]
    assert read_members(experiment) == {"trees"}
    (trial,) = experiment.read_metrics()["trials"]
    labels, is_in_fold = (
        experiment.read_table("train.csv")[TARGETS].astype(float),
        experiment.read_scores("folds.csv")["fold"].to_numpy() == 1,
    )
    for name in ("trees", "try-leaves=3", "try-leaves=4"):
        error = root_mean_squared_error(
            labels[is_in_fold], experiment.read_scores(f"oof/{name}.csv")[TARGETS][is_in_fold]
        )
        assert trial["cv"][name] == pytest.approx(error, rel=1e-5)

    widened_run = experiment.plan(models=ONLY_TREES | {"best": {"like": "trees", "leaves": 4}})
    assert [job for job in widened_run.jobs if job.startswith("train")] == [
        f"train best, fold {k}, seed 0" for k in (0, 2)
    ]


def test_a_failed_variant_leaves_the_others_on_the_leaderboard(experiment):
    sweep = {"like": "trees", "only_folds": 0, "sweep": {"params.max_bin": [15, "many"]}}
    run = experiment.run(fails=True, models=ONLY_TREES | {"try": sweep})
    metrics = experiment.read_metrics()
    assert set(metrics["models"]) == {"trees", "try-params.max_bin=15"}
    assert metrics["failed"] == ["try-params.max_bin=many"]
    assert "ensemble (ridge)" in run.output
    rerun = experiment.plan(models=ONLY_TREES | {"try": sweep})
    assert [job for job in rerun.jobs if job.startswith("train")] == ["train try-params.max_bin=many, fold 0, seed 0"]


def test_a_folds_file_keeps_the_split_when_rows_are_added(experiment):
    folds = experiment.read_table("results/folds.csv")
    experiment.write_table("fixed_folds.csv", folds)
    assert experiment.plan(folds="fixed_folds.csv").jobs == []
    experiment.write_table("fixed_folds.csv", folds.assign(fold=folds["fold"].map({"0": "2", "1": "0", "2": "1"})))
    train = experiment.read_table("train.csv")
    experiment.write_table(
        "train.csv", pd.concat([train, train.head(1).assign(student_id="new", text="Something new.")])
    )
    experiment.run(folds="fixed_folds.csv", models=ONLY_TREES)
    fixed_folds = list(experiment.read_table("fixed_folds.csv")["fold"])
    assert list(experiment.read_table("results/folds.csv")["fold"]) == [*fixed_folds, fixed_folds[0]]


def test_rows_of_fold_minus_one_give_a_single_split(experiment):
    experiment.write_table("train.csv", experiment.read_table("train.csv").assign(split=[-1] * 100 + [0] * 50))
    run = experiment.run(data=DATA | {"fold": "split"}, models=ONLY_TREES | {"linear": {"kind": "linear"}})
    assert [job for job in run.jobs if job.startswith("train")] == [
        f"train {m}, fold 0, seed 0" for m in ("linear", "trees")
    ]
    assert list(experiment.read_scores("oof.csv")["content"].isna()) == [True] * 100 + [False] * 50
    assert np.isfinite(experiment.read_metrics()["ensemble"]["cv"])


def test_a_teammates_files_serve_as_member_input_and_teacher(experiment):
    original_tables = experiment.read_published_tables()
    for split in ("oof", "test"):
        experiment.write_table(
            f"teammate_{split}.csv", experiment.read_table(f"results/{split}/net.csv").sample(frac=1, random_state=0)
        )
    models = {
        "net": {"kind": "external", "oof": "teammate_oof.csv", "test": "teammate_test.csv"},
        "stack": TREES | {"inputs": ["net"]},
        "student": {"kind": "linear", "pseudo": {"rows": "test", "teachers": "net", "labelling": "out_of_fold"}},
    }
    run = experiment.run(models=ONLY_TREES | models)
    assert {job.split(",")[0] for job in run.jobs if "seed" in job} == {"stack stack", "train_student student"}
    assert read_members(experiment) == {"net", "stack", "trees"}
    assert all(
        experiment.read_published_tables()[name] == original_tables[name]
        for name in ("oof/stack.csv", "test/stack.csv")
    )

    teammate_oof = experiment.read_table("teammate_oof.csv")
    teammate_oof.loc[5, "fold"] = str((int(teammate_oof.loc[5, "fold"]) + 1) % 3)
    experiment.write_table("teammate_oof.csv", teammate_oof)
    assert teammate_oof.loc[5, "student_id"] in experiment.run(fails=True, models=ONLY_TREES | models).output


def test_members_weights_and_blenders_only_blend_again(experiment):
    assert experiment.run(ensemble={"weights": {"trees": 3, "net": 1}}).counts == BLENDING
    expected = 0.75 * experiment.read_scores("test/trees.csv") + 0.25 * experiment.read_scores("test/net.csv")
    np.testing.assert_allclose(experiment.read_scores("predictions.csv"), expected, atol=1e-6)

    assert experiment.run(ensemble={"members": ["net", "stack"], "method": "rank", "alpha": "auto"}).counts == BLENDING
    metrics = experiment.read_metrics()
    assert read_members(experiment) == {"net", "stack"}
    assert set(metrics["blenders"]) == {"ridge", "mean", "rank", "greedy"}
    assert metrics["ensemble"]["cv"] == metrics["blenders"]["rank"]["cv"]


def test_refit_trains_once_more_and_changes_only_new_rows(experiment):
    previous_tables = experiment.read_published_tables()
    run = experiment.run(models=experiment.settings["models"] | {"trees": TREES | {"refit": True}})
    assert run.jobs == ["ensemble", "predict trees, test", "predict_blend test", "train trees, fold all, seed 0"]
    assert experiment.read_published_tables()["oof.csv"] == previous_tables["oof.csv"]
    assert experiment.read_published_tables()["test/trees.csv"] != previous_tables["test/trees.csv"]


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_manuals_plugins_run_and_are_part_of_the_keys(experiment):
    pooling_and_metric, kind = read_code_blocks("your-code.md", "python")
    assert len(pooling_and_metric.splitlines()) < 25
    (experiment.directory / "mine.py").write_text(pooling_and_metric)
    (experiment.directory / "median.py").write_text(kind)
    (experiment.directory / "losses.py").write_text(
        "from power import POWER\ndef loss(x, y): return (x - y).abs() ** POWER"
    )
    (experiment.directory / "power.py").write_text("POWER = 2")
    net = experiment.settings["models"]["net"]
    experiment.settings |= {
        "metric": ["mine.py:worst_error", "mcrmse"],
        "models": {
            "pooled": net | {"pooling": ["mean", "mine.py:StdPooling"], "only_folds": 0},
            "lossy": net | {"loss": "losses.py:loss", "only_folds": 0},
            "median": {"kind": "median.py:Median", "shrink": 0.5},
        },
    }
    experiment.run()
    metrics, labels = experiment.read_metrics(), experiment.read_table("train.csv")[TARGETS].astype(float).to_numpy()
    oof = experiment.read_scores("oof/median.csv")
    np.testing.assert_allclose(
        oof.query("fold == 0")[TARGETS].iloc[0], 0.5 * np.median(labels[oof["fold"] != 0], axis=0), atol=1e-6
    )
    assert (metrics["metric"], metrics["greater_is_better"]) == ("worst_error", False)
    assert metrics["models"]["median"]["cv"] == pytest.approx(abs(labels - oof[TARGETS].to_numpy()).max(), rel=1e-5)

    (experiment.directory / "mine.py").write_text(f"# A comment.\n{pooling_and_metric}")
    (experiment.directory / "power.py").write_text("POWER = 3")
    assert experiment.plan().counts == {"train lossy": 1, "merge_oof lossy": 1, "predict lossy": 1, "ensemble": 1}
