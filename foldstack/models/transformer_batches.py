"""Builds a transformer's batches from the feature columns of its rows."""

import hashlib
from functools import lru_cache

import numpy as np
import pyarrow as pa
import torch

from foldstack.data.rows import Rows
from foldstack.models.token_columns import concatenate_lists, get_list_lengths, pack_tokens
from foldstack.models.tokenizer import NO_CHARACTER, Tokenizer, map_characters_to_words
from foldstack.nn.devices import to_device
from foldstack.nn.packing import TokenSelection, get_positions, get_segment_ids
from foldstack.nn.passages import TokenizedPassage
from foldstack.nn.transformer import TransformerBatch
from foldstack.text.word_traits import TRAIT_CARDINALITIES

# Stored weights index the entries of both tuples by position, so their order must not change.
EMBEDDED_WORD_TRAITS = ("capital", "upper", "starts_line", "first_line")
"""The word traits whose embeddings are added to the input of the first trained layer."""
HEAD_FEATURE_CARDINALITIES = (TRAIT_CARDINALITIES["capital"], TRAIT_CARDINALITIES["tag"], 2, 4)
"""For each subword: its word's capitalization and part of speech, whether the word is split, and its position in it."""


class PassageTokenizer:
    """Tokenizes the distinct passages of `rows` on demand, through an LRU cache."""

    def __init__(self, rows: Rows, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        indices: dict[str, int] = {}
        self.passage_of_row = np.array([indices.setdefault(text, len(indices)) for text in rows.strings("passage")])
        self._texts = pa.array(list(indices), pa.large_string())
        self._get_passage = lru_cache(1024)(self._tokenize_passage)

    def get_passages(self, row_indices: np.ndarray) -> list[TokenizedPassage]:
        return list(map(self._get_passage, self.passage_of_row[row_indices].tolist()))

    def _tokenize_passage(self, passage_index: int) -> TokenizedPassage:
        text = self._texts[passage_index].as_py()
        windows = self.tokenizer.build_windows(self.tokenizer.encode_texts([text])[0], truncate=False)
        digest = hashlib.sha256(text.encode()).hexdigest()
        return TokenizedPassage(digest, np.array(windows.ids), np.array(windows.lengths))


class TransformerBatchBuilder:
    def __init__(
        self, rows: Rows, device: torch.device, has_overlap_marks: bool, passage_tokenizer: PassageTokenizer | None
    ) -> None:
        self.rows, self.device = rows, device
        self.has_overlap_marks, self.passage_tokenizer = has_overlap_marks, passage_tokenizer
        self.token_counts = self.sort_keys = get_list_lengths(rows, "tokens.ids")
        if passage_tokenizer:  # Sort by passage, then by length.
            self.sort_keys = self.token_counts + passage_tokenizer.passage_of_row * (self.token_counts.max() + 1)
        if rows.per_word:
            self._texts, self._word_offsets = rows.strings(), np.cumsum(rows.sizes) - rows.sizes
            self._traits = dict(zip(TRAIT_CARDINALITIES, rows.matrix("words.traits").T, strict=True))

    def build_batch(self, row_indices: np.ndarray) -> tuple[TransformerBatch, np.ndarray]:
        rows, device, lengths = self.rows, self.device, self.token_counts[row_indices]
        packed = pack_tokens(rows, row_indices, device)
        character_indices = [rows.get_values("tokens.character_indices", row_index) for row_index in row_indices]
        is_text = np.concatenate(character_indices) != NO_CHARACTER
        is_window_start = get_positions(packed.sequences.lengths) == 0
        row_of_token = get_segment_ids(lengths)
        is_empty_row = np.bincount(row_of_token[is_text], minlength=len(row_indices)) == 0
        text_characters = [
            (row_index, indices[indices != NO_CHARACTER])
            for row_index, indices in zip(row_indices, character_indices, strict=True)
        ]

        unit_indices, feature_columns = row_indices, []
        token_features = head_features = frozen_states = None
        if self.has_overlap_marks:
            marks = [rows.get_values("overlap.marks", row_index)[indices] for row_index, indices in text_characters]
            feature_columns.append(np.concatenate(marks))
        if rows.per_word:
            unit_indices = np.concatenate([self._get_word_indices(*entry) for entry in text_characters])
            feature_columns += [self._traits[name][unit_indices] for name in EMBEDDED_WORD_TRAITS]
            head_features = to_device(self._build_head_features(unit_indices), device)
        if feature_columns:
            feature_matrix = np.zeros((len(is_text), len(feature_columns)), np.int64)
            feature_matrix[is_text] = np.transpose(feature_columns)
            token_features = to_device(feature_matrix, device)
        if "states.values" in rows:
            states = concatenate_lists(rows, "states.values", row_indices)
            frozen_states = to_device(states.reshape(len(is_text), -1), device)
        row_of_window = row_indices[row_of_token[is_window_start]]
        # A row with an empty text is pooled over its first token.
        is_pooled = is_text | (is_window_start & is_empty_row[row_of_token])
        batch = TransformerBatch(
            packed,
            text_tokens=TokenSelection.from_mask(is_pooled, lengths, device),
            first_tokens=TokenSelection.from_mask(is_window_start, lengths, device),
            frozen_states=frozen_states,
            token_features=token_features,
            head_features=head_features,
            passages=self.passage_tokenizer.get_passages(row_of_window) if self.passage_tokenizer else [],
        )
        return batch, unit_indices

    def _get_word_indices(self, row_index: int, character_indices: np.ndarray) -> np.ndarray:
        """Return the unit index of the word at each of one row's `character_indices`."""
        return self._word_offsets[row_index] + map_characters_to_words(self._texts[row_index])[character_indices]

    def _build_head_features(self, word_indices: np.ndarray) -> np.ndarray:
        """One-hot encode the features of `HEAD_FEATURE_CARDINALITIES`. `word_indices` has one entry per subword."""
        subword_counts = np.diff(np.flatnonzero(np.diff(word_indices, prepend=-1, append=-1)))
        is_split = np.repeat(subword_counts > 1, subword_counts)
        positions = get_positions(subword_counts).clip(max=HEAD_FEATURE_CARDINALITIES[-1] - 1)
        columns = self._traits["capital"][word_indices], self._traits["tag"][word_indices], is_split, positions
        one_hot = [
            column[:, None] == np.arange(cardinality)
            for column, cardinality in zip(columns, HEAD_FEATURE_CARDINALITIES, strict=True)
        ]
        return np.hstack(one_hot).astype(np.float32)
