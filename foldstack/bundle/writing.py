"""Writes a bundle: the models that prediction requires, and one copy of each directory that they read."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from filelock import FileLock

from foldstack.atomic import write_atomically
from foldstack.bundle.manifest import BundledModel, BundleManifest
from foldstack.bundle.reading import read_bundle
from foldstack.bundle.serialization import PATH_PREFIX, compute_file_checksum, write_manifest
from foldstack.config.base import is_plugin_reference
from foldstack.ensemble.blend import Blend
from foldstack.errors import FoldstackError


def mask_unweighted_members(members: Sequence[str], blend: Blend | None) -> tuple[str | None, ...]:
    """Return `members`, with None for each member whose weights in `blend` are all zero."""
    has_weight = np.any(blend.weights, axis=0) if blend else [True]
    return tuple(name if is_weighted else None for name, is_weighted in zip(members, has_weight, strict=True))


def collect_required_models(
    names: Iterable[str | None], models: Mapping[str, BundledModel | None]
) -> dict[str, BundledModel]:
    """Return the models in `names` and their transitive inputs, in topological order.

    `models` has None for an external model.
    """
    required_models: dict[str, BundledModel] = {}
    for name in filter(None, names):
        if (model := models[name]) is None:
            raise FoldstackError(
                f'The bundle requires the model "{name}", which is external and cannot predict new rows. Remove it '
                "from `ensemble.members` and from stackers' `inputs`, or set `deploy` to another model."
            )
        required_models |= collect_required_models(model.inputs, models) | {name: _drop_loss(model)}
    return required_models


def _drop_loss(model: BundledModel) -> BundledModel:
    """Prediction does not use `loss`, so a plugin loss must not make the bundle require `trust_code`."""
    if is_plugin_reference(model.settings["kind"]):
        return model
    return replace(model, settings={key: value for key, value in model.settings.items() if key != "loss"})


def publish_bundle(
    bundles_directory: Path,
    key: str,
    manifest: BundleManifest,
    sources: Mapping[str, Path],
    excluded_names: Collection[str],
) -> None:
    """Write the bundle `bundles_directory/key` with `write_bundle`, and point the link `latest` at it.

    A published bundle is immutable: if it already exists, it is only verified.
    """
    bundle_directory, latest_link = bundles_directory / key, bundles_directory / "latest"
    if bundles_directory.is_file():
        raise FoldstackError(f"`bundles` is {bundles_directory}, which is a file. Set it to a directory.")
    if latest_link.exists() and not latest_link.is_symlink():
        raise FoldstackError(f"{latest_link} is not a link, so foldstack will not replace it. Rename it.")
    state_directory = bundles_directory / ".foldstack"
    state_directory.mkdir(parents=True, exist_ok=True)
    temporary_path = state_directory / "draft"
    with FileLock(state_directory / "lock"):
        if bundle_directory.exists():
            read_bundle(bundle_directory, trust_code=True)  # Reading imports no plugin.
        else:
            with write_atomically(bundle_directory, temporary_path) as temporary_directory:
                temporary_directory.mkdir()
                write_bundle(temporary_directory, manifest, sources, excluded_names)
        with write_atomically(latest_link, temporary_path) as temporary_link:
            temporary_link.symlink_to(key, target_is_directory=True)


def write_bundle(
    directory: Path, manifest: BundleManifest, sources: Mapping[str, Path], excluded_names: Collection[str]
) -> None:
    """Write a bundle into the empty `directory`.

    `sources` maps a location in the bundle, such as `train/<key>`, to the absolute directory that supplies it. Each
    path in `manifest` that is under a source is copied, and is stored relative to the bundle. Files at the top of a
    source whose names are in `excluded_names` are skipped.
    """
    referenced_subdirectories: set[tuple[str, Path]] = set()

    def rewrite_path(key: str, value: str) -> str:
        for location, source_directory in sources.items():
            if f"{value}/".startswith(f"{source_directory}/"):
                subpath = Path(value).relative_to(source_directory)
                # A plugin may import the files beside it.
                subdirectory = subpath.parent if is_plugin_reference(str(subpath)) else subpath
                referenced_subdirectories.add((location, subdirectory))
                return PATH_PREFIX + (location / subpath).as_posix()
        return value

    models = {name: model.map_strings(rewrite_path) for name, model in manifest.models.items()}
    for location, subdirectory in referenced_subdirectories:
        _copy_subdirectory(sources[location], directory / location, subdirectory, excluded_names)
    paths = sorted(path for path in directory.rglob("*") if path.is_file())
    file_checksums = {path.relative_to(directory).as_posix(): compute_file_checksum(path) for path in paths}
    write_manifest(directory, replace(manifest, models=models), file_checksums)


def _copy_subdirectory(
    source_directory: Path, target_directory: Path, subdirectory: Path, excluded_names: Collection[str]
) -> None:
    (target_directory / subdirectory).mkdir(parents=True, exist_ok=True)
    for path in (source_directory / subdirectory).rglob("*"):
        subpath = path.relative_to(source_directory)
        if path.is_file() and str(subpath) not in excluded_names and "__pycache__" not in subpath.parts:
            (target_directory / subpath).parent.mkdir(parents=True, exist_ok=True)
            path.copy(target_directory / subpath)
