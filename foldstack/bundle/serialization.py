"""Converts between `manifest.json` and `BundleManifest`. No other module knows the manifest's stored keys.

The `_Stored*` classes are the schema of format 1, which users' bundles follow: never rename their keys or values.
`settings`, `data`, and a feature's `name` and `options` are stored as the config and the model kinds spell them.
To change the format, increment `FORMAT_VERSION`, write the new schema, and add a function to `_MIGRATIONS`.
"""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from pydantic import TypeAdapter, ValidationError

from foldstack.bundle.manifest import BundledModel, BundleManifest
from foldstack.config.base import Feature
from foldstack.ensemble.blend import Blend
from foldstack.errors import FoldstackError
from foldstack.scoring.decision_rule import DecisionKind, DecisionRule
from foldstack.tasks.task import Task

FORMAT_VERSION = 1
MANIFEST_FILENAME = "manifest.json"
PATH_PREFIX = "@bundle/"
"""The prefix of every path in a stored manifest, as in `@bundle/backbone/<key>`."""

type _Matrix = tuple[tuple[float, ...], ...]
type _StoredDecisionKind = Literal["scores", "likeliest", "cuts"]

_DECISION_KINDS: frozendict[_StoredDecisionKind, DecisionKind] = frozendict(
    {"scores": "scores", "likeliest": "argmax", "cuts": "cut_points"}
)
_STORED_DECISION_KINDS = frozendict({kind: stored_kind for stored_kind, kind in _DECISION_KINDS.items()})


class _StoredTask(TypedDict):
    name: Literal["regression", "binary", "multiclass", "multilabel", "words"]
    targets: tuple[str, ...]
    classes: tuple[tuple[str, ...], ...]


class _StoredFeature(TypedDict):
    name: str
    options: dict[str, Any]
    columns: tuple[str, ...]
    needs: dict[str, _StoredFeature]


class _StoredModel(TypedDict):
    settings: dict[str, Any]
    fits: tuple[str, ...]
    columns: tuple[str, ...]
    features: dict[str, _StoredFeature]
    inputs: tuple[str, ...]
    seeds: NotRequired[int]


class _StoredBlend(TypedDict):
    method: Literal["ridge", "mean", "rank", "greedy", "fixed"]
    weights: _Matrix
    alpha: tuple[float, ...] | None
    quantiles: tuple[_Matrix, ...] | None


class _StoredDecisionRule(TypedDict):
    kind: _StoredDecisionKind
    cuts: _Matrix
    steps: _Matrix


class _StoredContents(TypedDict):
    task: _StoredTask
    data: dict[str, Any]
    join_key: str | None
    feature_types: dict[str, str]
    models: dict[str, _StoredModel]
    members: tuple[str | None, ...]
    blend: _StoredBlend | None
    rule: _StoredDecisionRule
    metric: NotRequired[str | None]


def write_manifest(directory: Path, manifest: BundleManifest, file_checksums: dict[str, str]) -> None:
    """Write `manifest.json` in the current format. `file_checksums` is keyed by path relative to `directory`."""
    contents = TypeAdapter(_StoredContents).dump_python(_serialize_contents(manifest), mode="json")
    document = {"format": FORMAT_VERSION, "checksum": None, "contents": contents, "files": file_checksums}
    document["checksum"] = compute_manifest_checksum(document)
    (directory / MANIFEST_FILENAME).write_text(json.dumps(document, indent=1) + "\n")


def read_manifest(directory: Path) -> tuple[BundleManifest, dict[str, str]]:
    """Return the manifest, whose paths still start with `PATH_PREFIX`, and the checksum of each file."""
    try:
        document = json.loads((directory / MANIFEST_FILENAME).read_bytes())
    except ValueError as error:
        raise create_corruption_error(directory, f"{MANIFEST_FILENAME} is not valid JSON ({error})") from None
    try:
        if (version := document["format"]) > FORMAT_VERSION:
            raise FoldstackError(
                f"The bundle {directory} has format {version}, and this version of foldstack reads formats up to "
                f"{FORMAT_VERSION}. Upgrade foldstack."
            )
        if document["checksum"] != compute_manifest_checksum(document):
            raise create_corruption_error(directory, f"{MANIFEST_FILENAME} does not match its checksum")
        file_checksums = TypeAdapter(dict[str, str]).validate_python(document["files"])
        return _MIGRATIONS[version](document["contents"]), file_checksums
    except KeyError, TypeError, ValidationError:
        raise create_schema_error(directory) from None


