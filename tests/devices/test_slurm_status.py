"""The states that the SLURM executor sees, on a mock of SLURM's commands."""

import json
import subprocess
from collections import Counter

import pytest
from snakemake_executor_plugin_slurm.job_status_query import query_job_status_sacct, query_job_status_squeue

from foldstack.execution.slurm_status import install_status_wrappers
from tests.experiment import ROOT, Experiment

COMMANDS = ["sacct", "sacctmgr", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "sshare"]
# A job's state in sacct, and in squeue.
PREEMPTED = ("PREEMPTED", "PREEMPTED")
REQUEUED = ("PREEMPTED", "PENDING")
CANCELLED = ("CANCELLED by 1000", "CANCELLED")
COMPLETED = ("COMPLETED", "COMPLETED")


@pytest.fixture
def submission_log(install_commands, tmp_path):
    install_commands("slurm.py", COMMANDS)
    return tmp_path / "bin/submissions.log"


def run_command(command):
    return subprocess.run(command, shell=True, capture_output=True, text=True)


def test_preempted_and_cancelled_jobs_are_retried(submission_log, tmp_path, monkeypatch):
    """There are two `features` jobs. Their retries complete without an output, which fails the run."""
    monkeypatch.setenv("MOCK_JOB_STATES", json.dumps([PREEMPTED, CANCELLED, COMPLETED, COMPLETED]))
    options = ["--slurm-status-command=sacct", "--slurm-init-seconds-before-status-checks=1", "--retries=1"]
    options += ["--seconds-between-status-checks=1", "--latency-wait=0", "--until", "features"]
    run = Experiment(tmp_path / "experiment").run("--profile", ROOT / "profiles/slurm", *options, fails=True)
    assert list(Counter(submission_log.read_text().splitlines()).values()) == [2, 2], run.output


@pytest.mark.parametrize(
    ("build_query", "requeued_state"), [(query_job_status_sacct, "PREEMPTED"), (query_job_status_squeue, "PENDING")]
)
def test_only_jobs_that_have_ended_are_reported_as_cancelled(
    submission_log, tmp_path, monkeypatch, build_query, requeued_state
):
    states = [PREEMPTED, CANCELLED, REQUEUED, ("RUNNING", "RUNNING"), COMPLETED]
    monkeypatch.setenv("MOCK_JOB_STATES", json.dumps(states))
    submission_log.write_text("job\n" * len(states))
    install_status_wrappers(tmp_path / "my wrappers")
    expected = ["101|CANCELLED", "102|CANCELLED", f"103|{requeued_state}", "104|RUNNING", "105|COMPLETED"]
    assert run_command(build_query("run")).stdout.splitlines() == expected


def test_other_queries_and_failures_pass_through(submission_log, tmp_path, monkeypatch):
    monkeypatch.setenv("MOCK_JOB_STATES", json.dumps([PREEMPTED]))
    submission_log.write_text("job\n")
    install_status_wrappers(tmp_path / "wrappers")
    assert run_command("squeue --states=all --format=%T").stdout == "PREEMPTED\n"
    (tmp_path / "bin/sacct").write_text("#!/bin/sh\necho 'Connection refused' >&2\nexit 3\n")
    query = run_command(query_job_status_sacct("run"))
    assert (query.returncode, query.stdout, query.stderr) == (3, "", "Connection refused\n")
