"""A streaming reader for GloVe, fastText and word2vec files."""

import gzip
import io
import zlib
from collections.abc import Container, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from foldstack.errors import FoldstackError

type WordVectorEntries = Iterator[tuple[str, np.ndarray]]

_FORMAT_HINT = (
    "Expected a GloVe text file, a fastText .vec file, or a word2vec text or .bin file, optionally gzipped (.gz)."
)


def read_vectors(path: Path, vocabulary: Container[str] | None = None) -> WordVectorEntries:
    """Yield each word and its float32 vector, in file order. Words outside `vocabulary` are skipped without parsing."""
    is_binary = path.name.removesuffix(".gz").endswith(".bin")
    read_entries = _read_binary_entries if is_binary else _read_text_entries
    try:
        with io.BufferedReader(gzip.open(path)) if path.suffix == ".gz" else path.open("rb") as file:
            for word, vector in read_entries(file, vocabulary):
                if not np.isfinite(vector).all():
                    raise FoldstackError(f'{path}: the vector of "{word}" is not finite. Correct or remove it.')
                yield word, vector
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise FoldstackError(f"{path}: {str(error).rstrip('.')}. {_FORMAT_HINT}") from error


def _parse_header(line: bytes) -> tuple[int, int] | None:
    """Return the word count and the dimension, or None if `line` is not a header. Only GloVe files have no header."""
    fields = line.split()
    return (int(fields[0]), int(fields[1])) if len(fields) == 2 and all(map(bytes.isdigit, fields)) else None


def _read_text_entries(file: io.BufferedReader[Any], vocabulary: Container[str] | None) -> WordVectorEntries:
    first_line = file.readline()
    header = _parse_header(first_line)
    dimension = header[1] if header else len(first_line.split()) - 1
    if dimension < 1:
        raise ValueError("line 1 is neither a header nor a word followed by numbers")
    for line_number, line in enumerate(file if header else chain([first_line], file), start=2 if header else 1):
        if line.isspace() or (vocabulary is not None and _decode_word(line[: line.find(b" ")]) not in vocabulary):
            continue
        word_bytes, *fields = line.rstrip().rsplit(b" ", dimension)
        try:
            vector = np.array(fields, np.float32).reshape(dimension)
        except ValueError:
            raise ValueError(f"line {line_number} is not a word followed by {dimension} numbers") from None
        if b" " not in word_bytes:  # GloVe's largest file has keys such as ". . .", which no token can match.
            yield _decode_word(word_bytes), vector


def _read_binary_entries(file: io.BufferedReader[Any], vocabulary: Container[str] | None) -> WordVectorEntries:
    if (header := _parse_header(file.readline(100))) is None:
        raise ValueError("the word2vec header is missing")
    word_count, dimension = header
    for word_index in range(word_count):
        word_bytes = b"".join(iter(lambda: file.read(1) or b" ", b" "))
        if len(vector_bytes := file.read(4 * dimension)) < 4 * dimension:
            raise ValueError(f"the file ends after {word_index} of its {word_count} words")
        word = _decode_word(word_bytes.lstrip(b"\n"))
        if vocabulary is None or word in vocabulary:
            yield word, np.frombuffer(vector_bytes, "<f4")


def _decode_word(word_bytes: bytes) -> str:
    return word_bytes.decode(errors="replace")  # Paragram and word2vec files truncate some words mid-character.
