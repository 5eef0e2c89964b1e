"""How the workflow scales, on Quora-like rows: `python -m benchmarks.scale stages|neural|idle|cores DIRECTORY`.

stages  CPU time and peak memory of each stage without a neural network, at 130,000 and 1.3 million rows.
neural  The same for tokenizing, and for training's start-up and first 200 steps, with a tiny encoder.
idle    A run of over 500 jobs with nothing to do. It reads only each output's metadata, so no model is trained.
cores   `--cores 8` against `--cores 2`, with the affinity set to two cores.

A job's CPU time is the one in its `job.json`, which excludes the imports before its script's `main`. Its wall time is
from its Snakemake benchmark file, and includes them.
"""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

from benchmarks.workspace import NET, Workspace, add_workspace_arguments
from foldstack.cache.code_digest import WORKFLOW_DIRECTORY
from foldstack.cache.metadata import JobMetadata, JobUsage, read_metadata, write_metadata
from foldstack.config.loading import DEFAULT_CONFIG_PATH, load_config
from foldstack.report.directory import replace_results
from foldstack.workflow.jobs import Plan
from foldstack.workflow.plan import create_plan

ROW_COUNTS = (130_000, 1_300_000)
STEP_COUNT = 200
TIMING_LOSS = f"""
import itertools, json, os, pathlib, resource, time

steps, cpu_times = itertools.count(), []

def compute_loss(outputs, labels):
    if next(steps) in (0, {STEP_COUNT}):
        cpu_times.append(time.process_time())
    if len(cpu_times) == 2:
        peak_memory_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
        pathlib.Path("timing.json").write_text(json.dumps([*cpu_times, peak_memory_mb]))
        os._exit(1)
    return (outputs - labels) ** 2
"""


@dataclass(frozen=True)
class ProcessUsage:
    wall_seconds: float
    cpu_seconds: float
    peak_memory_mb: float
    output: str


