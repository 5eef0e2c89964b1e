"""Builds the tokenizer of a checkpoint that has only a vocabulary file or a SentencePiece model."""

import json
from pathlib import Path
from typing import Any

lazy from transformers import AutoTokenizer

from foldstack.errors import FoldstackError

_MIN_CASED_FRACTION = 0.01
"""The fraction of tokens with a capital above which a vocabulary is cased. An uncased one can have a few."""


def load_transformers_tokenizer(directory: Path, name: str, **options: Any) -> Any:
    """Return the tokenizer in `directory`, which has a `backend_tokenizer`. Errors call the model `name`."""
    try:
        tokenizer = AutoTokenizer.from_pretrained(directory, trust_remote_code=False, **options)
        backend = tokenizer.backend_tokenizer
    except (AttributeError, OSError, ValueError) as error:
        raise FoldstackError(
            f"Cannot load the tokenizer of {name}: {str(error).splitlines()[0]} Add a tokenizer.json."
        ) from error
    if backend.get_vocab_size() <= len(backend.get_added_tokens_decoder()):
        raise FoldstackError(f"{name} has no tokenizer files. Write them with the tokenizer's `save_pretrained`.")
    return tokenizer


def has_cased_vocabulary(directory: Path) -> bool:
    """Return whether `vocab.txt` is cased and no config sets `do_lower_case`, which transformers defaults to true."""
    vocabulary_path, config_path = directory / "vocab.txt", directory / "tokenizer_config.json"
    config = json.loads(config_path.read_bytes()) if config_path.exists() else {}
    if "do_lower_case" in config or not vocabulary_path.exists():
        return False
    tokens = vocabulary_path.read_text(encoding="utf-8").split()
    return sum(token.isalpha() and token != token.lower() for token in tokens) > _MIN_CASED_FRACTION * len(tokens)
