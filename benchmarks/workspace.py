"""Generated experiments on Quora-like rows, for the benchmarks of the workflow."""

import csv
import json
import random
import shutil
from argparse import ArgumentParser
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foldstack.atomic import write_atomically
lazy from tests import tiny

NET = {"kind": "transformer", "backbone": "../encoder", "batch_size": 32}


@dataclass(frozen=True)
class Workspace:
    root: Path
    source_path: Path

    def get_table_path(self, row_count: int) -> Path:
        return self.root / f"{row_count}.csv"

    def create_experiment(self, name: str, row_count: int, **settings: Any) -> Path:
        """Return a new directory with a config."""
        table_path, directory = self.get_table_path(row_count), self.root / f"{name}-{row_count}"
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        if not table_path.exists():
            call_in_subprocess(write_questions, self.source_path, table_path, row_count)
        if not (self.root / "encoder").exists():
            call_in_subprocess(write_encoder, self.root / "encoder")
        data = {"train": f"../{table_path.name}", "id": "qid", "text": "question_text", "targets": "target"}
        (directory / "config.yaml").write_text(json.dumps({"task": "binary", "data": data, "folds": 2} | settings))
        return directory


def add_workspace_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("directory", type=lambda path: Path(path).absolute(), help="keeps the generated tables")
    parser.add_argument("--source", type=Path, default=Path("data/quora/train.csv"), help="Quora's questions")


def write_questions(source_path: Path, output_path: Path, row_count: int) -> None:
    """Write distinct texts: the start of one question, the end of another of its class, and at times a new word."""
    with source_path.open(newline="", encoding="utf-8") as file:
        questions = [(row["question_text"].split(), row["target"]) for row in csv.DictReader(file)]
    questions_by_label = {label: [words for words, target in questions if target == label] for label in "01"}
    rng, labels_by_text = random.Random(0), {}
    while len(labels_by_text) < row_count:
        start, label = rng.choice(questions)
        end = rng.choice(questions_by_label[label])
        new_words = [rng.choice(start)[:4] + rng.choice(end)[-4:]] if rng.random() < 0.2 else []
        labels_by_text[" ".join(start[: len(start) // 2] + new_words + end[len(end) // 2 :])] = label
    with (
        write_atomically(output_path) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8") as file,
    ):
        rows = ((f"{index:020x}", *row) for index, row in enumerate(labels_by_text.items()))
        csv.writer(file).writerows([("qid", "question_text", "target"), *rows])


def write_encoder(directory: Path) -> None:
    tiny.save_encoder(directory, max_length=128)


def call_in_subprocess(function: Callable[..., None], *arguments: Any) -> None:
    """A child process inherits its parent's peak memory, so this process must stay small."""
    with ProcessPoolExecutor(1) as pool:
        pool.submit(function, *arguments).result()
