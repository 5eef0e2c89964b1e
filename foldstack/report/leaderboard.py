"""Formats the leaderboard as plain text."""

import io
import math

from rich import box
from rich.console import Console
from rich.table import Table

from foldstack.report.results import LeaderboardEntry, RunResults


def format_leaderboard(results: RunResults) -> str:
    buffer = io.StringIO()
    console = Console(file=buffer, width=200, markup=False, emoji=False, highlight=False, color_system=None)
    if results.ranked_models:
        console.print(_build_main_table(results))
    for folds, ranking in results.trial_rankings.items():
        table = _create_table(f"On fold {', '.join(map(str, folds))} only", results.primary_metric.name)
        for name, metric_value in ranking.items():
            table.add_row(name, _format_metric(metric_value))
        console.print(table)
    footnotes = [
        f"* {entry.name}: biased by label leakage, because {entry.leakage_reason}."
        for entry in results.models.values()
        if entry.leakage_reason
    ]
    if results.failed_models:
        footnotes.append(f"Did not finish: {', '.join(results.failed_models)}. See logs/.")
    elif results.blend is None:
        footnotes.append(
            "There is no ensemble: every model is a trial, part of a sweep, or biased by label leakage. "
            "Set ensemble.members to blend such models."
        )
    return "\n".join([*map(str.rstrip, buffer.getvalue().splitlines()), *footnotes, *results.notes]).rstrip() + "\n"


def _build_main_table(results: RunResults) -> Table:
    primary_name, *secondary_names = results.ranked_models[0].cv_metrics
    has_test_metrics = any(entry.test_metrics for entry in results.ranked_models)
    table = _create_table(
        "Leaderboard", f"CV {primary_name}", *secondary_names, *["test"] * has_test_metrics, "weight", "core-min"
    )
    target_weights = results.blend_weights.values()

    def add_entry(label: str, entry: LeaderboardEntry) -> None:
        is_member = not entry.is_blender and entry.name in results.members
        table.add_row(
            label + " *" * bool(entry.leakage_reason),
            *map(_format_metric, entry.cv_metrics.values()),
            *[_format_metric(entry.test_metrics[primary_name]) if entry.test_metrics else ""] * has_test_metrics,
            f"{sum(weights[entry.name] for weights in target_weights) / len(target_weights):.2f}" if is_member else "",
            "" if entry.core_seconds is None else f"{entry.core_seconds / 60:.1f}",
        )

    for entry in sorted(results.blenders.values(), key=lambda entry: entry is not results.ensemble):
        add_entry(f"ensemble ({entry.name})" if entry is results.ensemble else f"  {entry.name}", entry)
    table.add_section()
    best_model = results.best_single_model
    for entry in results.ranked_models:
        add_entry(entry.name + " (best single)" * (entry is best_model), entry)
    return table


def _create_table(title: str, *headers: str) -> Table:
    table = Table(title, box=box.HORIZONTALS)
    for header in headers:
        table.add_column(header, justify="right")
    return table


def _format_metric(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.4f}"
