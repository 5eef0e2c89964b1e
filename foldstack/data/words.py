"""Reading word files, which have one word per line and a blank line between slides."""

import logging
import re
from collections.abc import Iterator, Sequence
from itertools import batched, chain, count, islice, pairwise, zip_longest
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import pandas as pd

from foldstack.data.dataset import Dataset
from foldstack.data.files import open_text
from foldstack.data.formats import read_frame
from foldstack.data.header import HEADER_SEARCH_ROWS, ColumnSelection
from foldstack.data.locations import RowLocations, TableSource, quote_value
from foldstack.data.parsing import NUMBER_PATTERN, is_blank, normalize_cells, parse_numbers
from foldstack.errors import FoldstackError

log = logging.getLogger(__name__)

_WORD_ID = re.compile(r"(?P<slide>[A-Za-z]+[-_]\d+)(?:[-_](?P<line>\d+))?[-_]\d+")
_TAGS = re.compile(r"[BIO]|[BIO?_-]?(\|[BIO?_-]?)+")
_NUMBER = re.compile(NUMBER_PATTERN)
_HEADER = re.compile(r"(word|token)s?\t[a-z]", re.IGNORECASE)
_VOTE_BY_TAG = frozendict(B=1.0, I=1.0, O=0.0)


class _WordRecord(NamedTuple):
    record_number: int
    """The line number in the file, or the row index in a frame."""
    text: str
    score: str = ""
    id: str = ""
    slide_id: str = ""
    slide_line: str = ""
    """The line number within the slide."""
    tags: str = ""


type _SlideRecords = tuple[TableSource, list[_WordRecord]]


def read_words(paths: Sequence[str], encoding: str, include_labels: bool = True) -> Dataset:
    return _build_word_dataset(list(_read_slides(paths, encoding)), include_labels)


def stream_words(paths: Sequence[str], encoding: str, include_labels: bool, max_slides: int) -> Iterator[Dataset]:
    chunks = batched(_read_slides(paths, encoding), max_slides, strict=False)
    for first_slide_index, slides in zip(count(step=max_slides), chunks):
        yield _build_word_dataset(slides, include_labels, first_slide_index)


def convert_word_frame(frame: pd.DataFrame) -> Dataset:
    """Convert each row of the `text` column of `frame` to a slide, splitting it at whitespace."""
    table = read_frame(frame, ColumnSelection(("text",)), "The frame").require_columns(["text"])
    table.locations.reject_rows(is_blank(table["text"]), lambda _: "the text has no words", "Remove these rows.")
    slides = [
        [
            _WordRecord(row, word, slide_line=str(line_index))
            for line_index, line in enumerate(text.split("\n"))
            for word in line.split()
        ]
        for row, text in enumerate(table["text"].to_pylist())
    ]
    return _build_word_dataset([(table.locations.sources[0], words) for words in slides], include_labels=False)


def _read_slides(paths: Sequence[str], encoding: str) -> Iterator[_SlideRecords]:
    for path in map(str, paths):
        source, slide_count = TableSource(path, decimal_comma=True), 0
        with open_text(path, encoding) as lines:
            for words in _parse_slides(path, lines):
                slide_count += 1
                yield source, words
        if not slide_count:
            raise FoldstackError(f"{path} has no words. It needs one word per line, and a blank line between slides.")


def _parse_slides(path: str, lines: Iterator[str]) -> Iterator[list[_WordRecord]]:
    rows = ([cell.strip() for cell in line.rstrip().split("\t")] for line in lines)
    leading_rows = list(islice(rows, HEADER_SEARCH_ROWS))
    # In the plain layout a word can match the id pattern, but it is then followed by a score.
    has_ids = any(_WORD_ID.fullmatch(cells[0]) and cells[1:] and not _NUMBER.match(cells[1]) for cells in leading_rows)
    if has_ids:
        start = next(i for i, cells in enumerate(leading_rows) if _WORD_ID.fullmatch(cells[0]))
    else:
        start = int(bool(leading_rows and _HEADER.match("\t".join(leading_rows[0]))))
    words: list[_WordRecord] = []
    for line_number, cells in enumerate(chain(leading_rows[start:], rows), start + 1):
        word = None
        if any(cells):
            word = _parse_tagged_word(path, line_number, cells) if has_ids else _WordRecord(line_number, *cells[:2])
        if words and (word is None or word.slide_id != words[-1].slide_id):
            yield words
            words = []
        if word:
            words.append(word)
    if words:
        yield words