def run_snakemake(directory: Path, *arguments: str, check: bool = True) -> ProcessUsage:
    """Return the usage of Snakemake and of the processes that it waits for."""
    start_time = time.monotonic()
    with subprocess.Popen(
        [sys.executable, "-m", "snakemake", "ensemble", "--snakefile", WORKFLOW_DIRECTORY / "Snakefile", *arguments],
        cwd=directory,
        env=os.environ | {"PYTHONPATH": str(WORKFLOW_DIRECTORY), "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        output = process.stdout.read()
        _, exit_status, usage = os.wait4(process.pid, 0)
    if exit_status and check:
        sys.exit(output)
    wall_seconds = time.monotonic() - start_time
    return ProcessUsage(wall_seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, output)


def load_plan(directory: Path) -> Plan:
    with chdir(directory):
        return create_plan(load_config([DEFAULT_CONFIG_PATH]), DEFAULT_CONFIG_PATH)


def print_row(stage: str, row_count: int, cpu_seconds: float, peak_memory_mb: float, remark: str = "") -> None:
    print(f"{stage:<34}{row_count:>10,} rows {cpu_seconds:7.1f} CPU s {peak_memory_mb:7,.0f} MB  {remark}", flush=True)


def print_finished_jobs(directory: Path, row_count: int) -> None:
    plan = load_plan(directory)
    for key, job in plan.jobs.items():
        if metadata := read_metadata(directory / plan.paths[key]):
            name = "store/ensemble/benchmark" if job.rule == "ensemble" else f"logs/{job.default_path}"
            with (directory / f"{name}.tsv").open() as file:
                (benchmark,) = csv.DictReader(file, delimiter="\t")
            remark = f"{float(benchmark['s']):.1f} s wall, {job.estimate.memory_mb:,} MB estimated"
            print_row(job.title, row_count, metadata.usage[key].core_seconds, metadata.peak_memory_mb, remark)


def benchmark_stages(workspace: Workspace) -> None:
    models = {
        "trees": {"kind": "lightgbm", "rounds": 50},
        "linear": {"kind": "linear"},
        "words": {"kind": "tfidf", "only_folds": [0]},
    }
    for row_count in ROW_COUNTS:
        directory = workspace.create_experiment("stages", row_count, models=models)
        usage = run_snakemake(directory, "--dry-run")
        print_row("plan and scan", row_count, usage.cpu_seconds, usage.peak_memory_mb)
        run_snakemake(directory, "--cores", "1", "--set-threads", "train=1")  # Setting threads turns batches off.
        print_finished_jobs(directory, row_count)


def benchmark_neural(workspace: Workspace) -> None:
    for row_count in ROW_COUNTS:
        net = NET | {"loss": "timing.py:compute_loss", "only_folds": [0]}
        directory = workspace.create_experiment("neural", row_count, models={"net": net})
        (directory / "timing.py").write_text(TIMING_LOSS)
        run_snakemake(directory, "--cores", "1", check=False)  # The loss ends the training job.
        print_finished_jobs(directory, row_count)
        start_cpu_time, end_cpu_time, peak_memory_mb = json.loads((directory / "timing.json").read_text())
        print_row("training's start-up, with imports", row_count, start_cpu_time, peak_memory_mb)
        print_row(f"the first {STEP_COUNT} steps", row_count, end_cpu_time - start_cpu_time, peak_memory_mb)


def benchmark_idle(workspace: Workspace) -> None:
    models = {f"net{index}": NET | {"learning_rate": (index + 1) * 1e-5} for index in range(18)}
    models |= {"trees": {"kind": "lightgbm"}, "stack": {"kind": "lightgbm", "inputs": list(models)}}
    row_count = ROW_COUNTS[-1]
    directory = workspace.create_experiment("idle", row_count, folds=5, seeds=list(range(5)), models=models)
    run_snakemake(directory, "--cores", "2", "--until", "ingest")
    plan = load_plan(directory)
    jobs = [job for job in plan.jobs.values() if job.rule not in ("ingest", "bundle")]
    usage_by_key: dict[str, dict[str, JobUsage]] = {}
    for job in jobs:
        usage = {**usage_by_key.get(key, {}) for _, key in job.inputs} | {job.key: JobUsage(1, 1, [])}
        usage_by_key[job.key], output_directory = usage, directory / plan.paths[job.key]
        output_directory.mkdir(parents=True)
        file_sizes = {name: (output_directory / name).write_bytes(b"0") for name in "abcd"}
        fields = job.rule, job.wildcards, "", job.params, job.code_digests, 1, "cpu", {}, 0, usage, file_sizes
        write_metadata(output_directory, JobMetadata(*fields))
    (directory / "store/ensemble/benchmark.tsv").touch()
    with replace_results(directory / "results", plan.get_job("ensemble").key, {}) as staging_directory:
        workspace.get_table_path(row_count).copy(staging_directory / "oof.csv")
    for _ in range(3):
        run = run_snakemake(directory, "--cores", "2")
        assert "Nothing to be done" in run.output, run.output
        print_row(
            f"{len(jobs)} jobs, all done", row_count, run.cpu_seconds, run.peak_memory_mb, f"{run.wall_seconds:.2f} s"
        )


def benchmark_cores(workspace: Workspace) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    models = {"net": NET | {"epochs": 1}, "trees": {"kind": "lightgbm", "rounds": 100}}
    durations: dict[int, list[float]] = {2: [], 8: []}
    for core_count in (2, 8, 8, 2):
        directory = workspace.create_experiment("cores", 4000, folds=4, models=models)
        durations[core_count].append(run_snakemake(directory, "--cores", str(core_count)).wall_seconds)
        print(f"--cores {core_count}: {durations[core_count][-1]:.1f} s", flush=True)
    print(f"--cores 8 takes {statistics.mean(durations[8]) / statistics.mean(durations[2]):.2f} times as long.")


if __name__ == "__main__":
    benchmarks = {
        "stages": benchmark_stages,
        "neural": benchmark_neural,
        "idle": benchmark_idle,
        "cores": benchmark_cores,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=benchmarks)
    add_workspace_arguments(parser)
    options = parser.parse_args()
    benchmarks[options.benchmark](Workspace(options.directory, options.source))
