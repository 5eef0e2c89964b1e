import os
import random
import subprocess
from pathlib import Path

import pytest

from benchmarks.interruptions import (
    KILL_TARGETS,
    PHASES,
    TAG_VARIABLE,
    create_experiment,
    list_tagged_processes,
    run_with_kills,
)
from tests import tiny
from tests.cluster.waiting import wait_until


def test_the_same_command_after_kills_gives_an_uninterrupted_runs_bytes(tmp_path):
    encoder = tiny.save_encoder(tmp_path / "encoder")
    reference, interrupted = (create_experiment(tmp_path / name, encoder) for name in ("reference", "interrupted"))
    reference.run()
    scanning, features, training, _, publishing = PHASES
    parent, jobs, both = KILL_TARGETS
    kills = [(scanning, jobs), (features, parent), (training, both), (publishing, jobs)]
    descriptions = list(run_with_kills(interrupted, kills, random.Random(1)))
    assert len(descriptions) >= 3  # Publishing is short enough to be missed on a busy machine.
    assert "predictions.csv" in reference.read_published_tables()
    assert interrupted.read_published_tables() == reference.read_published_tables()


def test_a_second_run_is_refused_and_orphans_end_at_a_checkpoint(experiment, net, tmp_path_factory):
    directory, temporary_directory = experiment.directory, tmp_path_factory.mktemp("t")
    experiment.settings["models"] = {"net": net | {"only_folds": [0]}}
    experiment.configure()
    (directory / "pause").touch()
    environment = experiment.environment | {TAG_VARIABLE: str(directory), "TMPDIR": str(temporary_directory)}
    parent = subprocess.Popen(experiment.build_command(), cwd=directory, env=environment)
    try:
        wait_until((directory / "paused").exists, parent)
        second_run = experiment.run(fails=True)
        assert "Another run holds the lock `store/lock`" in second_run.output
        assert "Traceback" not in second_run.output
        assert len(list_tagged_processes(str(directory))) > 1
    finally:
        parent.kill()
        parent.wait()
    wait_until(lambda: not list_tagged_processes(str(directory)))
    assert "Stopped after step 3" in next(directory.glob("logs/train/model=net/fold=0/seed=0/*.log")).read_text()
    assert list(directory.glob("store/scratch/*/state/checkpoint.safetensors"))
    assert not list(temporary_directory.glob("foldstack-*"))


@pytest.fixture
def small_disk(tmp_path):
    """A command prefix that enters a private mount namespace, and its 8 MB file system as seen from outside."""
    if os.geteuid() or subprocess.run("unshare --mount true", shell=True, capture_output=True).returncode:
        pytest.skip("Mounting a small file system takes root, with the right to create namespaces.")
    (disk := tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=8m none "$0" && echo ready && exec cat'
    command = ["unshare", "--mount", "sh", "-c", script, disk]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as namespace_process:
        assert namespace_process.stdout.readline() == b"ready\n"
        command_prefix = ["nsenter", f"--target={namespace_process.pid}", "--mount", f"--wdns={disk}"]
        yield command_prefix, Path(f"/proc/{namespace_process.pid}/root{disk}")


def test_a_full_disk_gives_a_clear_error_and_leaves_the_last_results_intact(experiment, small_disk):
    command_prefix, disk = small_disk
    for path in experiment.directory.iterdir():
        path.copy_into(disk)
    command = experiment.build_command()
    experiment.directory, experiment.build_command = disk, lambda **_: [*command_prefix, *command]
    model = {"kind": "probes.py:RecordingModel"}
    experiment.run(models={"mine": model})

    def read_results():
        return {path: path.read_bytes() for path in (disk / "results").rglob("*") if path.is_file()}

    def check_failure(run):
        assert "The disk is full" in run.output
        assert "Traceback" not in run.output
        assert read_results() == previous_results

    previous_results = read_results()
    check_failure(experiment.run(fails=True, models={"mine": model | {"byte_count": 10**7}}))
    with pytest.raises(OSError, match="No space"):
        (disk / "filler").write_bytes(bytes(10**7))
    check_failure(experiment.run(fails=True, models={"mine": model | {"byte_count": 10**7}}))
    check_failure(experiment.run(fails=True, models={"mine": model | {"byte_count": 2}}))
