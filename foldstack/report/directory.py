"""`results/` and its manifest. The directory never mixes two experiments, and others' files in it are preserved."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from foldstack.atomic import remove_path, sync_files, write_atomically
from foldstack.cache.digests import compute_content_digest
from foldstack.config.experiment import ExperimentSettings
from foldstack.errors import FoldstackError
from foldstack.report.file_names import HISTORY_FILE, MODEL_DIRECTORIES, RESULT_FILES

_MANIFEST_FILE = ".foldstack/manifest.json"


@dataclass(frozen=True)
class ResultsManifest:
    key: str | None = None
    """The key of the job that published the files, or None if they are incomplete."""
    files: dict[str, tuple[int, int, str]] = field(default_factory=dict)
    """The size, modification time in nanoseconds and content digest of each file that foldstack wrote."""
    settings: dict[str, Any] = field(default_factory=dict)
    """What the next run is compared with, for `history.csv`."""

    def to_json(self) -> str:
        return json.dumps({"key": self.key, "files": self.files, "settings": self.settings})


def read_results_manifest(directory: Path) -> ResultsManifest:
    if not (path := directory / _MANIFEST_FILE).exists():
        return ResultsManifest()
    stored = json.loads(path.read_text())
    return ResultsManifest(stored["key"], stored["files"], stored["settings"])


def is_published(directory: Path, key: str) -> bool:
    manifest = read_results_manifest(directory)
    return manifest.key == key and all(
        _is_unchanged(directory / name, *state) for name, state in manifest.files.items()
    )


def _is_unchanged(path: Path, size: int, modification_time_ns: int, digest: str) -> bool:
    if not path.is_file() or path.stat().st_size != size:
        return False
    return path.stat().st_mtime_ns == modification_time_ns or compute_content_digest(path) == digest


def check_results_directory(experiment: ExperimentSettings) -> None:
    """Raise FoldstackError if publishing would overwrite a file of the user's, or an input of `experiment`."""
    directory, data = Path(experiment.results), experiment.data
    published_paths = {directory / name for name in read_results_manifest(directory).files}
    model_files = [f"{split}/{name}.csv" for split in MODEL_DIRECTORIES for name in experiment.models]
    for path in (directory / name for name in (*RESULT_FILES, *model_files)):
        if path.exists() and path not in published_paths:
            raise FoldstackError(f"results: a run would overwrite {path}, which foldstack did not write. Move it.")
    prediction_files = [*model.prediction_files.values() for model in experiment.models.values()]
    replaced_paths = set(map(Path.resolve, published_paths))
    for input_path in (*data.train, *(data.test or ()), *prediction_files, experiment.folds):
        if isinstance(input_path, str) and Path(input_path).resolve() in replaced_paths:
            raise FoldstackError(f"{input_path} is an input, and each run replaces it. Copy it out of {directory}.")


@contextmanager
def replace_results(directory: Path, key: str | None, settings: dict[str, Any]) -> Iterator[Path]:
    """Yield a staging directory, whose files replace those of the last run in `directory` once all are written."""
    with FileLock(directory / ".foldstack/lock"):
        staging_directory = directory / ".foldstack/staging"
        remove_path(staging_directory)
        staging_directory.mkdir()
        try:
            yield staging_directory
            sync_files(staging_directory)
            files = {
                path.relative_to(staging_directory).as_posix(): _get_file_state(path)
                for path in sorted(staging_directory.rglob("*"))
                if path.is_file()
            }
            manifest_path, previous = directory / _MANIFEST_FILE, read_results_manifest(directory)
            # Both manifests are written before any file is removed, in case the disk is full.
            with write_atomically(manifest_path, staging_directory / ".final") as final_path:
                final_path.write_text(ResultsManifest(key, files, settings).to_json())
                with write_atomically(manifest_path, staging_directory / ".interim") as interim_path:
                    interim_path.write_text(replace(previous, key=None, files=previous.files | files).to_json())
                _remove_files(directory, previous)
                for name in files:
                    (directory / name).parent.mkdir(exist_ok=True)
                    (staging_directory / name).replace(directory / name)
        finally:
            remove_path(staging_directory)


def _get_file_state(path: Path) -> tuple[int, int, str]:
    return path.stat().st_size, path.stat().st_mtime_ns, compute_content_digest(path)


def _remove_files(directory: Path, manifest: ResultsManifest) -> None:
    for name in manifest.files.keys() - {HISTORY_FILE}:  # The history holds earlier runs, so it is only ever replaced.
        (directory / name).unlink(missing_ok=True)
    for name in MODEL_DIRECTORIES:
        with suppress(OSError):
            (directory / name).rmdir()
