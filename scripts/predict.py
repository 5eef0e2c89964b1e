"""Predicts a table with the mean of some fits."""

from pathlib import Path
from typing import Any

import numpy as np

from foldstack.cache.arrays import MODEL_DIRECTORY, SCORES_FILE
from foldstack.cache.tables import StoredTable
from foldstack.execution.runner import run_job
from foldstack.models.base import RuntimeOptions, create_model
from foldstack.models.prediction import iter_loaded_models, predict_mean
from foldstack.tasks.task import Task


def main(
    output_directory: Path,
    runtime: RuntimeOptions,
    *,
    settings: dict[str, Any],
    task: Task,
    fits: list[Path],
    table: StoredTable,
) -> None:
    models = iter_loaded_models(create_model(settings, task, runtime), ([fit / MODEL_DIRECTORY] for fit in fits))
    np.save(output_directory / SCORES_FILE, predict_mean(models, table.read_rows()))


if __name__ == "__main__":
    run_job(globals()["snakemake"], main)
