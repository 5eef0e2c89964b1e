"""How a job's parameters refer to what it reads. A reference holds a key and no path, so keys survive a move."""

import json
import re
from collections.abc import Callable
from typing import Any

from foldstack.cache.digests import KEY_PATTERN

REFERENCE = re.compile(rf"@store/([a-z_]+)/({KEY_PATTERN})")
"""`@store/<kind>/<key>`, optionally followed by a path inside the entry. A job's output has its script as the kind."""
PLUGIN_REFERENCE = re.compile(rf"@store/code/({KEY_PATTERN})/(.+?\.py):")
"""Captures the key and the file name of a `my_file.py:Name`."""

DATA_KINDS = ("columns", "ids", "slices", "folds", "labels", "weights", "ground_truth", "external")
"""The outputs of the `ingest` rule. Their keys are the digests of their contents."""
FILE_KIND = "file"
"""A user's file that is read in place."""
SENTENCE_CACHE_KIND = "sentences"
"""The translation cache, which jobs extend. It affects no result, so it is no rule's input."""


def format_reference(kind: str, key: str) -> str:
    return f"@store/{kind}/{key}"


def find_references(value: Any) -> list[tuple[str, str]]:
    """Return the distinct (kind, key) pairs in the JSON data `value`."""
    return list(dict.fromkeys(REFERENCE.findall(json.dumps(value))))


def replace_references(value: Any, get_replacement: Callable[[str, str], str]) -> Any:
    """Return the JSON data `value` with `get_replacement(kind, key)` in place of each reference."""
    return json.loads(
        REFERENCE.sub(lambda match: json.dumps(get_replacement(*match.groups()))[1:-1], json.dumps(value))
    )
