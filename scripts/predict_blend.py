"""Blends the members' scores for a table."""

from pathlib import Path

import numpy as np

from foldstack.cache.arrays import SCORES_FILE, read_scores
from foldstack.cache.blends import read_blend
from foldstack.execution.runner import run_job
from foldstack.models.base import RuntimeOptions
from foldstack.tasks.task import Task


def main(output_directory: Path, runtime: RuntimeOptions, *, task: Task, blend: Path, members: list[Path]) -> None:
    np.save(output_directory / SCORES_FILE, read_blend(blend).apply(task, list(map(read_scores, members))))


if __name__ == "__main__":
    run_job(globals()["snakemake"], main)
