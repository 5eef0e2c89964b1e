"""Merges a model's out-of-fold scores, and collects its learning curves."""

import json
from pathlib import Path

import numpy as np

from foldstack.cache.arrays import CURVES_FILE, MODEL_DIRECTORY, SCORES_FILE, VALIDATION_MASK_FILE, read_scores
from foldstack.ensemble.merge import merge_fold_scores
from foldstack.execution.runner import run_job
from foldstack.models.base import LOSS_CURVE_FILE, RuntimeOptions


def main(output_directory: Path, runtime: RuntimeOptions, *, fits: list[Path]) -> None:
    fold_scores = ((np.load(fit / VALIDATION_MASK_FILE), read_scores(fit)) for fit in fits)
    np.save(output_directory / SCORES_FILE, merge_fold_scores(fold_scores))
    curve_paths = filter(Path.exists, (fit / MODEL_DIRECTORY / LOSS_CURVE_FILE for fit in fits))
    (output_directory / CURVES_FILE).write_text(json.dumps([json.loads(path.read_text()) for path in curve_paths]))


if __name__ == "__main__":
    run_job(globals()["snakemake"], main)
