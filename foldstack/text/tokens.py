"""Word tokenization, sentence splitting, stemming and stop words, with no data download."""

from collections.abc import Sequence
from functools import cache, lru_cache

import regex  # type: ignore[import-untyped]
lazy from nltk.stem.snowball import EnglishStemmer
lazy from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

_UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTERS = rf"[^\W{_UNSPACED_SCRIPTS}]+"
# `re` has no script properties, and its \w excludes combining marks, such as Devanagari's vowel signs.
_TOKEN_PATTERN = regex.compile(rf"\d+(?:[.,]\d+)+|{_LETTERS}(?:'{_LETTERS})*|\S")
_ASCII_QUOTES = str.maketrans("‘’‚‛ʼ“”„‟«»", '\'\'\'\'\'""""""')
_SENTENCE_TERMINATORS = frozenset(".!?…。！？।؟")


def _normalize_quotes(text: str) -> str:
    """Replace typographic quotes with ASCII quotes, preserving character offsets."""
    return text if text.isascii() else text.translate(_ASCII_QUOTES)


def tokenize_cased(text: str) -> list[str]:
    """Split `text` into words, numbers and single punctuation marks.

    In scripts that are written without spaces, each character is a token.
    """
    return _TOKEN_PATTERN.findall(_normalize_quotes(text))


def tokenize(text: str) -> list[str]:
    """Return the tokens of `text` in lowercase."""
    return [token.lower() for token in tokenize_cased(text)]


def find_token_ends(text: str) -> list[int]:
    """Return the exclusive end offset in `text` of each token."""
    return [match.end() for match in _TOKEN_PATTERN.finditer(_normalize_quotes(text))]


def is_word(token: str) -> bool:
    return token[0].isalnum()


def split_sentences(tokens: Sequence[str]) -> list[list[str]]:
    """Group the words in `tokens` by sentence, dropping punctuation and empty sentences."""
    sentences: list[list[str]] = [[]]
    for token in tokens:
        if token in _SENTENCE_TERMINATORS:
            sentences.append([])
        elif is_word(token):
            sentences[-1].append(token)
    return [sentence for sentence in sentences if sentence]


def is_content_word(token: str) -> bool:
    """Return whether the lowercase `token` is a word and not an English stop word."""
    return token not in ENGLISH_STOP_WORDS and is_word(token)


@cache
def _get_stemmer() -> EnglishStemmer:
    return EnglishStemmer()


@lru_cache(maxsize=1 << 17)
def stem_word(word: str) -> str:
    return _get_stemmer().stem(word)


def stem_content_words(tokens: Sequence[str]) -> list[str]:
    return [stem_word(token) for token in tokens if is_content_word(token)]
