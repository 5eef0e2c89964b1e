"""Splits each public dataset into a training file and a held-out file, and times commands on them."""

import json
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@dataclass(frozen=True)
class DatasetSplit:
    directory: Path
    """Contains train.csv and test.csv, whose texts are in the column `text`."""
    targets: tuple[str, ...]
    metric: str
    init_options: tuple[str, ...] = ()
    """Additional options of `foldstack init`."""

    def time_init(self, preset: str) -> float:
        """Run `foldstack init` with `preset`, and return its wall-clock seconds."""
        target_options = [f"--target={target}" for target in self.targets]
        arguments = ["train.csv", "--test=test.csv", "--text=text", *target_options, *self.init_options]
        return time_command(self.directory, "foldstack", "init", *arguments, f"--preset={preset}")


def split_commonlit(data_directory: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Hold out the second of the four prompts, in the order of their ids."""
    table = pd.read_csv(data_directory / "summaries_train.csv").merge(pd.read_csv(data_directory / "prompts_train.csv"))
    is_test = table.prompt_id == sorted(set(table.prompt_id))[1]
    return table[~is_test], table[is_test]


def split_quora(data_directory: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Hold out a stratified 20% of the rows."""
    table = pd.read_csv(data_directory / "train.csv").rename(columns={"question_text": "text"})
    test = table.groupby("target").sample(frac=0.2, random_state=0).sort_index()
    return table.drop(test.index), test


def split_banking77(data_directory: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Use the dataset's published split."""
    return pd.read_csv(data_directory / "train.csv"), pd.read_csv(data_directory / "test.csv")


_PASSAGE_OPTIONS = ("--passage=prompt_text", "--context=prompt_question", "--group=prompt_id")
DATASETS = frozendict(
    commonlit=(split_commonlit, ("content", "wording"), "mcrmse", _PASSAGE_OPTIONS),
    quora=(split_quora, ("target",), "f1", ()),
    banking77=(split_banking77, ("category",), "accuracy", ()),
)


def write_split(name: str, data_directory: Path, output_directory: Path, row_count: int | None = None) -> DatasetSplit:
    """Write the dataset `name` into the new `output_directory`. `row_count` samples the training rows."""
    split_dataset, targets, metric, init_options = DATASETS[name]
    train, test = split_dataset(data_directory / name)
    output_directory.mkdir(parents=True)
    if row_count:
        train = train.sample(row_count, random_state=0)
    train.to_csv(output_directory / "train.csv", index=False)
    test.to_csv(output_directory / "test.csv", index=False)
    return DatasetSplit(output_directory, targets, metric, init_options)


def time_command(
    directory: Path, *arguments: str | Path, python: str | Path = sys.executable, is_module: bool = True
) -> float:
    """Run a module or script in `directory`, append its output to benchmark.log, and return its wall-clock seconds."""
    command = [python, "-m", *arguments] if is_module else [python, *arguments]
    start_time = time.monotonic()
    with (directory / "benchmark.log").open("a") as log_file:
        if status := subprocess.run(command, cwd=directory, stdout=log_file, stderr=subprocess.STDOUT).returncode:
            sys.exit(f"{arguments[0]} exited with status {status}. See {log_file.name}.")
    return time.monotonic() - start_time


def read_metrics(directory: Path) -> dict:
    return json.loads((directory / "results/metrics.json").read_text())
