"""Categorical features of a word: its part-of-speech tag, capitalization and position in the slide."""

from collections.abc import Sequence
from operator import itemgetter

import numpy as np

# Part of the bundle format: stored models depend on the order of the tags, and on the names, order and cardinalities
# of the traits.
_PENN_TAGS = """# $ '' ( ) , . : CC CD DT EX FW IN JJ JJR JJS LS MD NN NNP NNPS NNS PDT POS PRP PRP$ RB RBR RBS RP SYM
    TO UH VB VBD VBG VBN VBP VBZ WDT WP WP$ WRB ``""".split()  # noqa: SIM905
TAG_IDS = {tag: tag_id for tag_id, tag in enumerate(_PENN_TAGS, start=1)}
"""Any other tag has id 0."""

_LENGTH_BUCKET_COUNT = 9

TRAIT_CARDINALITIES: dict[str, int] = {
    "tag": len(TAG_IDS) + 1,
    "capital": 2,
    "upper": 2,
    "starts_line": 2,
    "first_line": 2,
    "seen_before": 2,
    "line_length": _LENGTH_BUCKET_COUNT,
    "slide_length": _LENGTH_BUCKET_COUNT,
}
"""The number of distinct values of each trait, in column order."""


def compute_word_traits(lines: Sequence[Sequence[str]], tags: Sequence[Sequence[str]]) -> np.ndarray:
    """Return one slide's traits, as int16 of shape (word_count, trait_count). `tags` has the same shape as `lines`."""
    select_columns = itemgetter(*TRAIT_CARDINALITIES)
    rows, seen_words = [], set()
    slide_length_bucket = _get_length_bucket(sum(map(len, lines)))
    for line_index, (line, line_tags) in enumerate(zip(lines, tags, strict=True)):
        for word_index, (word, tag) in enumerate(zip(line, line_tags, strict=True)):
            traits = {
                "tag": TAG_IDS.get(tag, 0),
                "capital": word[:1].isupper(),
                "upper": len(word) > 1 and word.isupper(),
                "starts_line": word_index == 0,
                "first_line": line_index == 0,
                "seen_before": word.lower() in seen_words,
                "line_length": _get_length_bucket(len(line)),
                "slide_length": slide_length_bucket,
            }
            rows.append(select_columns(traits))
            seen_words.add(word.lower())
    return np.array(rows, np.int16)


def _get_length_bucket(length: int) -> int:
    """Return floor(log2(`length`)), capped at the last bucket."""
    return min(length.bit_length(), _LENGTH_BUCKET_COUNT) - 1
