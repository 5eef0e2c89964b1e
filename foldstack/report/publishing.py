"""Writes the tables, leaderboard, report and history of a run to `results/`."""

from pathlib import Path
from typing import Any

from foldstack.report.dag import GraphNode
from foldstack.report.directory import read_results_manifest, replace_results
from foldstack.report.file_names import HISTORY_FILE, LEADERBOARD_FILE, REPORT_FILE
from foldstack.report.files import write_result_files
from foldstack.report.history import write_history
from foldstack.report.leaderboard import format_leaderboard
from foldstack.report.loading import StoredRun
from foldstack.report.page import render_report


def publish_results(
    results_directory: Path, key: str, run: StoredRun, settings: dict[str, Any], graph: dict[str, GraphNode]
) -> None:
    """Publish `run`. If models failed, print the others' leaderboard, and publish only if the ensemble finished."""
    results = run.load_results()
    leaderboard = format_leaderboard(results)
    is_blend_missing = bool(run.blend and not results.blend)
    if results.failed_models or is_blend_missing:
        print(leaderboard, flush=True)
        if not results.models or is_blend_missing:
            print(f"The ensemble did not finish, so {results_directory}/ is unchanged.", flush=True)
            return
    with replace_results(results_directory, None if results.failed_models else key, settings) as staging_directory:
        write_result_files(results, staging_directory)
        (staging_directory / LEADERBOARD_FILE).write_text(leaderboard)
        (staging_directory / REPORT_FILE).write_text(render_report(results, graph))
        previous_settings = read_results_manifest(results_directory).settings
        history_paths = results_directory / HISTORY_FILE, staging_directory / HISTORY_FILE
        write_history(results, previous_settings, settings, *history_paths)
