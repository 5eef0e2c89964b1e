"""The label-free features of each word, for `task: words`."""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from nltk.tag.perceptron import PerceptronTagger

from foldstack.data.rows import Rows, build_list_column
from foldstack.models.base import FeatureExtractor, RuntimeOptions
from foldstack.text.tokens import is_content_word, stem_word
from foldstack.text.word_traits import compute_word_traits

type Lines = list[list[str]]
"""One string per word, grouped by line."""


class WordFeatureExtractor(FeatureExtractor):
    """Columns: `traits` (int16) and `values` (float32: position, shape, neighbors and repetition), a vector per word.

    Stored models index both vectors by position, so their order must not change.
    """

    def __init__(self, run: RuntimeOptions, options: Mapping[str, Any]) -> None:
        super().__init__(run, options)
        # NLTK's loader rejects files that are group-writable or owned by another account, as a store's or a bundle's
        # may be. They are JSON data, like the rest of a model.
        self.tagger = PerceptronTagger(load=False)
        paths = [Path(options["tagger"], name) for name in self.tagger.param_files()]
        self.tagger.decode_json_params([json.loads(path.read_bytes()) for path in paths])

    def extract_columns(self, rows: Rows) -> dict[str, pa.Array]:
        traits, values = [], []
        for text in rows.strings():
            lines = [line.split(" ") for line in text.split("\n")]
            tags = [[tag for _, tag in self.tagger.tag(line)] for line in lines]
            traits.append(compute_word_traits(lines, tags))
            values.append(_compute_word_features(lines, tags))
        return {
            "traits": build_list_column(np.concatenate(traits), rows.sizes),
            "values": build_list_column(np.concatenate(values, dtype=np.float32), rows.sizes),
        }


def _compute_word_features(lines: Lines, tags: Lines) -> np.ndarray:
    """Return the (words, features) matrix of one text."""
    words = [*line for line in lines]
    word_count, line_count = len(words), len(lines)
    words_per_line = np.array([len(line) for line in lines])
    line_offsets = np.cumsum(words_per_line) - words_per_line
    line_indices = np.repeat(np.arange(line_count), words_per_line)
    line_lengths = words_per_line[line_indices]
    positions = np.arange(word_count)
    line_positions = positions - line_offsets[line_indices]
    line_end_distances = line_lengths - 1 - line_positions

    shapes = np.array([_compute_shape_features(word) for word in words])
    parts_of_speech = np.array([*line for line in tags], "U2")[:, None] == ["NN", "JJ", "VB"]
    word_attributes = np.hstack([shapes[:, :5], parts_of_speech])
    is_content = word_attributes[:, 0]
    line_totals = np.add.reduceat(word_attributes, line_offsets)[line_indices]
    left_attributes = np.where((line_positions > 0)[:, None], np.roll(word_attributes, 1, axis=0), 0)
    right_attributes = np.where((line_end_distances > 0)[:, None], np.roll(word_attributes, -1, axis=0), 0)
    preceding_content_counts = np.cumsum(is_content) - is_content
    return np.column_stack(
        [
            positions,
            positions / word_count,
            np.full(word_count, word_count),
            np.full(word_count, line_count),
            line_indices,
            line_count - 1 - line_indices,
            line_lengths,
            line_positions,
            line_end_distances,
            line_positions / line_lengths,
            preceding_content_counts,
            preceding_content_counts - preceding_content_counts[line_offsets][line_indices],
            line_totals[:, 0],
            line_totals / line_lengths[:, None],
            np.broadcast_to(word_attributes.mean(axis=0), word_attributes.shape),
            shapes,
            parts_of_speech,
            left_attributes,
            right_attributes,
            _count_repetitions(words, title_length=len(lines[0])),
        ]
    )


def _compute_shape_features(word: str) -> tuple[float, ...]:
    letter_count = sum(map(str.isalpha, word))
    digit_count = sum(map(str.isdigit, word))
    return (
        bool(word) and is_content_word(word.lower()),
        word[:1].isupper(),
        len(word) > 1 and word.isupper(),
        not letter_count and not digit_count,
        len(word),
        digit_count / max(len(word), 1),
        sum(map(str.isupper, word[1:])),
        len(word) - letter_count - digit_count,
    )


def _count_repetitions(words: list[str], title_length: int) -> np.ndarray:
    """Return, per word, its stem's total count, its preceding count, and whether it occurs in the first line."""
    stems = [stem_word(word.lower()) for word in words]
    total_counts, title_stems = Counter(stems), set(stems[:title_length])
    preceding_counts: Counter[str] = Counter()
    features = []
    for stem in stems:
        features.append((total_counts[stem], preceding_counts[stem], stem in title_stems))
        preceding_counts[stem] += 1
    return np.array(features)
