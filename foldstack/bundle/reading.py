"""Opens a bundle, after verifying its checksums, that its paths stay inside it, and that its plugins are trusted."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from foldstack.bundle.manifest import FIT_DIRECTORIES_KEY, BundledModel, BundleManifest
from foldstack.bundle.serialization import (
    MANIFEST_FILENAME,
    PATH_PREFIX,
    compute_file_checksum,
    create_corruption_error,
    create_schema_error,
    read_manifest,
)
from foldstack.config.base import is_plugin_reference
from foldstack.errors import FoldstackError

_PLUGIN_KEYS = frozenset({"kind", "pooling", "loss"})
"""The settings whose value can be a `my_file.py:Name`."""
_BUILTIN_KIND_PATH_KEYS = frozenset({FIT_DIRECTORIES_KEY, "backbone", "tagger", "vectors"})
"""The keys under which built-in kinds and features name the directories that they open."""
_PLUGIN_KIND_PATH_KEYS = frozenset({FIT_DIRECTORIES_KEY, "kind"})
"""A plugin kind defines its own settings, so only these keys are known to hold paths."""


def read_bundle(directory: Path, *, trust_code: bool) -> BundleManifest:
    """Return the manifest with resolved, absolute paths, which stay valid if the `latest` link is moved."""
    try:
        if not (directory / MANIFEST_FILENAME).is_file():
            reason = f"it has no {MANIFEST_FILENAME}" if directory.is_dir() else "there is no such directory"
            raise FoldstackError(
                f"{directory} is not a bundle: {reason}. `foldstack run bundle` writes one to bundles/latest."
            )
        manifest, file_checksums = read_manifest(directory)
        _verify_files(directory, file_checksums)
        models = {name: _resolve_model_paths(directory, model, trust_code) for name, model in manifest.models.items()}
    except OSError as error:
        raise FoldstackError(f"Cannot read {error.filename or directory}: {error.strerror}.") from None
    return replace(manifest, models=models)


def _verify_files(directory: Path, expected_checksums: dict[str, str]) -> None:
    paths = {name: _resolve_inside(directory, name) for name in expected_checksums}
    for name, path in paths.items():
        if not path.is_file():
            raise create_corruption_error(directory, f"{name} is missing")
    # Libraries load any file that they recognize in a model's directory, so an unlisted file can change predictions.
    # Hidden files and `__pycache__` are exempt: file managers and Python create them.
    for path in sorted(directory.glob("[!.]*/*/**/[!.]*")):
        name = path.relative_to(directory).as_posix()
        if path.is_file() and name not in expected_checksums and path.parent.name != "__pycache__":
            raise create_corruption_error(directory, f"{name} is not listed in {MANIFEST_FILENAME}")
    with ThreadPoolExecutor() as pool:
        for name, checksum in zip(paths, pool.map(compute_file_checksum, paths.values()), strict=True):
            if checksum != expected_checksums[name]:
                raise create_corruption_error(directory, f"{name} does not match its checksum")


def _resolve_model_paths(directory: Path, model: BundledModel, trust_code: bool) -> BundledModel:
    if not isinstance(kind := model.settings.get("kind"), str):
        raise create_schema_error(directory)
    path_keys = _PLUGIN_KIND_PATH_KEYS if is_plugin_reference(kind) else _BUILTIN_KIND_PATH_KEYS

    def resolve_string(key: str, value: str) -> str:
        is_plugin = key in _PLUGIN_KEYS and is_plugin_reference(value)
        if is_plugin and not trust_code:
            raise FoldstackError(
                f"The bundle {directory} runs plugin code ({Path(value).name}). If you trust its author, pass "
                "--trust-code, or trust_code=True in Python."
            )
        if value.startswith(PATH_PREFIX):
            return str(_resolve_inside(directory, value.removeprefix(PATH_PREFIX)))
        if key in path_keys or (is_plugin and not is_plugin_reference(kind)):
            raise create_corruption_error(directory, f"the path {value} is outside the bundle")
        return value

    return model.map_strings(resolve_string)


def _resolve_inside(directory: Path, relative_path: str) -> Path:
    """Resolve `relative_path` and its links against `directory`, and reject a result outside it."""
    path = (directory / relative_path).resolve()
    if Path(relative_path).is_absolute() or not path.is_relative_to(directory.resolve()):
        raise create_corruption_error(directory, f"the path {relative_path} is outside the bundle")
    return path
