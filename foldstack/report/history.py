"""`history.csv`: one row per model and run, with the settings that changed since the previous run."""

import csv
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

lazy from foldstack.report.results import RunResults

HISTORY_COLUMNS = ("time", "changed", "model", "only_folds", "metric", "cv", "test", "core_seconds", "seconds")
"""Rows are appended to files that earlier versions wrote, so the names and their order are fixed."""
_DIGEST_SECTIONS = ("data", "code")
"""The top-level keys of the settings whose values are digests. A change lists their key path without the values."""

type KeyPath = tuple[str, ...]


def iter_differences(before: Any, after: Any, key_path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any, Any]]:
    """Yield each key path at which two nested dictionaries differ, with both values. A missing value is None."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key in sorted(before | after):
            yield from iter_differences(before.get(key), after.get(key), (*key_path, key))
    elif before != after:
        yield key_path, before, after


def write_history(
    results: RunResults,
    previous_settings: dict[str, Any],
    settings: dict[str, Any],
    previous_path: Path,
    output_path: Path,
) -> None:
    """Write the rows of `previous_path`, if it exists, and then the rows of this run to `output_path`."""
    changes = "; ".join(_format_change(*difference) for difference in iter_differences(previous_settings, settings))
    timestamp = datetime.now(UTC).isoformat(timespec="seconds")
    entries = ({"ensemble": results.ensemble} if results.ensemble else {}) | results.models
    if previous_path.exists():
        previous_path.copy(output_path)
    with output_path.open("a", newline="") as file:
        writer = csv.DictWriter(file, HISTORY_COLUMNS, lineterminator="\n")
        if not file.tell():
            writer.writeheader()
        writer.writerows(
            {
                "time": timestamp,
                "changed": (changes or "nothing") if previous_settings else "first run",
                "model": name,
                "only_folds": " ".join(map(str, entry.only_folds or ())),
                "metric": results.primary_metric.name,
                "cv": entry.primary_cv_metric,
                "test": entry.primary_test_metric,
                "core_seconds": entry.core_seconds and round(entry.core_seconds, 2),
                "seconds": entry.wall_seconds and round(entry.wall_seconds, 2),
            }
            for name, entry in entries.items()
        )


def _format_change(key_path: KeyPath, before: Any, after: Any) -> str:
    name = ".".join(key_path)
    if key_path[0] in _DIGEST_SECTIONS:
        return name
    if isinstance(before, dict) or isinstance(after, dict):
        return f"{name} {'added' if before is None else 'removed'}"
    return f"{name}: {before} → {after}"
