"""From a file to a deployed model through the real workflow: one experiment for each task, shared by the checks."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import chdir
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import yaml
from typer.testing import CliRunner

import foldstack
from foldstack.cache.store import Store
from foldstack.cli.main import app
from foldstack.config.files import merge_settings
from tests import tiny, tiny_tagger
from tests.cluster.waiting import wait_until
from tests.experiment import NET, ROOT, TREES

COLUMNS = "train.csv --test test.csv --text text --id student_id"
JOINED = "--passage prompt_text --join prompts.csv --key prompt_id --group prompt_id"
INIT = {
    "regression": f"{COLUMNS} --target content --target wording {JOINED}",
    "binary": f"{COLUMNS} --target good",
    "multiclass": f"{COLUMNS} --target level --feature wording",
    "multilabel": "train.csv --test test.csv --text text --target good --target fluent",
    "words": "train.txt --test test.txt",
}
PLUGIN_SOURCE = """
import os, time
from pathlib import Path
import numpy as np
from foldstack.models.base import Model
from scale import SCALE

class Length(Model):
    def fit(self, stages, seed):
        if getattr(self.settings, "hang", False):
            Path("hanging").write_text(str(os.getpid()))
            time.sleep(300)
        if getattr(self.settings, "fail", False):
            raise ValueError("the cause")
    def predict(self, rows):
        return np.array([[min(1, len(text) / SCALE)] * 2 for text in rows.strings()])
    def save(self, directory): ...
    def load(self, directory): ...
