"""Segmentation of a text into inputs that fit a translation model: sentences, or clauses of very long sentences."""

import re
from collections.abc import Iterator
from itertools import pairwise

# Across scripts, bytes predict the subword token count better than characters do. This is about 70 English words.
MAX_SEGMENT_BYTES = 400

_ABBREVIATIONS = (
    "Mr",
    "Mrs",
    "Ms",
    "Dr",
    "Prof",
    "St",
    "Jr",
    "Sr",
    "vs",
    "cf",
    "Fig",
    "pp",
    "approx",
    r"[^\W\d]\.[^\W\d]",
)
_NOT_ABBREVIATION = "".join(rf"(?<!\b{word}\.)" for word in (*_ABBREVIATIONS, "[A-HJ-Z]"))
_CLOSING_MARK = r"""["'”’»)\]」』）]"""
_SENTENCE_END_PATTERN = re.compile(
    rf"""
      [.!?…؟।] {_NOT_ABBREVIATION} (?: (?=\s) | {_CLOSING_MARK}++ (?=\s++[^a-z]) )  # but not: "Why?" he asked
    | [。！？]++ {_CLOSING_MARK}*+
    | [\n\r\v\f\x85\u2028\u2029]
    """,
    re.VERBOSE,
)
_DELIMITER_PATTERNS = tuple(map(re.compile, (r"[;:]\s|[；：—]", r",\s|[，、،]", r"\s")))  # In order of preference.


def find_sentence_spans(text: str) -> list[slice]:
    """Return the slice of each sentence in `text`.

    Only whitespace lies outside the slices. No slice contains a line break or exceeds `MAX_SEGMENT_BYTES`.
    """
    ends = (match.end() for match in _SENTENCE_END_PATTERN.finditer(text))
    return [*_split_span(text, start, stop) for start, stop in pairwise((0, *ends, len(text)))]


def _split_span(text: str, start: int, stop: int) -> Iterator[slice]:
    """Split `text[start:stop]` into stripped, non-empty segments of at most `MAX_SEGMENT_BYTES`."""
    while start < stop:
        window = text[start : min(stop, start + MAX_SEGMENT_BYTES)].encode()[:MAX_SEGMENT_BYTES].decode(errors="ignore")
        segment = window if start + len(window) == stop else window[: _find_split_offset(window)]
        if segment.strip():
            yield slice(start + len(segment) - len(segment.lstrip()), start + len(segment.rstrip()))
        start += len(segment)


def _find_split_offset(window: str) -> int:
    for pattern in _DELIMITER_PATTERNS:
        # A split in the first third would leave a fragment that is too short to translate well.
        if ends := [match.end() for match in pattern.finditer(window, len(window) // 3)]:
            return ends[-1]
    return len(window)
