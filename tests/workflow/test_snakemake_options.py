"""Snakemake's own options do what its users expect."""

import csv
import json
import os
import re
import shutil
import sys
import time
import zipfile
from itertools import pairwise
from pathlib import Path

import pytest

from tests.experiment import ROOT, TREES, copy_experiment
from tests.workflow.conftest import MODELS

ONLY_TREES = {"models": {"trees": TREES, "stack": TREES | {"inputs": ["trees"]}}}
AFTER_STACK = {"merge_stack stack": 1, "predict_stack stack": 1, "blend": 1, "predict_blend test": 1, "ensemble": 1}
AFTER_TREES = {"merge_oof trees": 1, "predict trees": 1, "stack stack": 3} | AFTER_STACK
CONSTANT_MODEL = """
import os
import numpy as np
from foldstack.models.base import Model

class Constant(Model):
    def fit(self, stages, seed): ...
    def predict(self, rows): return np.zeros((rows.units, 2))
    def save(self, directory): (directory / "value").write_text(os.environ["VALUE"])
    def load(self, directory): ...
"""


@pytest.fixture(scope="module")
def finished_trees(finished, tmp_path_factory):
    """The finished experiment, run again without its transformer, so that forced runs are quick."""
    experiment = copy_experiment(finished, tmp_path_factory.mktemp("trees") / "copy")
    experiment.settings |= ONLY_TREES
    experiment.run()
    return experiment


@pytest.fixture
def trees(finished_trees, tmp_path):
    return copy_experiment(finished_trees, tmp_path / "copy")


def read_summary(experiment, **changes):
    lines = [line for line in experiment.run("--summary", **changes).output.splitlines() if "\t" in line]
    return list(csv.DictReader(lines, delimiter="\t"))


def read_finish_times(experiment, pattern):
    paths = experiment.directory.glob(f"store/{pattern}/**/job.json")
    return {path.parent: json.loads(path.read_text())["finish_time"] for path in paths}


def read_edges(dot):
    rules = dict(re.findall(r'(\d+)\[label = "(\w+)', dot))
    return {(rules[source], rules[target]) for source, target in re.findall(r"(\d+) -> (\d+)", dot)}


def test_summary_lists_the_real_outputs_and_what_a_change_would_update(experiment):
    rows = [row for row in read_summary(experiment) if not row["rule"].endswith("_batch")]
    assert {(row["status"], row["plan"]) for row in rows} == {("ok", "no update")}
    fits = [experiment.directory / row["output_file"] for row in rows if row["rule"] == "train"]
    assert len(fits) == 6
    assert all((fit / "scores.npy").is_file() for fit in fits)

    rows = read_summary(experiment, ensemble={"alpha": 5})
    assert {row["rule"] for row in rows if row["plan"] == "update pending"} == {"blend", "predict_blend", "ensemble"}


def test_forcerun_retrains_batched_fits_and_reruns_everything_downstream(trees):
    finish_times, tables = read_finish_times(trees, "train/model=trees"), trees.read_published_tables()
    run = trees.run("--cores", "1", "--forcerun", "train")
    assert run.counts == {"train trees": 3} | AFTER_TREES
    assert run.batches == ["stack_batch stack, batch 0", "train_batch trees, batch 0"]
    new_finish_times = read_finish_times(trees, "train/model=trees")
    assert len(finish_times) == 3
    assert all(new_finish_times[fit] > finish_time for fit, finish_time in finish_times.items())
    assert trees.read_published_tables() == tables
    assert trees.run().jobs == []
    assert trees.plan("--forcerun", "train_batch").counts == run.counts


def test_the_next_run_finishes_what_depends_on_a_forced_job_whatever_the_file_times(trees):
    (fit,) = trees.directory.glob("store/train/model=trees/fold=1/seed=0/*")
    assert trees.run("--force", target=str(fit.relative_to(trees.directory))).jobs == ["train trees, fold 1, seed 0"]
    shutil.rmtree(trees.directory / "store/merge_oof/model=trees")  # As if its rerun had been interrupted.
    for timestamp in (
        *trees.directory.glob(f"store/{rule}/**/.snakemake_timestamp") for rule in ("predict", "ensemble")
    ):
        os.utime(timestamp, (time.time() + 3600,) * 2)
    assert trees.run().counts == AFTER_TREES
    assert trees.plan().jobs == []
    assert trees.plan(models=MODELS).counts.keys() == {"blend", "predict_blend test", "ensemble"}