def compute_file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_manifest_checksum(document: dict[str, Any]) -> str:
    """Hash the parsed `document`, so that converted line endings or indentation do not count as corruption."""
    return hashlib.sha256(json.dumps(document | {"checksum": None}, sort_keys=True).encode()).hexdigest()


def create_corruption_error(directory: Path, reason: str) -> FoldstackError:
    return FoldstackError(
        f"The bundle {directory} is corrupt: {reason}. Copy it again, or delete it and run `foldstack run bundle`."
    )


def create_schema_error(directory: Path) -> FoldstackError:
    return create_corruption_error(directory, f"{MANIFEST_FILENAME} does not conform to format {FORMAT_VERSION}")


def _serialize_contents(manifest: BundleManifest) -> _StoredContents:
    task, rule = manifest.task, manifest.decision_rule
    return {
        "task": {"name": task.name, "targets": task.targets, "classes": task.classes},
        "data": manifest.data_settings,
        "join_key": manifest.join_key,
        "feature_types": manifest.feature_types,
        "models": {name: _serialize_model(model) for name, model in manifest.models.items()},
        "members": manifest.members,
        "blend": _serialize_blend(manifest.blend) if manifest.blend else None,
        "rule": {"kind": _STORED_DECISION_KINDS[rule.kind], "cuts": rule.cut_points, "steps": rule.levels},
        "metric": manifest.metric_name,
    }


def _serialize_model(model: BundledModel) -> _StoredModel:
    return {
        "settings": model.settings,
        "fits": model.fit_directories,
        "columns": model.columns,
        "features": _serialize_features(model.features),
        "inputs": model.inputs,
        "seeds": model.seed_count,
    }


def _serialize_features(features: dict[str, Feature]) -> dict[str, _StoredFeature]:
    return {
        role: {
            "name": feature.name,
            "options": feature.options,
            "columns": feature.columns,
            "needs": _serialize_features(feature.needs),
        }
        for role, feature in features.items()
    }


def _serialize_blend(blend: Blend) -> _StoredBlend:
    return {"method": blend.method, "weights": blend.weights, "alpha": blend.alpha, "quantiles": blend.quantiles}


def _migrate_format_1(contents: object) -> BundleManifest:
    stored = TypeAdapter(_StoredContents).validate_python(contents)
    task, rule = stored["task"], stored["rule"]
    return BundleManifest(
        task=Task(name=task["name"], targets=task["targets"], classes=task["classes"]),
        data_settings=stored["data"],
        join_key=stored["join_key"],
        feature_types=stored["feature_types"],
        models={name: _deserialize_model(model) for name, model in stored["models"].items()},
        members=stored["members"],
        blend=_deserialize_blend(stored["blend"]) if stored["blend"] else None,
        decision_rule=DecisionRule(kind=_DECISION_KINDS[rule["kind"]], cut_points=rule["cuts"], levels=rule["steps"]),
        metric_name=stored.get("metric"),
    )


def _deserialize_model(stored: _StoredModel) -> BundledModel:
    return BundledModel(
        settings=stored["settings"],
        fit_directories=stored["fits"],
        columns=stored["columns"],
        features=_deserialize_features(stored["features"]),
        inputs=stored["inputs"],
        seed_count=stored.get("seeds", 1),
    )


def _deserialize_features(stored_features: dict[str, _StoredFeature]) -> dict[str, Feature]:
    return {
        role: Feature(
            name=stored["name"],
            options=stored["options"],
            columns=stored["columns"],
            needs=_deserialize_features(stored["needs"]),
        )
        for role, stored in stored_features.items()
    }


def _deserialize_blend(stored: _StoredBlend) -> Blend:
    return Blend(
        method=stored["method"], weights=stored["weights"], alpha=stored["alpha"], quantiles=stored["quantiles"]
    )


_MIGRATIONS: frozendict[int, Callable[[object], BundleManifest]] = frozendict({1: _migrate_format_1})
"""For each format version, the function that converts its stored `contents` to the current dataclasses."""