def _parse_tagged_word(path: str, line_number: int, cells: list[str]) -> _WordRecord:
    """Parse `cells`: an id and a word, optionally followed by annotator tags, their counts and a score."""
    if not (id_match := _WORD_ID.fullmatch(cells[0])):
        raise FoldstackError(
            f"{path}, line {line_number}: {quote_value(cells[0])} is not a word id such as S-0-0-0. "
            "Start each line with an id, a tab and the word."
        )
    annotations = cells[2:]
    tags_index = next((i for i, cell in enumerate(annotations) if _TAGS.fullmatch(cell)), None)
    if tags_index is None:
        tags, score = "", next(filter(_NUMBER.match, annotations), "")
    else:
        tags = annotations[tags_index]
        score = next((cell for cell in annotations[tags_index + 1 :] if "|" not in cell), "")
    if not score and (votes := [_VOTE_BY_TAG[tag] for tag in tags.split("|") if tag in _VOTE_BY_TAG]):
        score = str(sum(votes) / len(votes))
    text = cells[1] if len(cells) > 1 else ""
    return _WordRecord(line_number, text, score, cells[0], id_match["slide"], id_match["line"] or "", tags)


def _build_word_dataset(slides: Sequence[_SlideRecords], include_labels: bool, first_slide_index: int = 0) -> Dataset:
    sources = tuple(dict.fromkeys(source for source, _ in slides))
    word_counts = np.array([len(words) for _, words in slides], np.int64)
    all_words = [*words for _, words in slides]
    source_indices = np.array([sources.index(source) for source, _ in slides], np.int32)
    record_numbers = np.array([word.record_number for word in all_words], np.int64)
    locations = RowLocations(sources, np.repeat(source_indices, word_counts), record_numbers)
    ids = [
        word.id or f"S-{slide_index}-{word.slide_line or 0}-{word_index}"
        for slide_index, (_, words) in enumerate(slides, first_slide_index)
        for word_index, word in enumerate(words)
    ]
    score_cells = normalize_cells([word.score if include_labels else "" for word in all_words])
    scores = parse_numbers(score_cells, "the score", locations)
    locations.reject_rows(
        (scores < 0) | (scores > 1), lambda i: f"the score is {score_cells[i]}", "Scale scores to the range 0 to 1."
    )
    is_missing = is_blank(score_cells)
    has_labels = not is_missing.all()
    if has_labels and is_missing.any():
        log.warning("%s: the word has no score (%d in total).", locations[is_missing.argmax()], is_missing.sum())
    texts = pa.array([_join_words(words) for _, words in slides], pa.large_string())
    return Dataset(
        id_name="id",
        ids=pa.array(ids, pa.large_string()),
        columns={"text": pc.utf8_normalize(texts, "NFC")},
        sizes=word_counts,
        locations=locations.select_rows(np.cumsum(word_counts) - word_counts),
        targets={"score": score_cells} if has_labels else None,
        votes=_parse_votes([word.tags for word in all_words]) if has_labels else None,
        words=[[word.text for word in words] for _, words in slides],
    )


def _join_words(words: Sequence[_WordRecord]) -> str:
    """Return a slide's text. Spaces within a word become no-break spaces, so that each word remains one unit."""
    separators = ["", *(" " if previous.slide_line == word.slide_line else "\n" for previous, word in pairwise(words))]
    return "".join(
        separator + (word.text or " ").replace(" ", "\xa0") for separator, word in zip(separators, words, strict=True)
    )


def _parse_votes(word_tags: Sequence[str]) -> np.ndarray | None:
    """Convert strings such as `B|I|O` to a (words, annotators) array, or return None if all are empty."""
    codes, patterns = pd.factorize(np.array(word_tags, object))
    if not any(patterns):
        return None
    tags_by_annotator = zip_longest(*(pattern.split("|") for pattern in patterns), fillvalue="")
    votes = [[_VOTE_BY_TAG.get(tag, np.nan) for tag in tags] for tags in tags_by_annotator]
    return np.array(votes, np.float32).T[codes]