def test_a_forced_run_that_fails_publishes_none_of_the_outputs_that_it_was_replacing(experiment, monkeypatch):
    (experiment.directory / "constant.py").write_text(CONSTANT_MODEL)
    experiment.settings["models"] = {"trees": TREES, "constant": {"kind": "constant.py:Constant"}}
    experiment.settings["ensemble"] = {"method": "mean"}
    monkeypatch.setenv("VALUE", "1")
    experiment.run()
    tables = experiment.read_published_tables()
    monkeypatch.delenv("VALUE")
    shutil.rmtree(experiment.directory / "store/merge_oof/model=constant")
    (fit,) = experiment.directory.glob("store/train/model=constant/fold=0/*/*")
    run = experiment.run("--forcerun", str(fit.relative_to(experiment.directory)), fails=True)
    assert "Did not finish: constant" in run.output
    assert experiment.read_published_tables() == tables


def test_forcing_an_input_discards_the_unfinished_work_that_was_built_on_it(trees):
    finish_times = read_finish_times(trees, "stack/model=stack/fold=0")
    fit = max(finish_times, key=finish_times.get)  # The earlier one stacks on the transformer.
    (scratch_directory := trees.directory / "store/scratch" / fit.name).mkdir(parents=True)
    fit.rename(scratch_directory / "fit")  # As an interrupted batch leaves it.
    trees.run("--forcerun", "merge_oof", "--until", "merge_oof")
    assert not scratch_directory.exists()


def test_a_consumed_batch_directory_does_not_keep_a_forced_batch_from_running(trees):
    trees.run("--cores", "1", "--forcerun", "stack", "--notemp")
    assert trees.plan("--cores", "1", "--forcerun", "stack").batches == ["stack_batch stack, batch 0"]


def test_other_weights_under_the_same_key_give_a_new_bundle(experiment, monkeypatch):
    (experiment.directory / "constant.py").write_text(CONSTANT_MODEL)
    experiment.settings |= {
        "models": {"constant": {"kind": "constant.py:Constant", "only_folds": 0}},
        "deploy": "constant",
    }
    bundles = []
    for value in "12":
        monkeypatch.setenv("VALUE", value)
        experiment.run("--forcerun", "train", target="bundle")
        bundles.append((experiment.directory / "bundles/latest").resolve())
    assert [next(bundle.glob("train/*/model/value")).read_text() for bundle in bundles] == ["1", "2"]


def test_touch_with_forceall_leaves_nothing_to_rerun(experiment):
    experiment.run("--touch", "--forceall")
    assert experiment.plan().jobs == []


def test_download_with_nothing_to_fetch_succeeds(experiment):
    assert experiment.run(target="download", models={"trees": TREES}).jobs == []


def test_forceall_reruns_every_job_from_the_raw_files(trees):
    tables = trees.read_published_tables()
    run = trees.run("--forceall")
    assert run.counts == {"ingest": 1, "features train": 1, "features test": 1, "train trees": 3} | AFTER_TREES
    assert trees.read_published_tables() == tables
    assert trees.plan().jobs == []


def test_delete_all_output_empties_the_store_and_keeps_results_and_bundles(experiment):
    experiment.run(target="bundle")
    tables = experiment.read_published_tables()
    experiment.run("--delete-all-output")
    experiment.run("--delete-all-output", target="bundle")
    assert [*experiment.directory.glob("store/**/*.npy"), *experiment.directory.glob("store/**/*.arrow")] == []
    assert experiment.read_published_tables() == tables
    assert (experiment.directory / "bundles/latest/manifest.json").exists()
    assert experiment.plan().counts["train net"] == 3


