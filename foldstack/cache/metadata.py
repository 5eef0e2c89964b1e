"""`job.json`, which each job's output holds: how the output was made, and what it cost."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

METADATA_FILE = "job.json"
TIMESTAMP_FILE = ".snakemake_timestamp"
_STALE_FILE = ".stale"
BOOKKEEPING_FILES = (METADATA_FILE, TIMESTAMP_FILE, _STALE_FILE)
"""The files of an entry that its script did not write."""


@dataclass(frozen=True)
class JobUsage:
    wall_seconds: float
    core_seconds: float
    warnings: list[str]


@dataclass(frozen=True)
class JobMetadata:
    rule: str
    wildcards: dict[str, str]
    finish_time: str
    params: dict[str, Any]
    code_digests: dict[str, str]
    thread_count: int
    device: str
    library_versions: dict[str, str]
    peak_memory_mb: int
    usage: dict[str, JobUsage]
    """Of this job and every job upstream of it, by key."""
    file_sizes: dict[str, int]
    batch: str | None = None
    """The output of the batch job that trained this fit, relative to the store."""


def write_metadata(directory: Path, metadata: JobMetadata) -> None:
    (directory / METADATA_FILE).write_text(json.dumps(asdict(metadata), indent=1))


def read_metadata(directory: Path) -> JobMetadata | None:
    """Return None if `directory` has no readable metadata, as for an entry that no job wrote."""
    try:
        fields = json.loads((directory / METADATA_FILE).read_text())
        return JobMetadata(**fields | {"usage": {key: JobUsage(**usage) for key, usage in fields["usage"].items()}})
    except FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError:
        return None


def measure_file_sizes(directory: Path) -> dict[str, int]:
    return {
        path.relative_to(directory).as_posix(): path.stat().st_size for path in directory.rglob("*") if path.is_file()
    }


def mark_stale(directory: Path) -> None:
    (directory / _STALE_FILE).touch()


def is_entry_valid(directory: Path, metadata: JobMetadata | None) -> bool:
    """Return whether the entry is not marked stale and has all its files. Snakemake does not delete atomically."""
    if metadata is None or (directory / _STALE_FILE).exists():
        return False
    try:
        return all((directory / name).stat().st_size == size for name, size in metadata.file_sizes.items())
    except FileNotFoundError:
        return False
