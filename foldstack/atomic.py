"""Write-then-rename: a reader sees the previous file or directory, or the complete new one."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def write_atomically(path: Path, temporary_path: Path | None = None) -> Iterator[Path]:
    """Yield a path at which to create a file, directory or link, and rename it to `path` if the block succeeds.

    By default the temporary path is a unique, hidden sibling of `path`. A caller that holds a lock can pass a fixed
    `temporary_path` on the same file system, so that the next attempt reclaims what a killed process left there.
    """
    temporary_path = temporary_path or path.with_name(f".{uuid.uuid4().hex}.partial")
    remove_path(temporary_path)
    try:
        yield temporary_path
        sync_files(temporary_path)
        temporary_path.replace(path)
    finally:
        remove_path(temporary_path)


def sync_files(path: Path) -> None:
    """Flush the file `path`, or every file under it, so that a power failure cannot truncate it after a rename."""
    for file_path in () if path.is_symlink() else (path, *path.rglob("*")):
        if file_path.is_file():
            with file_path.open("rb") as file:
                os.fsync(file.fileno())


def remove_path(path: Path) -> None:
    """Remove the file, link or directory `path`, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
