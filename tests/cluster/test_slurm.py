"""The workflow on a real one-node SLURM, which has no network."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from tests.cluster.waiting import wait_until
from tests.experiment import DATA, ROOT

PROFILE = ROOT / "profiles/slurm"
PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
NAMESPACES = ["--net", "--mount", "--uts", "--pid"]
UNSHARE = ["unshare", *NAMESPACES, "--fork", "--mount-proc", "--kill-child"]

pytestmark = pytest.mark.slurm


@dataclass
class SlurmJob:
    id: str
    rule: str
    state: str
    gpu: bool
    memory: str
    time_limit: str


@dataclass
class Cluster:
    pid: int

    def run(self, experiment, *command, check=True):
        namespace_command = ["nsenter", f"--target={self.pid}", *NAMESPACES, f"--wdns={experiment.directory}", *command]
        environment = {name: value for name, value in experiment.environment.items() if name != "HF_HUB_OFFLINE"}
        process = subprocess.run(
            namespace_command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=600
        )
        assert not (check and process.returncode), process.stdout
        return process.stdout

    def list_jobs(self, experiment):
        fields = ",".join(f"{name}:200" for name in ("JobID", "Comment", "State", "tres-per-job", "MinMemory"))
        listing = self.run(experiment, "squeue", "--states=all", "--noheader", "--sort=i", f"-O{fields},TimeLimit")
        return [
            SlurmJob(
                job_id, comment.removeprefix("rule_").split("_wildcards")[0], state, "gpu" in tres, memory, time_limit
            )
            for job_id, comment, state, tres, memory, time_limit in map(str.split, listing.splitlines())
        ]


@pytest.fixture
def cluster(tmp_path):
    for program in ("slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare", "nsenter"):
        if not shutil.which(program, path=PATH):
            pytest.skip(f"There is no {program}: install slurm-wlm, munge and iproute2.")
    if os.geteuid() or subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("Starting SLURM takes root, with the right to create namespaces.")
    (directory := tmp_path / "slurm").mkdir()
    command = [*UNSHARE, "sh", Path(__file__).with_name("slurm.sh"), directory]
    environment = os.environ | {"PATH": PATH}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as namespace_process:
        assert namespace_process.stdout.readline() == b"ready\n", [path.read_text() for path in directory.glob("*.log")]
        yield Cluster(psutil.Process(namespace_process.pid).children()[0].pid)


def build_command(*arguments):
    return [
        *(sys.executable, "-m", "snakemake", "ensemble", "--snakefile", ROOT / "Snakefile", "--profile", PROFILE),
        *("--slurm-init-seconds-before-status-checks=2", "--max-threads=1", *arguments),
    ]


def parse_seconds(limit):
    return sum(int(field) * 60**index for index, field in enumerate(reversed(limit.split(":"))))


def test_a_run_with_edits_and_a_cancelled_job_gives_the_local_predictions(cluster, experiment, net):
    directory = experiment.directory
    experiment.settings |= {"data": DATA, "models": {"net": net}}
    experiment.run("--max-threads=1", store="local_store")
    expected = experiment.read_published_tables()
    shutil.rmtree(directory / "results")
    (directory / "gpus").unlink()
    experiment.configure()
    (directory / "pause").touch()

    def list_jobs_in_state(*states):
        jobs = cluster.list_jobs(experiment)
        assert jobs[1].state != "FAILED", (directory / f"foldstack-{jobs[1].id}.log").read_text()
        return [job for job in jobs if job.state in states]

    # The controller takes two of the node's eight cores. Its jobs stay in the queue while another holds the rest.
    blocking_job_id = cluster.run(experiment, "sbatch", "--parsable", "-c6", "--mem=1", "--wrap=sleep 1000").strip()
    cluster.run(experiment, "sbatch", PROFILE / "controller.sh", *build_command("--configfile", "config.yaml"))
    wait_until(lambda: [job for job in list_jobs_in_state("PENDING") if job.rule == "features"])
    (directory / "config.yaml").write_text("models: [half an edit")
    experiment.write_table("train.csv", experiment.read_table("train.csv").assign(text="edited", content="0"))
    cluster.run(experiment, "scancel", blocking_job_id)

    wait_until(lambda: list_jobs_in_state("RUNNING") and (directory / "paused").exists())
    cluster.run(experiment, "scancel", (directory / "paused").read_text())
    wait_until(lambda: not list_jobs_in_state("PENDING", "RUNNING", "COMPLETING"))

    assert "predictions.csv" in expected
    assert experiment.read_published_tables() == expected
    jobs = cluster.list_jobs(experiment)[2:]
    assert sorted((job.rule, job.gpu, job.state) for job in jobs) == [
        *[("features", False, "COMPLETED")] * 2,
        ("predict", True, "COMPLETED"),
        ("train", True, "CANCELLED"),
        *[("train", True, "COMPLETED")] * 2,
    ]
    assert set((directory / "gpus").read_text().split()) <= {"'0'", "'1'"}
    first, _, retry = (job for job in jobs if job.rule == "train")
    assert int(retry.memory.removesuffix("M")) == 2 * int(first.memory.removesuffix("M"))
    assert parse_seconds(retry.time_limit) == 2 * parse_seconds(first.time_limit)
    assert any("Resuming after step 3." in log.read_text() for log in (directory / "logs/train").rglob("*.log"))


def test_gpu_0_asks_for_none_and_a_failure_that_needs_the_user_is_shown_and_not_retried(cluster, experiment, net):
    experiment.settings["models"] = {
        "net": net | {"only_folds": [0]},
        "bad": {"kind": "probes.py:FailingModel", "only_folds": [0]},
    }
    experiment.run("--until", "features")
    output = cluster.run(experiment, *build_command("--resources", "gpu=0"), check=False)
    assert "train bad, fold 0, seed 0: Only you can fix this." in output
    jobs = cluster.list_jobs(experiment)
    assert sorted((job.gpu, job.state) for job in jobs) == [(False, "COMPLETED"), (False, "FAILED")], output
    assert (experiment.directory / "gpus").read_text() == "''\n"


def test_an_interrupted_controller_cancels_its_jobs(cluster, experiment):
    experiment.configure()
    cluster.run(experiment, "sbatch", "-c6", "--mem=1", "--wrap=sleep 1000")
    controller = cluster.run(experiment, "sbatch", "--parsable", PROFILE / "controller.sh", *build_command()).strip()
    log = experiment.directory / f"foldstack-{controller}.log"
    wait_until(lambda: log.exists() and "has been submitted" in log.read_text())
    cluster.run(experiment, "scancel", "--batch", "--signal=INT", controller)
    wait_until(lambda: cluster.list_jobs(experiment)[1].state == "FAILED")
    assert [job.state for job in cluster.list_jobs(experiment)[2:]] == ["CANCELLED"], log.read_text()
