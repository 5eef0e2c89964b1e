import re
import subprocess
import sys

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import root_mean_squared_error

from tests.experiment import DATA, NET, TREES

TARGETS = ["content", "wording"]


def test_the_run_ends_with_the_leaderboard(finished):
    leaderboard = (finished.directory / "results/leaderboard.txt").read_text()
    assert leaderboard in finished.first_run.output
    assert all(line in leaderboard for line in ("ensemble (ridge)", "mean", "(best single)"))


def test_scores_are_those_of_the_published_tables(finished):
    metrics = finished.read_metrics()
    for split, file, key in (("oof", "train.csv", "cv"), ("test", "test.csv", "test")):
        rows = finished.read_table(file)
        for suffix, scores in {"": metrics["ensemble"], "/net": metrics["models"]["net"]}.items():
            assert list(finished.read_table(f"results/{split}{suffix}.csv")["student_id"]) == list(rows["student_id"])
            error = root_mean_squared_error(
                rows[TARGETS].astype(float), finished.read_scores(f"{split}{suffix}.csv")[TARGETS]
            )
            assert scores[key] == pytest.approx(error, rel=1e-5)


def test_the_weights_and_predictions_are_scikit_learns(finished):
    members, labels = ["net", "stack", "trees"], finished.read_table("train.csv")[TARGETS].astype(float)
    folds = finished.read_scores("folds.csv")["fold"].to_numpy()
    for target in TARGETS:
        oof, test = (
            np.column_stack([finished.read_scores(f"{split}/{m}.csv")[target] for m in members])
            for split in ("oof", "test")
        )
        fits = [
            Ridge(500, fit_intercept=False).fit(oof[folds != k], labels[target][folds != k]).coef_ for k in range(3)
        ]
        weights = np.mean([coefficients / coefficients.sum() for coefficients in fits], axis=0)
        assert finished.read_metrics()["ensemble"]["weights"][target] == pytest.approx(
            dict(zip(members, weights, strict=True)), abs=1e-5
        )
        np.testing.assert_allclose(finished.read_scores("predictions.csv")[target], test @ weights, atol=1e-4)


def test_planning_imports_neither_torch_nor_pandas():
    modules = "sys, foldstack.execution.controller, foldstack.workflow.schedule"
    code = f"import {modules}; " + "print({'torch', 'pandas', 'numpy'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": DATA | {"text": "essay"}}, "essay"),
        ({"data": DATA | {"train": "absent.csv"}}, "absent.csv: No such file"),
        ({"models": {"net": NET | {"poolng": "gem"}}}, 'models.net.poolng is not a setting. Did you mean "pooling"?'),
        ({"models": {"net": NET | {"frozen_layers": 2}}}, "frozen_layers"),
        ({"models": {"net": NET | {"backbone": "no/such-model"}}}, '"no/such-model" is not a directory'),
        ({"models": {"trees": TREES | {"only_folds": [3]}}}, "only_folds has 3, and the folds are 0, 1, 2"),
        ({"results": "."}, "would overwrite test.csv"),
        ({"folds": "results/folds.csv"}, "each run replaces it"),
        ({"models": {"net": NET | {"loss": f"{__file__}:absent"}}}, 'defines no "absent"'),
        ({"store": "encoder"}, "holds files that are not foldstack's"),
    ],
)
def test_bad_input_gets_one_message_and_loses_nothing(experiment, changes, message):
    previous_tables = experiment.read_published_tables()
    run = experiment.run(fails=True, **changes)
    assert message in run.output
    assert "Traceback" not in run.output
    assert run.jobs == []
    assert experiment.read_published_tables() == previous_tables


def test_a_loss_that_turns_nan_stops_the_job_and_keeps_the_last_results(experiment):
    previous_tables = experiment.read_published_tables()
    diverging = NET | {"learning_rate": 1e30, "head_learning_rate": 1e30, "max_gradient_norm": None}
    run = experiment.run(fails=True, models={"net": diverging, "trees": TREES})
    assert re.search(r"train net, fold 0, seed 0: .*learning_rate", run.output)
    assert "Did not finish: net" in run.output
    assert experiment.read_published_tables() == previous_tables


def test_with_groups_a_stacker_starts_from_a_constant(experiment):
    models = experiment.settings["models"]
    assert experiment.plan(models=models | {"stack": models["stack"] | {"start": "constant"}}).jobs == ["ensemble"]
    assert experiment.plan(models=models | {"stack": models["stack"] | {"start": "inputs"}}).counts["stack stack"] == 3
