"""Digests of settings and of files."""

import hashlib
import json
import time
from pathlib import Path
from typing import Any

from foldstack.errors import FoldstackError

KEY_LENGTH = 20
KEY_PATTERN = f"[0-9a-f]{{{KEY_LENGTH}}}"
# A file that is rewritten within one tick of the file system's clock keeps its timestamps.
_MIN_CACHEABLE_AGE_NS = 2 * 10**9


def compute_digest(value: Any) -> str:
    """Return the digest of the JSON data `value`, independent of the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:KEY_LENGTH]


def compute_content_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:KEY_LENGTH]


def get_content_digest(path: Path, cache_directory: Path) -> str:
    """Return the content digest of `path`, cached in `cache_directory` by the file's size, timestamps and inode."""
    try:
        status = path.stat()
        identity = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino, status.st_dev]
        cache_path = cache_directory / compute_digest(identity)
        if cache_path.exists() and len(digest := cache_path.read_text()) == KEY_LENGTH:
            return digest
        is_cacheable = time.time_ns() - status.st_ctime_ns > _MIN_CACHEABLE_AGE_NS
        digest = compute_content_digest(path)
    except OSError as error:
        raise FoldstackError(f"{path}: {error.strerror}. Paths are relative to {Path.cwd()}.") from None
    if is_cacheable:
        cache_directory.mkdir(parents=True, exist_ok=True)
        cache_path.write_text(digest)
    return digest
