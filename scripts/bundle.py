"""Writes a bundle, which is immutable, and points `latest` at it."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from foldstack.bundle.manifest import BundledModel, BundleManifest
from foldstack.bundle.serialization import MANIFEST_FILENAME
from foldstack.bundle.writing import collect_required_models, mask_unweighted_members, publish_bundle
from foldstack.cache.arrays import MODEL_DIRECTORY, read_scores
from foldstack.cache.blends import read_blend, read_blender_scores
from foldstack.cache.digests import compute_content_digest, compute_digest
from foldstack.cache.ground_truth import read_ground_truth
from foldstack.cache.metadata import BOOKKEEPING_FILES
from foldstack.config.base import is_plugin_reference
from foldstack.config.experiment import DecisionSettings
from foldstack.errors import FoldstackError
from foldstack.execution.runner import run_job
from foldstack.models.base import RuntimeOptions
from foldstack.scoring.decisions import fit_decision_rule
from foldstack.scoring.metrics import get_metric
from foldstack.tasks.task import Task


def main(
    output_directory: Path,
    runtime: RuntimeOptions,
    *,
    key: str,
    bundles_directory: Path,
    task: Task,
    data_settings: dict[str, Any],
    join_key: str | None,
    feature_types: dict[str, str],
    models: dict[str, BundledModel | None],
    sources: dict[str, Path],
    members: list[str],
    blend: Path | None,
    oof: Path | None,
    ground_truth: Path,
    metric: str,
    decision: Literal["scores", "labels"] | DecisionSettings,
) -> None:
    if blend:
        fitted_blend = read_blend(blend)
        oof_scores = read_blender_scores(blend)[fitted_blend.method]
    elif oof:
        fitted_blend, oof_scores = None, read_scores(oof)
    else:
        raise FoldstackError(
            "There is no ensemble to bundle: every model sets only_folds, is part of a sweep or is biased by label "
            "leakage. List ensemble.members, or name one model in `deploy`."
        )
    weighted_members = mask_unweighted_members(members, fitted_blend)
    required_models = {
        name: replace(model, fit_directories=tuple(f"{fit}/{MODEL_DIRECTORY}" for fit in model.fit_directories))
        for name, model in collect_required_models(weighted_members, models).items()
    }
    manifest = BundleManifest(
        task=task,
        data_settings=data_settings,
        join_key=join_key,
        feature_types=feature_types,
        models=required_models,
        members=weighted_members,
        blend=fitted_blend,
        decision_rule=fit_decision_rule(
            read_ground_truth(task, ground_truth), oof_scores, get_metric(metric), decision
        ),
        metric_name=None if is_plugin_reference(metric) else metric,
    )
    name = _compute_bundle_name(key, manifest, sources.values())
    publish_bundle(bundles_directory, name, manifest, sources, BOOKKEEPING_FILES)
    (bundles_directory / name / MANIFEST_FILENAME).copy_into(output_directory)


def _compute_bundle_name(key: str, manifest: BundleManifest, source_directories: Iterable[Path]) -> str:
    """Digest what was learned too: retraining, as on a GPU, can give other weights under the same `key`."""
    paths = [*sorted(directory.rglob("*")) for directory in source_directories]
    files = [path for path in paths if path.is_file() and path.name not in BOOKKEEPING_FILES]
    return compute_digest(
        [key, repr(manifest.blend), repr(manifest.decision_rule), *map(compute_content_digest, files)]
    )


if __name__ == "__main__":
    run_job(globals()["snakemake"], main)
