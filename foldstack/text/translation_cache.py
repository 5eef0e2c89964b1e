"""An on-disk cache that maps each sentence to its round-trip translation.

The cache is append-only and each file is written atomically, so jobs on any number of machines share it without locks.
"""

import hashlib
import json
from collections.abc import Mapping, Set
from pathlib import Path

from foldstack.atomic import write_atomically
from foldstack.errors import FoldstackError


def read_round_trips(cache_directory: Path, sentences: Set[str]) -> dict[str, str]:
    """Return the round trips of the `sentences` that are cached."""
    round_trips: dict[str, str] = {}
    for path in sorted(cache_directory.glob("*.json")):
        try:
            entries = json.loads(path.read_bytes())
        except ValueError as error:
            raise FoldstackError(
                f"The translation cache file {path} is corrupt ({error}). Delete it to translate its sentences again."
            ) from error
        round_trips |= {sentence: round_trip for sentence, round_trip in entries.items() if sentence in sentences}
    return round_trips


def write_round_trips(cache_directory: Path, round_trips: Mapping[str, str]) -> None:
    """Add `round_trips` to the cache, as one file that is named by the digest of its content."""
    content = json.dumps(dict(round_trips), ensure_ascii=False, sort_keys=True).encode()
    cache_directory.mkdir(parents=True, exist_ok=True)
    with write_atomically(cache_directory / f"{hashlib.sha256(content).hexdigest()[:32]}.json") as temporary_path:
        temporary_path.write_bytes(content)
