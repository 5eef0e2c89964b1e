"""Publishes `results/`, and keeps a copy of the scores and the report."""

from pathlib import Path
from typing import Any

from foldstack.execution.runner import run_job
from foldstack.models.base import RuntimeOptions
from foldstack.report.dag import GraphNode
from foldstack.report.file_names import LEADERBOARD_FILE, METRICS_FILE, REPORT_FILE
from foldstack.report.loading import StoredRun
from foldstack.report.publishing import publish_results


def main(
    output_directory: Path,
    runtime: RuntimeOptions,
    *,
    key: str,
    results_directory: Path,
    run: StoredRun,
    settings: dict[str, Any],
    graph: dict[str, GraphNode],
) -> None:
    publish_results(results_directory, key, run, settings, graph)
    for name in (LEADERBOARD_FILE, METRICS_FILE, REPORT_FILE):
        (results_directory / name).copy_into(output_directory)


if __name__ == "__main__":
    run_job(globals()["snakemake"], main)
