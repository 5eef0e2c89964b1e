"""Averages word-vector files into one matrix for the vocabulary of the training texts."""

import json
import logging
from collections import Counter
from collections.abc import Container, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from foldstack.data.rows import Rows
from foldstack.errors import FoldstackError
from foldstack.models.base import RuntimeOptions
lazy from foldstack.text.normalization import find_spelling, generate_spellings, split_words
lazy from foldstack.text.vector_files import read_vectors

log = logging.getLogger(__name__)

VECTORS_FILE = "vectors.npy"
"""float32 of shape (1 + words, dimension). Row 0 is the zero vector, for unknown words."""
VOCABULARY_FILE = "words.json"
"""The words of the rows of `VECTORS_FILE`, from row 1."""
SUMMARY_FILE = "summary.txt"


def merge_word_vectors(
    rows: Rows,
    output_directory: Path,
    run: RuntimeOptions,
    *,
    files: Sequence[str],
    weights: Sequence[float] | None,
    extra_words: int,
    normalise: bool,
) -> None:
    """Write each word's weighted mean vector over the `files` that contain it.

    The vocabulary is the words of `rows`, and the first `extra_words` words of each file.
    """
    if weights is not None and len(weights) != len(files):
        raise FoldstackError(
            f"`vector_weights` has {len(weights)} entries, but `vectors` has {len(files)}. Specify one weight per file."
        )
    paths, texts = [Path(file) for file in files], rows.strings()
    dimension = _read_dimension(paths)
    raw_counts = _count_words(texts, normalize=False)
    word_counts = _count_words(texts, normalize=True) if normalise else raw_counts
    leading_words = [word for path in paths for word, _ in islice(read_vectors(path), extra_words)]
    candidates = list(dict.fromkeys([*sorted(word_counts), *leading_words]))
    requested_spellings = {*generate_spellings(word, normalise) for word in candidates} | raw_counts.keys()

    vector_sums = np.zeros((1 + len(candidates), dimension), np.float32)
    weight_sums = np.zeros(1 + len(candidates), np.float32)
    matched_spellings: set[str] = set()
    for path, weight in zip(paths, weights or [1.0] * len(paths), strict=True):
        file_vectors: dict[str, np.ndarray] = {}
        for word, vector in read_vectors(path, requested_spellings):
            file_vectors.setdefault(word, vector)
        matched_spellings |= file_vectors.keys()
        for row_index, word in enumerate(candidates, start=1):
            if (spelling := find_spelling(word, file_vectors, normalise)) is not None:
                vector_sums[row_index] += weight * file_vectors[spelling]
                weight_sums[row_index] += weight

    vocabulary = dict.fromkeys(word for word, total in zip(candidates, weight_sums[1:], strict=True) if total)
    if not vocabulary.keys() & word_counts.keys():
        raise FoldstackError(
            f"No word of the training texts is in {', '.join(files)}. Set `vectors` to files for the texts' language."
        )
    weight_sums[0] = 1
    vectors = vector_sums[weight_sums > 0]
    vectors /= weight_sums[weight_sums > 0, None]
    np.save(output_directory / VECTORS_FILE, vectors)
    (output_directory / VOCABULARY_FILE).write_text(json.dumps(list(vocabulary)))

    summary = f"The vectors cover {_format_coverage(raw_counts, matched_spellings)} without normalization"
    summary += f", and {_format_coverage(word_counts, vocabulary)} with it." if normalise else "."
    log.info("%s", summary)
    (output_directory / SUMMARY_FILE).write_text(summary + "\n")


def _read_dimension(paths: Sequence[Path]) -> int:
    """Return the vector dimension that all `paths` must share."""
    dimensions = {path: sum(len(vector) for _, vector in islice(read_vectors(path), 1)) for path in paths}
    if len(set(dimensions.values())) > 1:
        listing = ", ".join(f"{path.name} has {dimension}" for path, dimension in dimensions.items())
        raise FoldstackError(
            f"The files of `vectors` must have the same dimension, but {listing}. Define one model per dimension."
        )
    return dimensions[paths[0]]


def _count_words(texts: Sequence[str], normalize: bool) -> Counter[str]:
    return Counter(word for text in texts for word in split_words(text, normalize))


def _format_coverage(word_counts: Counter[str], vocabulary: Container[str]) -> str:
    covered_counts = [count for word, count in word_counts.items() if word in vocabulary]
    token_coverage, type_coverage = sum(covered_counts) / word_counts.total(), len(covered_counts) / len(word_counts)
    return f"{token_coverage:.1%} of the words ({type_coverage:.1%} of the distinct words)"
