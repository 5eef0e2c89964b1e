"""A backbone's tokenizer, and the layout of texts in its windows.

It imports transformers only for a checkpoint without `tokenizer.json`, and never imports torch itself.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from foldstack.errors import FoldstackError
from foldstack.models.tokenizer_conversion import load_transformers_tokenizer
from foldstack.nn.architectures import get_max_length

NO_CHARACTER = -1
"""The character index of a token that is not part of the row's text: a special, context, overlap or passage token."""


def read_backbone_config(backbone: str) -> dict[str, Any]:
    return json.loads((Path(backbone) / "config.json").read_bytes())


@dataclass(frozen=True)
class EncodedText:
    ids: list[int]
    character_indices: list[int]
    """The index in the text of each token's last character."""


@dataclass(frozen=True)
class TokenWindows:
    """The concatenated windows of one row."""

    ids: list[int]
    type_ids: list[int]
    character_indices: list[int]
    """As in `EncodedText`, or `NO_CHARACTER`."""
    lengths: list[int]
    """The token count of each window."""
    is_truncated: bool


class SpecialTokenTemplate:
    """The special tokens around a single sequence or a pair, inferred from an encoded `example`."""

    def __init__(self, example: tokenizers.Encoding) -> None:
        # (sequence_id, token_id, type_id). `sequence_id` is None for a special token, the only case with a `token_id`.
        self.slots: list[tuple[int | None, int, int]] = []
        for sequence_id, token_id, type_id in zip(example.sequence_ids, example.ids, example.type_ids, strict=True):
            if sequence_id is None or not self.slots or self.slots[-1][0] != sequence_id:
                self.slots.append((sequence_id, token_id, type_id))
        self.special_ids = [token_id for sequence_id, token_id, _ in self.slots if sequence_id is None]

    def append_window(self, windows: TokenWindows, text: EncodedText, pair_ids: list[int]) -> None:
        """Append to `windows` a window whose first sequence is `text` and whose second is `pair_ids`."""
        for sequence_id, token_id, type_id in self.slots:
            ids = [token_id] if sequence_id is None else pair_ids if sequence_id else text.ids
            windows.ids.extend(ids)
            windows.type_ids.extend([type_id] * len(ids))
            windows.character_indices.extend(text.character_indices if sequence_id == 0 else [NO_CHARACTER] * len(ids))
        windows.lengths.append(len(self.special_ids) + len(text.ids) + len(pair_ids))


class Tokenizer:
    def __init__(self, backbone: str, max_length: int | None = None) -> None:
        self.max_length = max_length
        self.window_length = get_max_length(read_backbone_config(backbone), max_length)
        self._tokenizer = _load_tokenizer(Path(backbone))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True
        self._single_template = SpecialTokenTemplate(self._tokenizer.encode("a"))
        self._pair_template = SpecialTokenTemplate(self._tokenizer.encode("a", "b"))
        if not self._single_template.special_ids:
            raise FoldstackError(
                f"The tokenizer in {backbone} adds no start or end token, which an encoder requires. "
                "Set `backbone` to a BERT-like model."
            )
        self._separator_id = self._single_template.special_ids[-1]
        added_tokens = self._tokenizer.get_added_tokens_decoder()
        special_ids = {token.content: token_id for token_id, token in added_tokens.items() if token.special}
        self.unknown_id: int = special_ids.get("[UNK]", special_ids.get("<unk>", self._separator_id))
        self._reserved_ids = frozenset(special_ids.values()) - {self.unknown_id}

    def encode_texts(self, texts: Sequence[str]) -> list[EncodedText]:
        """Encode `texts` without truncation and without special tokens."""
        encoded_texts = []
        for text, encoding in zip(texts, self._tokenizer.encode_batch(texts, add_special_tokens=False), strict=True):
            ids, last_index = encoding.ids, len(text) - 1
            if not self._reserved_ids.isdisjoint(ids):  # A unigram model matches a literal "<s>" like any other piece.
                ids = [self.unknown_id if token_id in self._reserved_ids else token_id for token_id in ids]
            character_indices = [end - 1 if end > start else min(start, last_index) for start, end in encoding.offsets]
            encoded_texts.append(EncodedText(ids, character_indices))
        return encoded_texts

    def build_windows(
        self,
        text: EncodedText,
        context: Sequence[int] = (),
        extra_segments: Sequence[Sequence[int]] = (),
        truncate: bool = True,
    ) -> TokenWindows:
        """Split `text` evenly into as few windows as possible.

        The remaining capacity of every window holds `context`, and that of the first also `extra_segments`, which are
        truncated from the end. `text` is truncated only if `truncate` is true and `max_length` is set.
        """
        single_special_count = len(self._single_template.special_ids)
        text_capacity = self.window_length - single_special_count
        pair_capacity = self.window_length - len(self._pair_template.special_ids)
        length = len(text.ids)
        if self.max_length and truncate:
            length = min(length, self.max_length - single_special_count)
        if context and (length > text_capacity or not self.max_length):
            text_capacity = pair_capacity - min(len(context), pair_capacity // 2)
        window_count = max(1, math.ceil(length / text_capacity))
        windows = TokenWindows([], [], [], [], is_truncated=length < len(text.ids))
        for index in range(window_count):
            start, stop = length * index // window_count, length * (index + 1) // window_count
            segments = [context] if index else [context, *extra_segments]
            pair_ids = self._join_segments(segments, pair_capacity - (stop - start))
            window_text = EncodedText(text.ids[start:stop], text.character_indices[start:stop])
            (self._pair_template if pair_ids else self._single_template).append_window(windows, window_text, pair_ids)
        return windows

    def _join_segments(self, segments: Sequence[Sequence[int]], capacity: int) -> list[int]:
        """Join the non-empty `segments` with separator tokens, in at most `capacity` tokens."""
        ids: list[int] = []
        for segment in segments:
            separator = [self._separator_id] if ids else []
            if segment and (remaining_capacity := capacity - len(ids) - len(separator)) > 0:
                ids += [*separator, *segment[:remaining_capacity]]
        return ids


def map_characters_to_words(text: str) -> np.ndarray:
    """Return the word index of each character of `text`, which is in the format of `Rows.per_word`.

    A separator belongs to the following word, as in the offsets of a tokenizer.
    """
    return np.cumsum([character in " \n" for character in text], dtype=np.int64)


def _load_tokenizer(directory: Path) -> tokenizers.Tokenizer:
    if (directory / "tokenizer.json").exists():
        return tokenizers.Tokenizer.from_file(str(directory / "tokenizer.json"))
    return load_transformers_tokenizer(directory, str(directory)).backend_tokenizer
