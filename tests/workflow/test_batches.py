"""Fits that share a process."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from unittest.mock import patch

import psutil
import pytest

from foldstack.cache.metadata import BOOKKEEPING_FILES
from foldstack.cache.store import Store
from tests import tiny
from tests.cluster.waiting import wait_until
from tests.experiment import DATA, NET, TREES, Experiment

MODELS = {"net": NET | {"frozen_layers": 0, "dropout": 0.1}, "trees": TREES}
ONE_THREAD = ("--max-threads", "1")
UNBATCHED = ("--set-threads", "train=1")


@pytest.fixture(scope="module")
def unbatched(tmp_path_factory):
    experiment = Experiment(tmp_path_factory.mktemp("batches"), data=DATA | {"test": None}, folds=2, models=MODELS)
    tiny.save_encoder(experiment.directory / "encoder")
    (long_path := experiment.directory / ("t" * 100)).mkdir()  # Too long for a socket, so no job is forked.
    with patch.dict(os.environ, TMPDIR=str(long_path)):
        experiment.first_run = experiment.run(*ONE_THREAD, *UNBATCHED)
    return experiment


@pytest.fixture
def untrained(unbatched, tmp_path):
    """A copy of `unbatched` that has its features and no fit."""
    experiment = Experiment(shutil.copytree(unbatched.directory, tmp_path / "copy"), **unbatched.settings)
    for name in ("train", "merge_oof", "blend", "ensemble"):
        shutil.rmtree(experiment.directory / "store" / name)
    return experiment


def read_fits(experiment):
    directory = experiment.directory / "store/train"
    paths = [path for path in directory.rglob("*") if path.is_file() and path.name not in BOOKKEEPING_FILES]
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def test_a_batch_gives_the_bytes_of_single_jobs_and_resumes_after_its_finished_fits(unbatched, untrained):
    assert unbatched.first_run.batches == []
    untrained.configure(models={"net": MODELS["net"]}, seeds=[0, 1])  # More fits leave time to kill the batch.
    command = untrained.build_command("--cores", "1")
    with subprocess.Popen(command, cwd=untrained.directory, env=untrained.environment) as process:
        while not (weights := list(untrained.directory.glob("store/scratch/*/fit/model/weights.safetensors"))):
            assert process.poll() is None
            time.sleep(0.01)
        for target in (*psutil.Process(process.pid).children(recursive=True), process):
            target.kill()
    wait_until(lambda: not Store(untrained.directory / "store").has_running_job())
    metadata = json.loads((weights[0].parents[1] / "job.json").read_text())

    run = untrained.run("--cores", "1")
    assert "train_batch net, batch 0" in run.batches
    assert len(read_fits(unbatched)) >= 16
    assert read_fits(untrained) == read_fits(unbatched)
    stored_metadata = [json.loads(path.read_text()) for path in untrained.directory.glob("store/train/**/job.json")]
    assert metadata in stored_metadata
    assert all(fit["batch"] for fit in stored_metadata)
    assert not list(untrained.directory.glob("store/train_batch/*/*/*"))


def test_short_torch_jobs_are_forked_and_other_jobs_are_not(finished, unbatched):
    def list_forked_models(experiment):
        logs = experiment.directory.glob("logs/train*/model=*/**/*.log")
        return {re.search(r"model=(\w+)", str(log))[1] for log in logs if "Running in a fork" in log.read_text()}

    assert list_forked_models(finished) == ({"net"} if sys.platform == "linux" else set())
    assert list_forked_models(unbatched) == set()


def test_fits_are_split_into_one_batch_for_each_core(untrained):
    run = untrained.plan(models={"trees": TREES}, seeds=[0, 1, 2])
    assert run.batches == ["train_batch trees, batch 0", "train_batch trees, batch 1"]
    assert run.counts["train trees"] == 6


def test_a_model_with_a_plugin_is_never_batched(untrained):
    (untrained.directory / "losses.py").write_text("def loss(outputs, labels): return (outputs - labels) ** 2")
    run = untrained.plan("--cores", "1", models=MODELS | {"net": NET | {"loss": "losses.py:loss"}})
    assert run.batches == ["train_batch trees, batch 0"]
