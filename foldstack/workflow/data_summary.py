"""What planning knows about the data. New data is scanned once, in a subprocess, so that planning imports no numpy."""

import json
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from foldstack.cache.code_digest import compute_package_digests
from foldstack.cache.digests import compute_digest
from foldstack.cache.references import replace_references
from foldstack.cache.store import Store
from foldstack.config.base import is_plugin_reference
from foldstack.config.estimates import TableSize
from foldstack.config.experiment import ExperimentSettings
from foldstack.errors import FoldstackError

SUMMARY_FILE = "summary.json"
_SCAN_MODULE = "foldstack.workflow.scan"


@dataclass(frozen=True)
class TableSummary:
    """Each string is a reference to an entry whose key is the digest of its contents."""

    size: TableSize
    columns: dict[str, str]
    ids: str
    slices: str
    """The group and slice columns."""
    ground_truth: str | None
    """All labels, for scoring."""


@dataclass(frozen=True)
class DataSummary:
    task: dict[str, Any]
    tables: dict[str, TableSummary]
    """`train`, `test`, and each unlabelled file by its path."""
    folds: str
    labels: dict[int, str]
    """Each fold's labels, for training."""
    weights: str | None
    feature_types: dict[str, str]
    external: dict[str, str]
    """The scores of `external` models, by `<table>:<path>`."""
    warnings: list[str]


def list_unlabeled_files(experiment: ExperimentSettings) -> list[str]:
    sources = {model.pseudo.rows for model in experiment.models.values() if model.pseudo}
    return sorted(sources - {"test", *experiment.translations})


def create_scan_request(experiment: ExperimentSettings, metrics: list[str], store: Store) -> dict[str, Any]:
    """Return a `scan.ScanRequest` as JSON data. `metrics` have references in place of plugin paths."""
    data, models = experiment.data, experiment.models.values()
    prediction_files = {*model.prediction_files.items() for model in models}
    external = sorted((table, path) for table, path in prediction_files if table == "train" or data.test)
    paths = [*data.train, *(data.test or ()), *(data.join.file if data.join else ())]
    paths += [*list_unlabeled_files(experiment), *(path for _, path in external)]
    paths += [experiment.folds] if isinstance(experiment.folds, str) else []
    return {
        "task": experiment.task,
        "data": data.model_dump(mode="json"),
        "folds": experiment.folds,
        "metrics": metrics,
        "decision": experiment.dump_decision(),
        "unlabeled_files": list_unlabeled_files(experiment),
        "prediction_files": external,
        "weighted_labels": sorted({*model.class_weights for model in models if isinstance(model.class_weights, dict)}),
        "file_digests": {path: store.get_content_digest(path) for path in paths},
    }


def compute_scan_key(request: dict[str, Any]) -> str:
    return compute_digest([request, compute_package_digests([_SCAN_MODULE])])


def load_data_summary(
    request: dict[str, Any], store: Store, plugin_paths: Mapping[str, str], staging_directory: Path
) -> DataSummary:
    """Return the cached summary for `request`, or scan the data, leaving new entries in `staging_directory`."""
    directory = store.root / "scan" / compute_scan_key(request)
    if not (directory / SUMMARY_FILE).exists():
        message = {
            "request": replace_references(request, lambda _, key: str(Path(plugin_paths[key]).absolute())),
            "store": str(store.root),
            "summary_directory": str(directory),
            "staging_directory": str(staging_directory),
        }
        command = [sys.executable, "-P", "-m", _SCAN_MODULE]
        scan = subprocess.run(command, input=json.dumps(message), text=True, stdout=subprocess.PIPE)
        if scan.returncode:
            subject = "the data or your metric" if any(map(is_plugin_reference, request["metrics"])) else "the data"
            raise FoldstackError(scan.stdout.strip() or f"Validating {subject} failed: see the output above.")
    return TypeAdapter(DataSummary).validate_json((directory / SUMMARY_FILE).read_bytes())
