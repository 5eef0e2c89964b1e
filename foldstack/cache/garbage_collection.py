"""Finds the entries of a store that are no longer used, and removes them."""

import shutil
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import Timeout

from foldstack.cache.metadata import METADATA_FILE, read_metadata
from foldstack.cache.references import SENTENCE_CACHE_KIND
from foldstack.cache.store import Store
from foldstack.errors import FoldstackError

_KINDS_WITHOUT_METADATA = ("code", "config", "scan", SENTENCE_CACHE_KIND)


@dataclass(frozen=True)
class UnusedEntry:
    path: Path
    description: str
    """Such as `train marks`, or `unfinished` for what an interrupted job left."""
    byte_count: int


@contextmanager
def lock_exclusively(store: Store) -> Iterator[None]:
    """Keep runs and planning out of `store`. Raise FoldstackError if a run or job is using it."""
    if not store.exists():
        raise FoldstackError(f"{store.root} is not a foldstack store, so there is nothing to clean.")
    in_use = FoldstackError(f"A run or a job is using {store.root}. Wait for it to exit, or stop it.")
    try:
        with store.run_lock, store.planning_lock:
            if store.has_running_job():
                raise in_use
            yield
    except Timeout:
        raise in_use from None


def find_unused_entries(store: Store, used_keys: Collection[str]) -> list[UnusedEntry]:
    """Return the entries and scratch directories that foldstack wrote, and whose keys are not in `used_keys`."""
    store = Store(store.root.resolve())
    descriptions = {path: _describe_entry(store, path) for path in store.iter_entries() if _is_managed(path)}
    descriptions |= dict.fromkeys(sorted(store.root.glob("scratch/*")), "unfinished")
    return [
        UnusedEntry(path, description, _count_bytes(path))
        for path, description in descriptions.items()
        if path.is_dir()
        and path.resolve() == path  # No symbolic link is followed.
        and not any(child.name in used_keys for child in (path, *path.iterdir()))  # A batch holds finished fits.
    ]


def remove_entries(store: Store, entries: Sequence[UnusedEntry]) -> None:
    """Rename each entry before deleting it, so that an interruption leaves no partial entry under a valid key."""
    trash_directory = store.get_scratch_directory(f"trash-{uuid.uuid4().hex}")
    trash_directory.parent.mkdir(exist_ok=True)
    for entry in entries:
        shutil.rmtree(entry.path.rename(trash_directory))
        if (lock_path := Path(store.get_key_lock(entry.path.name).lock_file)).is_file():
            lock_path.unlink()


def _is_managed(path: Path) -> bool:
    return "=" in path.parent.name or path.parent.name in _KINDS_WITHOUT_METADATA or (path / METADATA_FILE).exists()


def _describe_entry(store: Store, path: Path) -> str:
    if metadata := read_metadata(path):
        return " ".join([metadata.rule, *list(metadata.wildcards.values())[:1]])
    return path.relative_to(store.root).parts[0]


def _count_bytes(directory: Path) -> int:
    return sum((parent / name).lstat().st_size for parent, _, names in directory.walk() for name in names)
