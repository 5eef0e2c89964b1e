"""`kill -9` at seeded random moments, then the same command: `python -m benchmarks.interruptions [KILL_COUNT]`.

The experiment has a tiny transformer and a LightGBM stacker. Each round kills successive attempts at it, once in each
phase, and then lets it finish. Its published tables must equal those of an uninterrupted run, byte for byte.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import batched, count, cycle
from pathlib import Path

import psutil

from tests import tiny
from tests.experiment import NET, TREES, Experiment

TAG_VARIABLE = "FOLDSTACK_INTERRUPTED"
"""An environment variable that marks the processes of an attempt, including orphans."""
TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class Phase:
    name: str
    patterns: tuple[str, ...]
    """Match the files that are written during the phase."""
    max_write_count: int
    """The kill follows one of the first this many writes."""


PHASES = (
    Phase("scanning", ("store/scratch/*/" + "[0-9a-f]" * 20,), 8),
    Phase("features", ("logs/features/*/*/*.log", "store/features/*/*/*"), 6),
    Phase("training", ("store/scratch/*/state/checkpoint.safetensors",), 6),
    Phase("stacking", ("store/merge_*/*/*", "store/stack/*/*/*/*", "logs/blend/*.log"), 3),
    Phase("publishing", ("results/.foldstack/staging", "results/.foldstack/staging/*.csv"), 3),
)
KILL_TARGETS = ("the parent", "all jobs", "the parent and all jobs")


def create_experiment(directory: Path, encoder: Path) -> Experiment:
    net = NET | {"backbone": str(encoder), "epochs": 2, "batch_size": 8, "dropout": 0.1}
    experiment = Experiment(directory, folds=2, models={"net": net, "stack": TREES | {"inputs": ["net"]}})
    experiment.configure()
    return experiment


def list_tagged_processes(tag: str) -> list[psutil.Process]:
    processes = psutil.process_iter(["environ"])
    return [process for process in processes if (process.info["environ"] or {}).get(TAG_VARIABLE) == tag]


def list_writes(directory: Path, phase: Phase) -> set[tuple[Path, int]]:
    writes = set()
    for path in (*directory.glob(pattern) for pattern in phase.patterns):
        with suppress(FileNotFoundError):
            writes.add((path, 0 if path.is_dir() else path.stat().st_mtime_ns))
    return writes


def kill_attempt(experiment: Experiment, phase: Phase, kill_target: str, rng: random.Random) -> str | None:
    """Start an attempt and kill it in `phase`. Return a description of the moment, or None if it exited first."""
    directory, write_count, delay = experiment.directory, rng.randint(1, phase.max_write_count), rng.uniform(0, 0.01)
    variables = {TAG_VARIABLE: f"{directory} {phase.name}", "FOLDSTACK_CHECKPOINT_SECONDS": "0"}
    command, environment = experiment.build_command(), experiment.environment | variables
    initial_writes, new_writes = list_writes(directory, phase), set()
    with (
        (directory / "attempts.log").open("a") as log,
        subprocess.Popen(command, cwd=directory, env=environment, stdout=log, stderr=log) as parent,
    ):
        while len(new_writes := new_writes | (list_writes(directory, phase) - initial_writes)) < write_count:
            if parent.poll() is not None:
                return None
            time.sleep(0.01)
        time.sleep(delay)
        jobs = psutil.Process(parent.pid).children(recursive=True)
        if "parent" in kill_target:
            parent.kill()
        for job in jobs if "jobs" in kill_target else ():
            with suppress(psutil.NoSuchProcess):
                job.kill()
    return f"{phase.name}, {1000 * delay:.0f} ms after write {write_count}: killed {kill_target}"


def run_with_kills(experiment: Experiment, kills: Sequence[tuple[Phase, str]], rng: random.Random) -> Iterator[str]:
    """Each attempt starts immediately, beside any orphans of the previous one."""
    for phase, kill_target in kills:
        if description := kill_attempt(experiment, phase, kill_target, rng):
            yield description
    experiment.run()
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while orphans := [*list_tagged_processes(f"{experiment.directory} {phase.name}") for phase, _ in kills]:
        assert time.monotonic() < deadline, f"Still running: {orphans}"
        time.sleep(0.2)


def main(total_kill_count: int, root: Path) -> None:
    encoder, rng = tiny.save_encoder(root / "encoder"), random.Random(0)
    reference = create_experiment(root / "reference", encoder)
    reference.run()
    expected_tables, kill_count = reference.read_published_tables(), 0
    rounds = batched(zip(cycle(PHASES), cycle(KILL_TARGETS)), len(PHASES), strict=True)
    for round_number, kills in zip(count(1), rounds):
        experiment = create_experiment(root / f"round{round_number}", encoder)
        for description in run_with_kills(experiment, kills[: total_kill_count - kill_count], rng):
            kill_count += 1
            print(f"{kill_count:2}. {description}", flush=True)
        if experiment.read_published_tables() != expected_tables:
            sys.exit(f"Round {round_number} differs from the uninterrupted run.")
        print(f"Round {round_number}: all {len(expected_tables)} tables are identical.", flush=True)
        if kill_count == total_kill_count:
            return


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kill_count", type=int, nargs="?", default=20)
    with tempfile.TemporaryDirectory() as scratch_directory:
        main(parser.parse_args().kill_count, Path(scratch_directory))
