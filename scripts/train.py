"""Fits one model without one fold, and predicts that fold."""

from pathlib import Path
from typing import Any

# Lazy, because a job whose fit a batch has trained never calls `main`.
lazy import numpy as np

from foldstack.cache.arrays import MODEL_DIRECTORY, SCORES_FILE, VALIDATION_MASK_FILE, read_values
from foldstack.execution.runner import run_job
lazy from foldstack.cache.tables import StoredLabels, StoredTable
lazy from foldstack.cache.teachers import StoredPseudoLabels
lazy from foldstack.models.base import RuntimeOptions, create_model
lazy from foldstack.models.prediction import predict_in_chunks
lazy from foldstack.models.training_rows import apply_class_weights, select_trainable
lazy from foldstack.tasks.task import Task


def main(
    output_directory: Path,
    runtime: RuntimeOptions,
    *,
    settings: dict[str, Any],
    task: Task,
    training_table: StoredTable,
    validation_table: StoredTable | None,
    labels: StoredLabels,
    fold: int | None,
    seed: int,
    pseudo_labels: StoredPseudoLabels | None = None,
) -> None:
    model, row_folds = create_model(settings, task, runtime), read_values(labels.folds)
    examples = labels.read_examples(training_table.read_rows())
    if pseudo_labels:
        stages = pseudo_labels.read_rows().build_stages(examples, row_folds, fold)
    else:
        stages = [select_trainable(examples)]
    model.fit(apply_class_weights(stages, task, model.settings.class_weights), seed)
    (output_directory / MODEL_DIRECTORY).mkdir()
    model.save(output_directory / MODEL_DIRECTORY)

    if validation_table:
        rows, is_validation_row = validation_table.read_rows(), row_folds == fold
        np.save(output_directory / SCORES_FILE, predict_in_chunks(model, rows[np.flatnonzero(is_validation_row)]))
        np.save(output_directory / VALIDATION_MASK_FILE, np.repeat(is_validation_row, rows.sizes))


if __name__ == "__main__":
    run_job(globals()["snakemake"], main)
