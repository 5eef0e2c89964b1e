"""Checks foldstack's GPU training against fp32, and times it beside Hugging Face's Trainer.

    python -m benchmarks.gpu

The encoders are base-size, with random weights, so nothing is downloaded. Each loop runs in its own process. Processes
compile concurrently, and are then timed one at a time. The default selection requires about 60 GB of GPU memory and
16 cores: with less, pass one architecture. Requires only torch, transformers, accelerate and numpy, on Python 3.12 or
later. The exit status is 1 if a check fails or a measurement is missing.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from benchmarks.gpu.workloads import CONFIGS, LENGTH_QUANTILES, RESULT_PREFIX

ROOT = Path(__file__).resolve().parents[2]
MAX_ERROR_RATIO = 1.5
STEP_LOOPS = {
    "Trainer": ("trainer_loop", "eager"),
    "Trainer, compiled": ("trainer_loop", "compiled"),
    "Trainer, reduce-overhead": ("trainer_loop", "graphs"),
    "foldstack": ("foldstack_loop", "graphs"),
    "foldstack, compiled": ("foldstack_loop", "compiled"),
}
EXPERIMENT_LOOPS = {
    "Trainer": ("trainer_loop", "eager"),
    "Trainer, compiled": ("trainer_loop", "compiled"),
    "foldstack": ("foldstack_loop", "default"),
}
ROW_COUNTS = {"short": 640, "medium": 7165, "long": 640}


class Worker:
    """A subprocess that reports JSON results. It is killed at `deadline`, a value of `time.monotonic`."""

    def __init__(self, module: str, arguments: Sequence[object], directory: Path, deadline: float) -> None:
        self.name = " ".join([module, *map(str, arguments)]).replace(f"{directory}/", "")
        self.results: list[dict[str, Any]] = []
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        environment = {"OMP_NUM_THREADS": "2", "TORCHINDUCTOR_COMPILE_THREADS": "1", "HF_HUB_OFFLINE": "1"}
        environment |= {"TORCHINDUCTOR_CACHE_DIR": str(directory / "cache"), "TMPDIR": str(directory)}
        self._start_time = time.monotonic()
        self._process = subprocess.Popen(
            [sys.executable, "-m", f"benchmarks.gpu.{module}", *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            cwd=ROOT,
            env=os.environ | environment,
        )
        self._timer = threading.Timer(deadline - self._start_time, self._process.kill)
        self._timer.daemon = True
        self._timer.start()

    def wait_until_ready(self) -> None:
        """Collect results until the process waits for the GPU, or exits."""
        assert self._process.stdout is not None
        for line in self._process.stdout:
            if line.startswith(RESULT_PREFIX):
                result = json.loads(line.removeprefix(RESULT_PREFIX))
                if "is_ready" in result:
                    return
                self.results.append(result)

    def run_to_completion(self) -> float | None:
        """Grant the GPU, and return the seconds from start to exit, or None after a failure."""
        assert self._process.stdin is not None
        with suppress(BrokenPipeError), self._process.stdin:
            self._process.stdin.write("\n")
        self.wait_until_ready()
        status, seconds = self._process.wait(), time.monotonic() - self._start_time
        self._timer.cancel()
        with self._log:
            self._log.seek(0)
            reason = "killed at its time limit" if status == -signal.SIGKILL else self._log.read()[-1500:]
        print(f"[{seconds:.0f} s] {self.name}: {reason if status else self.results}", file=sys.stderr)
        return None if status else seconds


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n{title}\n")
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(cells)} |", flush=True)


def format_timings(timings: dict[str, float | None]) -> list[str]:
    """Return a cell for each loop, then the ratio of Trainer's best time to foldstack's."""
    trainer_time, foldstack_time = (
        min((value for name, value in timings.items() if name.startswith(prefix) and value), default=None)
        for prefix in ("Trainer", "foldstack")
    )
    ratio = trainer_time / foldstack_time if trainer_time and foldstack_time else None
    return ["failed" if value is None else f"{value:.1f}" for value in (*timings.values(), ratio)]


def report_errors(workers: dict[str, Worker]) -> bool:
    """Return whether every error is at most `MAX_ERROR_RATIO` times that of transformers."""
    rows, is_accurate = [], True
    for architecture, worker in workers.items():
        is_accurate &= worker.run_to_completion() is not None
        for result in worker.results:
            ratios = [
                result[name] / worker.results[0][name] for name in ("states", "gradient") if worker.results[0][name]
            ]
            is_accurate &= all(ratio <= MAX_ERROR_RATIO for ratio in ratios)
        rows.append([architecture, *(f"{result['states']:.2%}, {result['gradient']:.2%}" for result in worker.results)])
    header = ["Encoder", "transformers", "foldstack, eager", "foldstack", "foldstack, compiled"]
    print_table("Relative errors against fp32: states, gradient", header, rows)
    return is_accurate


def report_steps(workers: dict[str, dict[str, Worker]]) -> bool:
    """Return whether every measurement completed."""
    all_workers, rows = [worker for group in workers.values() for worker in group.values()], []
    for worker in all_workers:
        worker.wait_until_ready()
    durations = [worker.run_to_completion() for worker in all_workers]
    for length_name in LENGTH_QUANTILES:
        for architecture, group in workers.items():
            timings = {
                loop: next(
                    (1000 * result["seconds"] for result in worker.results if result["length"] == length_name), None
                )
                for loop, worker in group.items()
            }
            rows.append([length_name, architecture, *format_timings(timings)])
    print_table("Milliseconds per step", ["Texts", "Encoder", *STEP_LOOPS, "Best to best"], rows)
    return None not in durations


def report_experiments(options: argparse.Namespace, directory: Path, deadline: float) -> bool:
    """Return whether every measurement completed."""
    architecture, rows, is_complete = options.architectures[0], [], True
    for length_name in options.lengths:
        row_count, bounds = options.rows or ROW_COUNTS[length_name], {}
        timings: dict[str, float | None] = {}
        for loop, (module, mode) in EXPERIMENT_LOOPS.items():
            # To save time, the compiled Trainer is stopped once it is slower than the uncompiled one.
            limit = timings["Trainer"] if loop == "Trainer, compiled" else None
            stop_time = min(deadline, time.monotonic() + limit) if limit else deadline
            arguments = "experiment", directory / architecture, mode, length_name, row_count, options.epochs
            timings[loop] = Worker(module, arguments, directory, stop_time).run_to_completion()
            if timings[loop] is None and stop_time <= time.monotonic() < deadline:
                bounds[loop] = f"over {limit:.1f}"
        is_complete &= all(timings[loop] or loop in bounds for loop in timings)
        *cells, ratio = format_timings(timings)
        cells = [bounds.get(loop, cell) for loop, cell in zip(timings, cells, strict=True)]
        rows.append([length_name, f"{row_count:,}", *cells, ratio])
    title = f"Seconds for four folds of {architecture}, {options.epochs:g} epoch(s) each, from process start to exit"
    print_table(title, ["Texts", "Rows", *EXPERIMENT_LOOPS, "Best to best"], rows)
    return is_complete


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_option = parser.add_argument
    add_option("--only", choices=["steps", "experiments"], help="steps includes the checks")
    add_option("--architectures", nargs="+", choices=CONFIGS, default=[*CONFIGS], help="experiments use the first")
    add_option("--lengths", nargs="+", choices=LENGTH_QUANTILES, default=[*LENGTH_QUANTILES], help="of experiments")
    add_option("--rows", type=int, help=f"of each experiment; by default {ROW_COUNTS}")
    add_option("--epochs", type=float, default=1)
    add_option("--steps", type=int, default=24, help="timed batches for each loop and text length")
    add_option("--timeout", type=float, default=470, help="seconds after which unfinished measurements fail")
    add_option("--tiny", action="store_true", help="tiny encoders, to test this script")
    return parser.parse_args()


def main() -> int:
    options, start_time, outcomes = parse_arguments(), time.monotonic(), []
    deadline = start_time + options.timeout
    with tempfile.TemporaryDirectory() as directory_name:
        directory, names = Path(directory_name), options.architectures
        size = "tiny" if options.tiny else "base"
        writers = [Worker("workloads", [name, directory / name, size], directory, deadline) for name in names]
        if None in [writer.run_to_completion() for writer in writers]:
            return 1
        print(writers[0].results[0]["environment"])
        if options.only != "experiments":
            checks = {name: Worker("accuracy", [directory / name], directory, deadline) for name in names}
            step_workers = {
                name: {
                    loop: Worker(module, ["steps", directory / name, mode, options.steps], directory, deadline)
                    for loop, (module, mode) in STEP_LOOPS.items()
                }
                for name in names
            }
            outcomes += [report_errors(checks), report_steps(step_workers)]
        if options.only != "steps":
            outcomes.append(report_experiments(options, directory, deadline))
    print(f"\n{'Passed' if all(outcomes) else 'FAILED'} in {time.monotonic() - start_time:.0f} s")
    return int(not all(outcomes))


if __name__ == "__main__":
    sys.exit(main())