"""
TFIDF, PLUGIN = {"kind": "tfidf", "character_ngrams": 0}, {"kind": "own.py:Length"}
SETTINGS = {
    "regression": {"models": {"net": NET, "trees": TREES, "stack": TREES | {"inputs": ["net"]}}},
    "binary": {"models": {"tfidf": TFIDF, "linear": {"kind": "linear"}}, "deploy": "tfidf"},
    "multiclass": {"models": {"tfidf": TFIDF, "trees": TREES}},
    "multilabel": {"models": {"tfidf": TFIDF, "own": PLUGIN}, "ensemble": {"method": "mean"}},
    "words": {"models": {"trees": TREES}},
}


class Project:
    def __init__(self, directory):
        self.directory = directory

    def invoke_command(self, line, answer=None):
        """Run a command in this process."""
        with chdir(self.directory):
            return CliRunner().invoke(app, shlex.split(line), input=answer, catch_exceptions=False)

    def start_command(self, line, **variables):
        offline = {"PYTHONPATH": str(ROOT), "HF_HUB_OFFLINE": "1", "NLTK_DATA": str(self.directory / "nltk")}
        return subprocess.Popen(
            [sys.executable, "-m", "foldstack", *shlex.split(line)],
            cwd=self.directory,
            env=os.environ | offline | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, line, status=0, **variables):
        """Run a command in a subprocess."""
        with self.start_command(line, **variables) as process:
            output, _ = process.communicate(timeout=600)
        assert process.returncode == status, output
        return output

    def configure(self, **changes):
        path = self.directory / "config.yaml"
        path.write_text(yaml.safe_dump(merge_settings(yaml.safe_load(path.read_text()), changes)))

    def copy_to(self, directory):
        return Project(Path(shutil.copytree(self.directory, directory / "copy", symlinks=True)))


def write_data(directory):
    (ROOT / "example/prompts.csv").copy_into(directory)
    for name, source, step in (("train", "summaries.csv", 2), ("test", "new_summaries.csv", 3)):
        rows = pd.read_csv(ROOT / "example" / source).iloc[::step]
        rows.assign(
            good=np.where(rows.content > 0, "yes", "no"),
            fluent=(rows.wording > 0).astype(int),
            level=pd.cut(rows.content, [-9, -0.5, 0.5, 9], labels=["low", "so, so", "high"]),
        ).to_csv(directory / f"{name}.csv", index=False)
        slides = ("".join(f"{word}\t{min(1, len(word) / 10)}\n" for word in text.split()[:15]) for text in rows.text)
        (directory / f"{name}.txt").write_text("\n".join(slides))
    (directory / "own.py").write_text(PLUGIN_SOURCE)
    (directory / "scale.py").write_text("SCALE = 400\n")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    @cache
    def train_project(task):
        project = Project(directory := tmp_path_factory.mktemp(f"{task} $(x) "))
        write_data(directory)
        tiny.save_encoder(directory / "encoder")
        tiny_tagger.save_tagger(directory / "nltk")
        assert f"Task:    {task}, as" in project.invoke_command(f"init {INIT[task]}").stdout
        config = yaml.safe_load((directory / "config.yaml").read_text())
        (directory / "config.yaml").write_text(yaml.safe_dump(config | SETTINGS[task] | {"folds": 2}))
        project.output = project.run("run ensemble bundle")
        return project

    return train_project


def deploy_bundle(project, directory):
    """Return a project with only the bundle and the files to predict."""
    shutil.copytree(project.directory / "bundles/latest", directory / "moved")
    for name in ("test.csv", "test.txt", "prompts.csv"):
        (project.directory / name).copy_into(directory)
    assert project.directory.name not in (directory / "moved/manifest.json").read_text()
    return Project(directory)


@pytest.mark.parametrize(
    ("task", "arguments", "published"),
    [
        ("regression", "test.csv --join prompts.csv", "predictions.csv"),
        ("binary", "test.csv --scores", "test/tfidf.csv"),
        ("multiclass", "test.csv", "predictions.csv"),
        ("multiclass", "test.csv --scores", "test.csv"),
        ("multilabel", "test.csv --trust-code", "predictions.csv"),
        ("words", "test.txt", "predictions.csv"),
        ("words", "test.txt", "submission.txt"),
    ],
)
def test_a_moved_bundle_reproduces_the_results(trained, tmp_path, task, arguments, published):
    project, output = trained(task), f"scored{Path(published).suffix}"
    result = deploy_bundle(project, tmp_path).invoke_command(f"predict moved {arguments} -o {output} --threads 1")
    assert result.exit_code == 0, result.output
    assert (tmp_path / output).read_text() == (project.directory / "results" / published).read_text()


def test_a_model_deployed_alone_has_its_own_threshold_and_needs_no_snakemake_or_torch(trained, tmp_path):
    project = trained("binary")
    output = deploy_bundle(project, tmp_path).run("predict moved test.csv -o scored.csv", PYTHONPROFILEIMPORTTIME="1")
    assert {line.split()[-1] for line in output.splitlines()} & {"pandas", "snakemake", "torch"} == {"pandas"}
    contents = json.loads((tmp_path / "moved/manifest.json").read_text())["contents"]
    assert list(contents["models"]) == ["tfidf"]
    scores, ((threshold,),) = pd.read_csv(project.directory / "results/test/tfidf.csv").good, contents["rule"]["cuts"]
    assert pd.read_csv(tmp_path / "scored.csv").good.tolist() == np.where(scores >= threshold, "yes", "no").tolist()


def test_a_plugin_runs_only_when_trusted(trained, tmp_path):
    result = deploy_bundle(trained("multilabel"), tmp_path).invoke_command("predict moved test.csv -o scored.csv")
    assert result.exit_code == 1
    assert "own.py:Length" in result.stderr
    assert "--trust-code" in result.stderr


def test_a_frame_of_slides_gives_a_row_for_each_word(trained):
    predictor = foldstack.load(trained("words").directory / "bundles/latest")
    predicted = predictor.predict(pd.DataFrame({"text": ["A remarkable\nday", "Go"]}, index=["x", "y"]))
    assert predicted.word.tolist() == ["A", "remarkable", "day", "Go"]
    assert predicted.index.tolist() == ["x", "x", "x", "y"]
    assert predicted.score.argmax() == 1


def test_a_run_shows_progress_and_ends_with_the_leaderboard_also_with_nothing_to_do(trained):
    project = trained("binary")
    idle_output = project.run("run")
    assert "] train tfidf, fold 1, seed 0 (" in project.output
    assert "Nothing to do" in idle_output
    for output in (project.output, idle_output):
        assert output.count((project.directory / "results/leaderboard.txt").read_text()) == 1
        assert not [noise for noise in ("Building DAG", "jobid", "profile") if noise in output]


def test_a_new_bundle_moves_the_link_and_leaves_the_old_one_alone(trained, tmp_path):
    project = trained("binary").copy_to(tmp_path)
    latest = project.directory / "bundles/latest"
    first = latest.resolve()
    before = {path: path.stat().st_mtime_ns for path in first.rglob("*")}
    project.run("run bundle --config deploy=linear")
    assert latest.readlink() != Path(first.name)
    project.run("run bundle")
    assert latest.readlink() == Path(first.name)
    assert {path: path.stat().st_mtime_ns for path in first.rglob("*")} == before


def test_a_failure_shows_its_cause_once_for_all_folds(trained, tmp_path):
    project = trained("multilabel").copy_to(tmp_path)
    project.configure(models={"own": {"fail": True}})
    output = project.run("run", status=1)
    assert "failed, and 1 more like it (logs/train/model=own/" in output.splitlines()[-2]
    assert "ValueError: the cause" in output.splitlines()[-1]
    assert "Traceback" not in output


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_stopping_the_command_stops_its_jobs(trained, tmp_path, signal_number):
    project = trained("multilabel").copy_to(tmp_path)
    project.configure(models={"own": {"hang": True}})
    with project.start_command("run") as process:
        while not (project.directory / "hanging").exists():
            assert process.poll() is None, process.stdout.read()
            time.sleep(0.1)
        process.send_signal(signal_number)
        output, _ = process.communicate(timeout=120)
    assert signal_number == signal.SIGKILL or (process.returncode, output.endswith("from here.\n")) == (
        128 + signal_number,
        True,
    )
    wait_until(lambda: not Store(project.directory / "store").has_running_job(), timeout_seconds=60)
    with Store(project.directory / "store").run_lock:
        pass


def read_reasons(project):
    """Return the output of `plan`: the last cell of each line, by its first."""
    lines = [
        [cell.strip() for cell in line.split("  ") if cell.strip()]
        for line in project.invoke_command("plan").stdout.splitlines()
    ]
    return {cells[0]: cells[-1] for cells in lines[1:-1]}


def test_plan_names_the_setting_that_changed_and_collapses_folds(trained, tmp_path):
    project = trained("regression").copy_to(tmp_path)
    assert "Nothing to do" in project.invoke_command("plan ensemble --configfile config.yaml").stdout
    project.configure(models={"net": {"epochs": 2}, "linear": {"kind": "linear"}})
    reasons = read_reasons(project)
    assert reasons["train net"] == "epochs: 1.0 → 2.0"
    assert reasons["train linear"] == "new"
    assert reasons["stack stack"] == "its inputs change"
    assert "train trees" not in reasons
    assert "folds 0, 1; seed 0" in project.invoke_command("plan").stdout


def test_plan_names_the_column_file_or_module_that_changed(trained, tmp_path):
    project = trained("multilabel").copy_to(tmp_path)
    (project.directory / "scale.py").write_text("SCALE = 500\n")
    test = pd.read_csv(project.directory / "test.csv")
    test.assign(text=test.text + " More.").to_csv(project.directory / "test.csv", index=False)
    for path in project.directory.glob("store/blend/*/job.json"):
        metadata = json.loads(path.read_text())
        path.write_text(
            json.dumps(merge_settings(metadata, {"code_digests": {"foldstack/ensemble/blending.py": "older"}}))
        )
    reasons = read_reasons(project)
    assert reasons["train own"] == "own.py changed"
    assert reasons["features test, ngrams"] == 'column "text" changed'
    assert reasons["blend"] == "foldstack/ensemble/blending.py changed"
    assert "train tfidf" not in reasons


def test_dag_draws_every_model(trained, tmp_path):
    project = trained("regression").copy_to(tmp_path)
    assert project.invoke_command("dag -o graph.svg").exit_code == 0
    text = " ".join(ElementTree.parse(project.directory / "graph.svg").getroot().itertext())
    assert all(name in text for name in SETTINGS["regression"]["models"])


def list_entries(project):
    return {path.as_posix() for path in Store(project.directory / "store").iter_entries()}


def test_clean_asks_and_removes_only_what_no_config_uses(trained, tmp_path):
    project = trained("multiclass").copy_to(tmp_path)
    config = yaml.safe_load((project.directory / "config.yaml").read_text())
    (project.directory / "less.yaml").write_text(yaml.safe_dump(config | {"models": {"tfidf": TFIDF}}))
    before = list_entries(project)
    assert "Nothing to remove" in project.invoke_command("clean less.yaml config.yaml --yes").stdout
    assert "train trees" in project.invoke_command("clean less.yaml --dry-run --yes").stdout
    project.invoke_command("clean less.yaml", answer="n\n")
    assert list_entries(project) == before

    assert "Freed" in project.invoke_command("clean less.yaml", answer="y\n").stdout
    assert {entry for entry in before if "/scan/" in entry} <= list_entries(project)
    shutil.rmtree(project.directory / "results")
    assert {title for title in read_reasons(project) if title.startswith("train")} == {"train trees"}


def test_clean_leaves_a_busy_store_other_directories_and_link_targets(trained, tmp_path):
    project, key = trained("multiclass").copy_to(tmp_path), "0" * 20
    store, outside = project.directory / "store", tmp_path / "outside"
    for directory in (outside / key, store / "mine" / key, store / "merge_oof/model=a" / key, store / "scratch" / key):
        directory.mkdir(parents=True)
        (directory / "file").touch()
    for link in (store / "train/model=trees" / key, store / "prepare", store / "merge_oof/model=a" / key / "link"):
        link.symlink_to(outside)
    with Store(store).run_lock:
        assert "A run or a job is using" in project.invoke_command("clean --yes").stderr
    assert "Freed" in project.invoke_command("clean --yes").stdout
    assert (outside / key / "file").exists()
    assert (store / "mine" / key / "file").exists()
    assert not (store / "merge_oof/model=a" / key).exists()
    assert not (store / "scratch" / key).exists()

    project.configure(store=str(outside))
    assert "not a foldstack store" in project.invoke_command("clean --yes").stderr
    assert list(outside.iterdir()) == [outside / key]
