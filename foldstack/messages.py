"""Messages for the user: the warnings that are repeated at the end of a run, and errors without a traceback."""

import errno
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from foldstack.errors import FoldstackError

_MIN_FREE_BYTES = 2**16


class _WarningCollector(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.warnings: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage() not in self.warnings:
            self.warnings.append(record.getMessage())


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Yield a list that receives the distinct warnings that foldstack logs inside the block."""
    collector = _WarningCollector()
    logging.getLogger("foldstack").addHandler(collector)
    try:
        yield collector.warnings
    finally:
        logging.getLogger("foldstack").removeHandler(collector)


def format_user_error(error: BaseException, output_directory: Path) -> str | None:
    """Return the cause of `error` and its fix, or None for a bug. `output_directory` was being written to."""
    if isinstance(error, FoldstackError):
        return str(error)
    if isinstance(error, MemoryError):
        return "Out of memory. Run with fewer --cores, or lower batch_size or max_length."
    # Libraries wrap this OSError in their own types, and some drop its text.
    mentions_full_disk = any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT))
    return format_full_disk_error(output_directory) if mentions_full_disk or is_disk_full(output_directory) else None


def is_disk_full(directory: Path) -> bool:
    return directory.exists() and shutil.disk_usage(directory).free < _MIN_FREE_BYTES


def format_full_disk_error(output_directory: Path) -> str:
    return (
        f"The disk is full while writing to {output_directory}. Free some space, for example with `foldstack clean`, "
        "and run again. Finished jobs and the last results are intact."
    )
