"""Explains which jobs would run, by what changed since the most similar stored job."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foldstack.cache.metadata import JobMetadata, read_metadata
from foldstack.cache.references import DATA_KINDS, FILE_KIND, PLUGIN_REFERENCE, find_references
from foldstack.config.experiment import DataSettings
from foldstack.report.history import iter_differences
from foldstack.workflow.graph import get_script
from foldstack.workflow.jobs import NUMBERED_WILDCARDS, Job, Plan
from foldstack.workflow.staleness import find_stale_keys, include_dependents, list_pending_jobs, read_stored_metadata

_NEW, _UPSTREAM = "new", "its inputs change"
_ASSET_SETTINGS = ("backbone", "vectors", "tagger")
_DATA_DESCRIPTIONS = frozendict(
    folds="the folds",
    labels="the labels",
    ground_truth="the labels or folds",
    weights="the row weights",
    ids="the ids",
    slices="the groups or slices",
    external="external predictions",
)


@dataclass(frozen=True)
class JobGroup:
    """Jobs that differ only in fold, seed or shard, and that run for the same reasons."""

    title: str
    jobs: tuple[Job, ...]
    reasons: tuple[str, ...]

    def format_folds_and_seeds(self) -> str:
        """Return such as `folds 0, 1, 2; seed 1`."""
        values = {
            name: dict.fromkeys(job.wildcards[name] for job in self.jobs if name in job.wildcards)
            for name in ("fold", "seed")
        }
        return "; ".join(
            f"{name}{'s' * (len(values[name]) > 1)} {', '.join(values[name])}" for name in values if values[name]
        )


def explain_pending_jobs(plan: Plan, target: str, data: DataSettings) -> list[JobGroup]:
    stale_keys = find_stale_keys(plan, read_stored_metadata(plan))
    jobs = list_pending_jobs(plan, [plan.get_job(target)], include_dependents(plan, stale_keys))
    history = _read_job_history(plan)
    groups: dict[tuple[str, tuple[str, ...]], list[Job]] = defaultdict(list)
    for job in jobs:
        if directory := job.params.get("results_directory") or job.params.get("bundles_directory"):
            reasons: tuple[str, ...] = (f"{directory}/ is missing or out of date",)
        elif job.rule == "ingest":
            reasons = ("the data has columns that are not in the store",)
        elif job.key in stale_keys:
            reasons = ("its output is incomplete, or a forced run did not finish",)
        else:
            # The version with the fewest differences explains it best. Ties go to the latest.
            versions = history[_get_identity(job.rule, job.wildcards)]
            candidates = [_list_changes(plan, job, metadata, data) for metadata in versions]
            reasons = min(candidates, key=lambda changes: len({*changes} - {_UPSTREAM}), default=(_NEW,))
        labels = ", ".join(value for name, value in job.wildcards.items() if name not in NUMBERED_WILDCARDS)
        groups[f"{job.rule} {labels}".strip(), reasons].append(job)
    return [JobGroup(title, tuple(group_jobs), reasons) for (title, reasons), group_jobs in groups.items()]


def _get_identity(rule: str, wildcards: Mapping[str, str]) -> tuple[str, ...]:
    """Identify a job by its script, because its rule changes when a model becomes a student or a stacker."""
    return get_script(rule), *wildcards.values()


def _read_job_history(plan: Plan) -> dict[tuple[str, ...], list[JobMetadata]]:
    """Return the stored versions of each job, latest first."""
    history = defaultdict(list)
    stored_metadata = filter(None, map(read_metadata, plan.store.iter_entries()))
    for metadata in sorted(stored_metadata, key=lambda metadata: metadata.finish_time, reverse=True):
        history[_get_identity(metadata.rule, metadata.wildcards)].append(metadata)
    return history


def _list_changes(plan: Plan, job: Job, previous: JobMetadata, data: DataSettings) -> tuple[str, ...]:
    differences = iter_differences(previous.params, json.loads(json.dumps(job.params)))
    changes = [*_describe_difference(plan, data, *difference) for difference in differences]
    # Another kind or feature imports other files, which is no change to those files.
    changes += [
        f"{path} changed"
        for path, digest in job.code_digests.items()
        if previous.code_digests.get(path, digest) != digest
    ]
    return tuple(dict.fromkeys(change for change in changes if change != _UPSTREAM)) or (_UPSTREAM,)


def _describe_difference(plan: Plan, data: DataSettings, path: tuple[str, ...], old: Any, new: Any) -> Iterator[str]:
    name = ".".join(path[1:] if path[0] in ("settings", "options") else path)
    kinds = {kind for kind, _ in find_references([old, new])} - {"code"}
    new_references = set(find_references(new)) - set(find_references(old))
    if file_keys := [key for kind, key in new_references if kind == FILE_KIND]:
        yield from sorted(f"{plan.paths[key]} changed" for key in file_keys)
    elif (plugin_files := _list_plugin_files(new)) and plugin_files == _list_plugin_files(old):
        yield from (f"{Path(file).name} changed" for file in plugin_files)
    elif not kinds and path[0] == "task":
        yield "the task or its classes changed"
    elif not kinds:
        yield f"{name}: {_format_value(old)} → {_format_value(new)}"
    elif path == ("pseudo_labels",):
        yield f"pseudo {'added' if old is None else 'removed'}"
    elif kinds == {"columns"}:
        columns = {"text": data.text, "passage": data.passage, "context": '", "'.join(data.context)}
        yield f'column "{columns.get(path[-1]) or path[-1].removeprefix("features.")}" changed'
    elif kinds <= set(DATA_KINDS):
        yield from (f"{_DATA_DESCRIPTIONS[kind]} changed" for kind in sorted(kinds - {"columns"}))
    else:
        yield f"{path[-1]} changed" if path[-1] in _ASSET_SETTINGS else _UPSTREAM


def _format_value(value: Any) -> str:
    return "none" if value is None else re.sub(r'"|@store/code/\w+/', "", json.dumps(value, ensure_ascii=False))


def _list_plugin_files(value: Any) -> list[str]:
    return [file for _, file in PLUGIN_REFERENCE.findall(json.dumps(value))]