def test_rebuilding_a_deleted_intermediate_for_a_new_model_reruns_no_other_model(trees):
    for path in trees.directory.glob("store/features/table=test/*/*"):
        path.rename(trees.directory / path.name)
    run = trees.plan(models=ONLY_TREES["models"] | {"linear": {"kind": "linear"}})
    assert (run.counts["features test"], run.counts["train linear"], run.counts["predict trees"]) == (1, 3, 0)


def test_a_partly_deleted_fit_is_retrained(experiment):
    next(experiment.directory.glob("store/stack/model=stack/fold=2/*/*/scores.npy")).unlink()
    run = experiment.plan()
    assert run.counts == {"stack stack": 1} | AFTER_STACK


def test_snakemakes_default_rerun_triggers_rerun_nothing_in_a_finished_experiment(finished):
    assert finished.plan("--rerun-triggers", "mtime", "input", "params", "code").jobs == []


def test_the_dag_shows_models_folds_and_seeds(finished):
    dag = finished.run("--dag").output
    labels = [set(label.split("\\n")) for label in re.findall(r'label = "(.*?)"', dag)]
    assert all(any({"train", f"fold: {fold}", "seed: 0"} <= label for label in labels) for fold in range(3))
    assert any("model: net" in label for label in labels)
    assert ("train", "merge_oof") in read_edges(dag)


def test_the_rule_graph_leads_from_the_data_to_the_ensemble(finished):
    stages = ["ingest", "features", "train", "merge_oof", "stack", "merge_stack", "blend", "ensemble"]
    assert set(pairwise(stages)) <= read_edges(finished.run("--rulegraph").output)


def test_the_file_graph_shows_the_raw_files_and_the_output_patterns(finished):
    graph = re.sub(r"<.*?>", "", finished.run("--filegraph").output)
    assert all(name in graph for name in ("train.csv", "test.csv", "prompts.csv"))
    assert re.search(r"store/train/model={model.*/fold={fold.*/seed={seed.*/{key", graph)


def test_the_report_has_the_results_and_each_rules_runtime(experiment):
    run = experiment.run("--report", "report.zip")
    assert "Missing metadata" not in run.output
    with zipfile.ZipFile(experiment.directory / "report.zip") as report:
        files = {Path(name).name: report.read(name) for name in report.namelist() if "/data/" in name}
        page = report.read("report/report.html").decode()
    assert files["leaderboard.txt"] == (experiment.directory / "results/leaderboard.txt").read_bytes()
    assert all(f'"rule": "{rule}"' in page for rule in ("ingest", "train", "stack", "blend"))


def test_lint_only_asks_for_an_environment_per_rule(finished):
    """That finding stays: every script imports foldstack itself, so all rules run in the one environment."""
    findings = re.findall(r"^    \* (.+):$", finished.run("--lint", fails=True).output, re.MULTILINE)
    assert set(findings) == {"Specify a conda environment or container for each rule."}


def test_every_job_writes_its_log_and_benchmark(finished):
    for suffix in ("log", "tsv"):
        assert len(list(finished.directory.glob(f"logs/train/model=net/fold=*/seed=0/*.{suffix}"))) == 3


def test_only_common_smk_reads_the_workflow_object():
    files = [ROOT / "Snakefile", *ROOT.glob("rules/*.smk")]
    assert [path.name for path in files if re.search(r"\bworkflow\.\w", path.read_text())] == ["common.smk"]


def test_an_interpreter_and_a_data_file_with_special_characters_in_their_paths(experiment, tmp_path):
    (environment := tmp_path / "my environment").symlink_to(sys.prefix)
    command = [environment / "bin" / Path(sys.executable).name, *experiment.build_command()[1:]]
    experiment.build_command = lambda **_: command
    experiment.write_table("test {new}.csv", experiment.read_table("test.csv").head(5))
    experiment.run(data=experiment.settings["data"] | {"test": "test {new}.csv"}, models={"trees": TREES})
    assert len(experiment.read_scores("predictions.csv")) == 5
