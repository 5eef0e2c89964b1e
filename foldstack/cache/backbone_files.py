"""Which files of a Hugging Face model the store reads."""

from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path

CONFIG_FILE = "config.json"
_POOLING_FILE = "1_Pooling/config.json"
_METADATA_SUFFIXES = (".json", ".txt", ".model", ".spm", ".codes")
_CHECKPOINT_PATTERNS = frozendict(
    {
        "model.safetensors": "model.safetensors",
        "model.safetensors.index.json": "model*.safetensors",
        "pytorch_model.bin": "pytorch_model.bin",
        "pytorch_model.bin.index.json": "pytorch_model*.bin",
    }
)
"""The files that transformers looks for, in its order, each with a pattern for the files that it may then read."""


def select_checkpoint_files(names: Collection[str]) -> list[str]:
    """Return the `names` of one checkpoint format, from which transformers selects the weights when it loads them."""
    for entry_name, pattern in _CHECKPOINT_PATTERNS.items():
        if entry_name in names:
            return sorted(name for name in names if name == entry_name or fnmatchcase(name, pattern))
    return []


def select_metadata_files(names: Collection[str]) -> list[str]:
    """Return the `names` of the configs and the tokenizer's files."""
    return sorted(
        name
        for name in names
        if name == _POOLING_FILE
        or ("/" not in name and name.endswith(_METADATA_SUFFIXES) and not name.endswith(".index.json"))
    )


def list_backbone_files(directory: Path) -> dict[str, Path]:
    """Return the model's files by their paths relative to `directory`, or nothing if it has no weights."""
    paths = filter(Path.is_file, (*directory.iterdir(), directory / _POOLING_FILE))
    names = [path.relative_to(directory).as_posix() for path in paths]
    if not (checkpoint_names := select_checkpoint_files(names)):
        return {}
    return {name: directory / name for name in (*select_metadata_files(names), *checkpoint_names)}
