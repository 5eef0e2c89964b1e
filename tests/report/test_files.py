import csv
import json
from dataclasses import replace

import numpy as np

from foldstack.report.files import write_result_files
from foldstack.report.history import write_history
from foldstack.report.leaderboard import format_leaderboard
from tests.report.simulation import simulate_results

VERSION_0_1_HISTORY = (
    "time,changed,model,only_folds,metric,cv,test,core_seconds,seconds\n"
    "2026-01-01T00:00:00+00:00,first run,ensemble,,mcrmse,0.5,,,\n"
)


def test_file_names_columns_and_metrics_keys_are_stable(tmp_path):
    results = simulate_results("binary", noise_levels=(0.5,))
    test_fields = {"test_scores": np.zeros((len(results.test.rows), 1), np.float32), "test_metrics": {"f1": np.nan}}
    model = replace(results.models["m0"], only_folds=(0,), leakage_reason="it is a student", **test_fields)
    results = replace(results, models={"m0": model}, blenders={"mean": replace(results.ensemble, **test_fields)})
    write_result_files(results, tmp_path)

    headers = {str(path.relative_to(tmp_path)): path.read_text().splitlines()[0] for path in tmp_path.rglob("*.csv")}
    assert headers == {
        "folds.csv": "id,fold",
        **dict.fromkeys(("oof.csv", "oof/m0.csv"), "id,fold,target 0"),
        **dict.fromkeys(("test.csv", "test/m0.csv", "predictions.csv"), "id,target 0"),
    }
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    score_keys = ["cv", "test", "cv_by_fold", "cv_by_metric", "test_by_metric"]
    assert [*metrics] == ["metric", "greater_is_better", "models", "blenders", "trials", "failed", "notes", "ensemble"]
    assert [*metrics["models"]["m0"]] == [*score_keys, "only_folds", "flattered", "core_seconds"]
    assert [*metrics["ensemble"]] == [*score_keys, "method", "alpha", "weights", "cuts"]
    assert [*metrics["trials"][0]] == ["folds", "cv"]
    assert metrics["ensemble"]["test"] is None


def test_a_history_of_version_0_1_is_continued(tmp_path):
    previous_path, output_path = tmp_path / "previous.csv", tmp_path / "history.csv"
    previous_path.write_text(VERSION_0_1_HISTORY)
    previous_settings = {"seeds": [0], "data": {"folds": "1f"}, "models": {"m1": {"kind": "linear"}}}
    settings = {"seeds": [1], "data": {"folds": "2e"}, "models": {"m0": {"kind": "linear"}}}
    results = simulate_results(noise_levels=(0.5,))
    write_history(results, previous_settings, settings, previous_path, output_path)

    assert output_path.read_text().startswith(VERSION_0_1_HISTORY)
    _, ensemble_row, model_row = csv.DictReader(output_path.read_text().splitlines())
    assert ensemble_row["changed"] == "data.folds; models.m0 added; models.m1 removed; seeds: [0] → [1]"
    assert (model_row["model"], model_row["metric"], model_row["core_seconds"]) == ("m0", "mcrmse", "9.0")
    assert float(model_row["cv"]) == results.models["m0"].primary_cv_metric


def test_the_leaderboard_marks_label_leakage_and_skips_it_for_the_best_single_model():
    results = simulate_results(noise_levels=(0.1, 0.5))
    models = results.models | {"m0": replace(results.models["m0"], leakage_reason="it is a student")}
    leaderboard = format_leaderboard(replace(results, models=models))
    assert "* m0: biased by label leakage, because it is a student." in leaderboard
    assert "m1 (best single)" in leaderboard
