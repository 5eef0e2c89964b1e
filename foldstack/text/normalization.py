"""Word splitting and spelling normalization, which increase the coverage of pretrained word vectors."""

import re
from collections.abc import Container, Iterator

from foldstack.text.tokens import stem_word, tokenize_cased

_IRREGULAR_CONTRACTIONS = {
    "ain't": ["is", "not"],
    "can't": ["can", "not"],
    "let's": ["let", "us"],
    "shan't": ["shall", "not"],
    "won't": ["will", "not"],
    "y'all": ["you", "all"],
}
# "'s" is ambiguous ("is", "has" or a possessive), so it is split off but not expanded.
_SUFFIX_EXPANSIONS = {"n't": "not", "'re": "are", "'ve": "have", "'ll": "will", "'d": "would", "'m": "am", "'s": "'s"}
_SUFFIX_PATTERN = re.compile("|".join(_SUFFIX_EXPANSIONS))
_CONTRACTION_PATTERN = re.compile(f"(.+?)((?:{_SUFFIX_PATTERN.pattern})+)", re.IGNORECASE)
_DIGIT_PATTERN = re.compile(r"\d")


def split_words(text: str, normalize: bool) -> list[str]:
    """Split `text` at whitespace. With `normalize`, also split off punctuation and expand English contractions."""
    if not normalize:
        return text.split()
    return [*(_expand_contraction(token) if "'" in token else (token,)) for token in tokenize_cased(text)]


def _expand_contraction(token: str) -> list[str]:
    if token.lower() in _IRREGULAR_CONTRACTIONS:
        return _IRREGULAR_CONTRACTIONS[token.lower()]
    if match := _CONTRACTION_PATTERN.fullmatch(token):
        return [match[1], *(_SUFFIX_EXPANSIONS[suffix] for suffix in _SUFFIX_PATTERN.findall(match[2].lower()))]
    return [token]


def generate_spellings(word: str, normalize: bool) -> Iterator[str]:
    """Yield the keys under which to look up the vector of `word`, in order of preference."""
    yield word
    if normalize:
        yield from (word.lower(), word.capitalize(), word.upper())
        yield _DIGIT_PATTERN.sub("#", word)  # Google's word2vec file stores 2018 as ####.
        yield stem_word(word.lower())


def find_spelling(word: str, vocabulary: Container[str], normalize: bool) -> str | None:
    """Return the first spelling of `word` that is in `vocabulary`, or None."""
    return next((spelling for spelling in generate_spellings(word, normalize) if spelling in vocabulary), None)
