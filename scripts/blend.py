"""Fits the ensemble's weights, and computes every blender's cross-fitted scores."""

from pathlib import Path
from typing import Literal

from foldstack.cache.arrays import read_scores
from foldstack.cache.blends import write_blend
from foldstack.cache.ground_truth import read_ground_truth
from foldstack.config.experiment import DecisionSettings, EnsembleSettings
from foldstack.ensemble.blending import fit_blenders
from foldstack.execution.runner import run_job
from foldstack.models.base import RuntimeOptions
from foldstack.scoring.metrics import get_metric
from foldstack.tasks.task import Task


def main(
    output_directory: Path,
    runtime: RuntimeOptions,
    *,
    task: Task,
    ground_truth: Path,
    members: list[Path],
    settings: EnsembleSettings,
    fixed_weights: list[float] | None,
    metric: str,
    decision: Literal["scores", "labels"] | DecisionSettings,
) -> None:
    labels, member_scores = read_ground_truth(task, ground_truth), list(map(read_scores, members))
    result = fit_blenders(labels, member_scores, settings, fixed_weights, get_metric(metric), decision)
    write_blend(output_directory, result.blend, result.oof_scores)


if __name__ == "__main__":
    run_job(globals()["snakemake"], main)
