"""The overlap between a text and its passage, as encoder input: an appended string or per-character marks."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from foldstack.text.keyphrases import find_shared_keyphrases
from foldstack.text.references import ReferenceText, iter_rows_by_reference
from foldstack.text.tokens import find_token_ends, tokenize

type OverlapForm = Literal["words", "ngrams", "phrases", "keyphrases"]

MAX_MARK_LENGTH = 5
MIN_PHRASE_LENGTH = 3


def format_overlaps(form: OverlapForm, texts: Sequence[str], passages: Sequence[str], ngram_size: int = 2) -> list[str]:
    """Return, for each text, the distinct spans that it shares with its passage, in lowercase and joined by " | ".

    Keyphrases are sorted by descending score, because truncation removes the end. The other forms are in text order.
    `ngram_size` applies only to the form "ngrams".
    """
    overlaps = [""] * len(texts)
    for row_index, text, passage in iter_rows_by_reference(texts, passages):
        spans = _find_shared_spans(form, tokenize(text), passage, ngram_size)
        overlaps[row_index] = " | ".join(dict.fromkeys(" ".join(span) for span in spans))
    return overlaps


def _find_shared_spans(
    form: OverlapForm, tokens: Sequence[str], passage: ReferenceText, ngram_size: int
) -> list[Sequence[str]]:
    match form:
        case "words":
            return passage.token_automaton.find_shared_ngrams(tokens, 1)
        case "ngrams":
            return passage.token_automaton.find_shared_ngrams(tokens, ngram_size)
        case "phrases":
            return passage.token_automaton.find_shared_phrases(tokens, MIN_PHRASE_LENGTH)
        case "keyphrases":
            return find_shared_keyphrases(tokens, passage.token_automaton, passage.keyword_scores)


def compute_overlap_marks(texts: Sequence[str], passages: Sequence[str]) -> list[np.ndarray]:
    """Return a uint8 array per text, with one mark per character.

    A mark is the length, up to `MAX_MARK_LENGTH`, of the longest shared n-gram that covers the character's token.
    Whitespace gets the mark of the next token, because some tokenizers' offsets include the leading space.
    """
    marks = [np.zeros(len(text), np.uint8) for text in texts]
    for row_index, text, passage in iter_rows_by_reference(texts, passages):
        if token_ends := find_token_ends(text):
            cover_lengths = passage.token_automaton.compute_cover_lengths(tokenize(text), MAX_MARK_LENGTH)
            marks[row_index][: token_ends[-1]] = np.repeat(cover_lengths, np.diff(token_ends, prepend=0))
    return marks
