"""Writes the tables and `metrics.json` of the results directory.

The column names and JSON keys in this module are a public format.
"""

import json
import math
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from foldstack.data.writing import write_submission, write_table
from foldstack.report.file_names import FOLDS_FILE, METRICS_FILE, OOF_STEM, PREDICTIONS_FILE, SUBMISSION_FILE, TEST_STEM
from foldstack.report.results import LeaderboardEntry, RunResults, SplitData
from foldstack.scoring.decision_rule import DecisionRule
from foldstack.scoring.decisions import fit_decision_rule

FOLD_COLUMN = "fold"


def write_result_files(results: RunResults, output_directory: Path) -> None:
    train, test, ensemble = results.train, results.test, results.ensemble
    assert train.ground_truth is not None
    fold_columns = _get_id_column(train) | {FOLD_COLUMN: train.ground_truth.folds}
    write_table(output_directory / FOLDS_FILE, fold_columns)

    def write_scores(file_name: str, leading_columns: dict[str, Any], scores: np.ndarray) -> None:
        path = output_directory / file_name
        path.parent.mkdir(exist_ok=True)
        write_table(path, leading_columns | dict(zip(results.task.outputs, scores.T, strict=True)))

    entry_by_suffix = {f"/{name}.csv": entry for name, entry in results.models.items()}
    for suffix, entry in (entry_by_suffix | ({".csv": ensemble} if ensemble else {})).items():
        write_scores(OOF_STEM + suffix, fold_columns, entry.evaluator.scores)
        if test and entry.test_scores is not None:
            write_scores(TEST_STEM + suffix, _get_id_column(test), entry.test_scores)

    rule = None
    if ensemble:
        oof_scores = ensemble.evaluator.scores
        rule = fit_decision_rule(train.ground_truth, oof_scores, results.primary_metric, results.decision)
        if test and (scores := ensemble.test_scores) is not None:
            prediction_columns = _get_id_column(test) | rule.to_columns(results.task, scores)
            write_table(output_directory / PREDICTIONS_FILE, prediction_columns)
            if results.task.per_word:
                words = iter(test.ids["word"].to_pylist())
                words_by_row = [list(islice(words, word_count)) for word_count in test.rows.sizes]
                ids = test.ids.column(0).combine_chunks()
                write_submission(output_directory / SUBMISSION_FILE, ids, words_by_row, scores)
    metrics = _replace_nan(_serialize_metrics(results, rule))
    (output_directory / METRICS_FILE).write_text(json.dumps(metrics, indent=2, ensure_ascii=False) + "\n")


def _get_id_column(split: SplitData) -> dict[str, Any]:
    return {split.ids.column_names[0]: split.ids.column(0).combine_chunks()}


def _serialize_metrics(results: RunResults, ensemble_rule: DecisionRule | None) -> dict[str, Any]:
    metrics = {
        "metric": results.primary_metric.name,
        "greater_is_better": results.primary_metric.greater_is_better,
        "models": {name: _serialize_entry(entry) for name, entry in sorted(results.models.items())},
        "blenders": {name: _serialize_entry(entry) for name, entry in results.blenders.items()},
        "trials": [{"folds": folds, "cv": ranking} for folds, ranking in results.trial_rankings.items()],
        "failed": results.failed_models,
        "notes": results.notes,
    }
    if results.blend and results.ensemble and ensemble_rule:
        metrics["ensemble"] = _serialize_entry(results.ensemble) | {
            "method": results.blend.method,
            "alpha": results.blend.alpha,
            "weights": results.blend_weights,
            "cuts": dict(zip(results.task.targets, ensemble_rule.cut_points, strict=False)),
        }
    return metrics


def _serialize_entry(entry: LeaderboardEntry) -> dict[str, Any]:
    fields = {
        "cv": entry.primary_cv_metric,
        "test": entry.primary_test_metric,
        "cv_by_fold": entry.primary_metric_by_fold,
        "cv_by_metric": entry.cv_metrics,
        "test_by_metric": entry.test_metrics,
        "only_folds": entry.only_folds,
        "flattered": entry.leakage_reason,
        "core_seconds": entry.core_seconds,
    }
    return {key: value for key, value in fields.items() if value is not None}


def _replace_nan(value: Any) -> Any:
    """Replace NaN, which JSON cannot represent, with None at any depth of `value`."""
    if isinstance(value, dict):
        return {key: _replace_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_nan(item) for item in value]
    return None if isinstance(value, float) and math.isnan(value) else value
