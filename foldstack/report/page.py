"""Renders `report.html`: one self-contained page without scripts or network requests."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from foldstack.report import breakdowns, diagnostics, error_examples
from foldstack.report.bootstrap import compare_with_best_model
from foldstack.report.charts import COLORS, render_chart
from foldstack.report.dag import GraphNode, render_svg
from foldstack.report.distribution_shift import measure_distribution_shift
from foldstack.report.results import LeaderboardEntry, RunResults


def render_report(results: RunResults, workflow_graph: Mapping[str, GraphNode]) -> str:
    """Return the HTML of the report. `results.models` must not be empty."""
    trial_model_names = dict.fromkeys(*ranking for ranking in results.trial_rankings.values())
    models = results.ranked_models or [results.models[name] for name in trial_model_names]
    best_model = results.best_single_model
    main_entry = results.ensemble or best_model or models[0]
    compared_entries = [main_entry, best_model] if best_model and best_model is not main_entry else [main_entry]
    models_by_name = [results.models[name] for name in sorted(results.models)]
    template = _create_environment().get_template("report.html")
    return template.render(
        results=results,
        main_entry=main_entry,
        compared_entries=compared_entries,
        comparison=compare_with_best_model(results),
        breakdowns=breakdowns.compute_breakdowns(results, compared_entries),
        error_names=breakdowns.get_error_names(results.task),
        correlations=diagnostics.compute_error_correlations(models),
        learning_curve_charts=diagnostics.build_learning_curve_charts(models_by_name),
        shift=results.test and measure_distribution_shift(results.train, results.test),
        workflow_svg=Markup(render_svg(workflow_graph)),
        **_build_task_context(results, main_entry),
    )


def _create_environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "format_number": _format_number,
        "format_duration": _format_duration,
        "format_count": _format_count,
        "to_fraction": _to_fraction,
        "render_chart": lambda chart: Markup(render_chart(chart)),
    }
    environment.globals |= {
        "COLORS": COLORS,
        "MAX_SUBSETS": breakdowns.MAX_SUBSETS,
        "MAX_CORRELATED_MODELS": diagnostics.MAX_CORRELATED_MODELS,
        "MAX_PLOTTED_TARGETS": diagnostics.MAX_PLOTTED_TARGETS,
        "MAX_SCATTER_POINTS": diagnostics.MAX_SCATTER_POINTS,
    }
    return environment


def _build_task_context(results: RunResults, entry: LeaderboardEntry) -> dict[str, Any]:
    """Return the template variables that are defined only for some tasks."""
    task = results.task
    if task.per_word:
        typical_examples, worst_examples = error_examples.select_word_examples(results, entry)
        return {"typical_word_examples": typical_examples, "worst_word_examples": worst_examples}
    context = {"worst_text_examples": error_examples.select_worst_text_examples(results, entry)}
    if task.is_regression:
        return context | {"residual_charts": diagnostics.build_residual_charts(results, entry)}
    if task.has_exclusive_classes:
        return context | {"confusions": diagnostics.count_confusions(results, entry)}
    return context | {"threshold_charts": diagnostics.build_threshold_charts(results, entry)}


def _format_number(value: float, decimal_count: int = 4, sign: str = "") -> str:
    return f"{value:{sign}z,.{decimal_count}f}".replace("-", "−") if math.isfinite(value) else "–"


def _format_duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    unit_seconds, unit = (3600, "h") if seconds >= 3600 else (60, "min") if seconds >= 60 else (1, "s")
    return f"{seconds / unit_seconds:,.1f} {unit}"


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _to_fraction(value: float, lower_bound: float = 0, upper_bound: float = 1) -> float:
    """Map `value` from its bounds to [0, 1], with clipping, for a bar length or an opacity. Undefined maps to 0."""
    fraction = (value - lower_bound) / (upper_bound - lower_bound) if upper_bound > lower_bound else math.nan
    return round(min(max(fraction, 0), 1), 3) if math.isfinite(fraction) else 0
