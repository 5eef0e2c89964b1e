"""Runs the real workflow on a small experiment in a directory of its own."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import yaml

ROOT = Path(__file__).parents[1]

DATA = {
    "train": "train.csv",
    "test": "test.csv",
    "join": {"file": "prompts.csv", "key": "prompt_id"},
    "id": "student_id",
    "text": "text",
    "passage": "prompt_text",
    "targets": ["content", "wording"],
    "group": "prompt_id",
}
NET = {"kind": "transformer", "backbone": "encoder", "overlap": "marks", "frozen_layers": 1, "epochs": 1}
TREES = {"kind": "lightgbm", "rounds": 20}


@dataclass
class CompletedRun:
    exit_status: int
    output: str

    @property
    def jobs(self):
        """The jobs that started, or would in a dry run, such as `train net, fold 0, seed 0`. Batches are excluded."""
        return [title for title in self._titles if "_batch " not in title]

    @property
    def batches(self):
        """They only decide which process trains a fit, and each fit still has its own job."""
        return [title for title in self._titles if "_batch " in title]

    @property
    def counts(self):
        """The number of jobs for each rule and first wildcard, such as `train net`."""
        return Counter(job.split(",")[0] for job in self.jobs)

    @property
    def _titles(self):
        return sorted(re.findall(r"^Job \d+: (.+)$", self.output, re.MULTILINE))


class Experiment:
    """Half of the example's rows, with `settings` merged over a regression config. `root` has the Snakefile."""

    def __init__(self, directory, root=ROOT, **settings):
        self.directory, self.root = Path(directory), Path(root)
        self.settings = {"task": "regression", "data": DATA, "folds": 3, "models": {"trees": TREES}} | settings
        if not (self.directory / "train.csv").exists():
            self.directory.mkdir(exist_ok=True)
            self.write_table("train.csv", pd.read_csv(ROOT / "example/summaries.csv", dtype=str).iloc[::2])
            (ROOT / "example/new_summaries.csv").copy(self.directory / "test.csv")
            (ROOT / "example/prompts.csv").copy(self.directory / "prompts.csv")

    @property
    def environment(self):
        return os.environ | {"PYTHONPATH": str(self.root), "HF_HUB_OFFLINE": "1"}

    def configure(self, **changes):
        (self.directory / "config.yaml").write_text(yaml.safe_dump(self.settings | changes, sort_keys=False))

    def build_command(self, *arguments, target="ensemble"):
        return [sys.executable, "-m", "snakemake", target, "-s", self.root / "Snakefile", "--cores", "2", *arguments]

    def run(self, *arguments, target="ensemble", fails=False, **changes):
        """`changes` are settings for this run only."""
        self.configure(**changes)
        process = subprocess.run(
            self.build_command(*arguments, target=target),
            cwd=self.directory,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
        assert bool(process.returncode) == fails, process.stdout
        return CompletedRun(process.returncode, process.stdout)

    def plan(self, *arguments, **changes):
        return self.run("--dry-run", *arguments, **changes)

    def read_table(self, name):
        """Return every cell as a string."""
        return pd.read_csv(self.directory / name, dtype=str, keep_default_na=False)

    def write_table(self, name, frame):
        frame.to_csv(self.directory / name, index=False)

    def read_scores(self, name):
        return pd.read_csv(self.directory / "results" / name, index_col=0)

    def read_metrics(self):
        return json.loads((self.directory / "results/metrics.json").read_text())

    def read_published_tables(self):
        """Return the bytes of each published table of folds, scores or predictions."""
        results_directory = self.directory / "results"
        paths = [path for path in results_directory.rglob("*.csv") if path.name != "history.csv"]
        return {path.relative_to(results_directory).as_posix(): path.read_bytes() for path in paths}


def copy_experiment(experiment, directory):
    return Experiment(shutil.copytree(experiment.directory, directory), **experiment.settings)
