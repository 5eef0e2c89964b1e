"""Pins each backbone: a hub name to a commit, in a lock file beside the config, and a directory to its contents."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foldstack.atomic import write_atomically
from foldstack.cache.backbone_files import CONFIG_FILE, list_backbone_files
from foldstack.cache.digests import compute_digest
from foldstack.cache.hub import download_config, resolve_snapshot
from foldstack.cache.store import Store
from foldstack.errors import FoldstackError

LOCK_FILE = "foldstack.lock"


@dataclass(frozen=True)
class BackboneRevision:
    config: dict[str, Any]
    files: dict[str, Path] | None = None
    """For a directory: its model files, by relative path."""
    commit: str | None = None
    config_key: str | None = None
    """For a hub name: the entry that caches `config`."""


def resolve_backbone_revision(name: str, revision: str | None, lock_file: Path, store: Store) -> BackboneRevision:
    """The lock file's key is `name`, or `name@revision`. The caller holds `store.planning_lock`."""
    if (directory := Path(name).expanduser()).is_dir():
        if revision:
            raise FoldstackError(f'revision is "{revision}", but {name} is a directory. Remove `revision`.')
        if CONFIG_FILE not in (files := list_backbone_files(directory)):
            raise FoldstackError(f"{name} is not a Hugging Face model: it needs config.json and model.safetensors.")
        return BackboneRevision(json.loads(files[CONFIG_FILE].read_text()), files=files)

    if (commit := _read_pins(lock_file).get(pin_name := format_pin_name(name, revision))) is None:
        commit = resolve_snapshot(name, revision).commit
        with write_atomically(lock_file) as temporary_path:
            pins = _read_pins(lock_file) | {pin_name: commit}
            temporary_path.write_text(json.dumps(pins, indent=2, sort_keys=True) + "\n")
    entry = store.root / "config" / compute_digest([name, commit])
    store.write_entry(entry, lambda directory: download_config(name, commit).copy(directory / CONFIG_FILE))
    return BackboneRevision(json.loads((entry / CONFIG_FILE).read_text()), commit=commit, config_key=entry.name)


def format_pin_name(name: str, revision: str | None) -> str:
    return f"{name}@{revision}" if revision else name


def _read_pins(lock_file: Path) -> dict[str, str]:
    try:
        return json.loads(lock_file.read_text()) if lock_file.exists() else {}
    except ValueError as error:
        raise FoldstackError(
            f"{lock_file} is not valid JSON ({error}). Restore it, or delete it to pin again."
        ) from None
