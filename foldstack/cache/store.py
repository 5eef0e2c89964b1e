"""The store: one directory for each finished job, at `<rule>/<wildcard>=<value>/.../<key>`."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from foldstack.atomic import remove_path, write_atomically
from foldstack.cache.digests import KEY_PATTERN, compute_digest, get_content_digest
from foldstack.errors import FoldstackError

_TAG_FILE = "CACHEDIR.TAG"
_TAG_TEXT = "Signature: 8a477f597d28d172789f06886806bc55\n# A foldstack store. Deleting it loses only time.\n"
_KEY = re.compile(KEY_PATTERN)
_NON_ENTRY_DIRECTORIES = ("compiled", "digests", "locks", "run", "scratch")


@dataclass(frozen=True)
class Store:
    root: Path

    def create(self) -> None:
        """Create the store, unless it exists."""
        if self.exists():
            return
        if self.root.is_file() or (self.root.is_dir() and any(self.root.glob("[!.]*"))):
            raise FoldstackError(f"store: {self.root} holds files that are not foldstack's. Name a new directory.")
        self.root.mkdir(parents=True, exist_ok=True)
        with write_atomically(self.root / _TAG_FILE) as temporary_path:
            temporary_path.write_text(_TAG_TEXT)

    def exists(self) -> bool:
        tag_path = self.root / _TAG_FILE
        return tag_path.is_file() and tag_path.read_text() == _TAG_TEXT

    # Locks. The operating system releases them when their process dies.

    @cached_property
    def run_lock(self) -> BaseFileLock:
        """Held by the one run that executes jobs, and by `foldstack clean`."""
        return FileLock(self.root / "lock", blocking=False)

    @cached_property
    def planning_lock(self) -> BaseFileLock:
        """Held while a plan is made, and by `foldstack clean`."""
        return FileLock(self.root / "planning.lock")

    def get_key_lock(self, key: str) -> BaseFileLock:
        """Return the lock that a job holds while it runs. A job can outlive the run that started it."""
        return FileLock(self.root / "locks" / key)

    def has_running_job(self) -> bool:
        try:
            for path in filter(Path.is_file, self.root.glob("locks/*")):
                with self.get_key_lock(path.name).acquire(blocking=False):
                    pass
        except Timeout:
            return True
        return False

    # Entries

    def iter_entries(self) -> Iterator[Path]:
        """Yield the directory of every entry. Its name is its key."""
        for directory in sorted(self.root.iterdir()):
            if directory.name not in _NON_ENTRY_DIRECTORIES and directory.is_dir():
                yield from _iter_key_directories(directory)

    def get_scratch_directory(self, key: str) -> Path:
        """Return the directory of unfinished work on `key`. It is no rule's output, so it survives a failed job."""
        return self.root / "scratch" / key

    @property
    def compile_cache_directory(self) -> Path:
        """Where torch caches the layers that it compiles for a GPU."""
        return self.root / "compiled"

    def write_entry(self, directory: Path, write_files: Callable[[Path], object], key: str | None = None) -> None:
        """Create `directory` atomically by calling `write_files` on an empty one, unless it exists.

        `key` is the name of `directory` by default. Its lock is held, and its scratch directory is removed on success.
        """
        key = key or directory.name
        scratch_directory = self.get_scratch_directory(key)
        with self.get_key_lock(key):
            if directory.is_dir():
                return
            scratch_directory.mkdir(parents=True, exist_ok=True)
            directory.parent.mkdir(parents=True, exist_ok=True)
            with write_atomically(directory, scratch_directory / "partial") as temporary_directory:
                temporary_directory.mkdir()
                write_files(temporary_directory)
            for path in scratch_directory.iterdir() if directory.parent == scratch_directory else [scratch_directory]:
                if path != directory:
                    remove_path(path)

    # Users' files

    def get_content_digest(self, path: str | Path) -> str:
        return get_content_digest(Path(path), self.root / "digests")

    def get_file_key(self, path: str) -> str:
        """Return the key of a file that a job reads in place. Its suffixes can select the parser."""
        return compute_digest([self.get_content_digest(path), Path(path).suffixes])


def _iter_key_directories(directory: Path) -> Iterator[Path]:
    try:
        names = sorted(entry.name for entry in os.scandir(directory) if entry.is_dir())
    except FileNotFoundError, PermissionError:  # A concurrent run removed it, or it is `lost+found`.
        return
    for name in names:
        if _KEY.fullmatch(name):
            yield directory / name
        elif "=" in name:
            yield from _iter_key_directories(directory / name)
