"""Features of a single text: length, punctuation, capitalization, vocabulary and probable typos."""

import re
from itertools import pairwise

from foldstack.text.tokens import is_content_word, is_word, split_sentences, tokenize_cased

MIN_LONG_WORD_LENGTH = 7
_CONNECTIVES = frozenset(
    """additionally also although because besides consequently finally first firstly furthermore hence however instead
    lastly meanwhile moreover nevertheless next otherwise overall second secondly since so then therefore third though
    thus unless whereas which while""".split()  # noqa: SIM905
)
_FIRST_PERSON_WORDS = frozenset({"i", "i'm", "i've", "me", "my", "our", "us", "we"})
_SECOND_PERSON_WORDS = frozenset({"you", "you're", "your"})
_MISSING_APOSTROPHE_WORDS = frozenset(
    "arent cant couldnt didnt doesnt dont im isnt ive shouldnt thats theyre wasnt werent wouldnt youre".split()  # noqa: SIM905
)
_UNLIKELY_LETTERS_PATTERN = re.compile(r"([a-z])\1\1|[bcdfghj-np-tv-xz]{6}|[aeiou]{4}|q[a-tv-z]")
_SPACING_ERROR_PATTERN = re.compile(r" [,.;?!]|[,.;?!](?<=[a-z]{2}.)[A-Za-z]")
_LOWERCASE_START_PATTERN = re.compile(r"[.?!] +[a-z]")


def compute_ratio(numerator: float, denominator: float) -> float:
    """Return `numerator / denominator`, or 0 if `denominator` is not positive."""
    return numerator / denominator if denominator > 0 else 0.0


def compute_style_features(text: str) -> dict[str, float]:
    cased_tokens = tokenize_cased(text)
    tokens = [token.lower() for token in cased_tokens]
    sentences = split_sentences(tokens)
    words = [*sentence for sentence in sentences]
    content_words = list(filter(is_content_word, words))
    word_lengths = list(map(len, words))
    distinct_word_count = len(set(words))
    distinct_content_count = len(set(content_words))
    distinct_bigram_count = len(set(pairwise(words)))
    uppercase_count = sum(map(str.isupper, text))
    connective_count = sum(map(_CONNECTIVES.__contains__, words))
    missing_apostrophe_count = sum(map(_MISSING_APOSTROPHE_WORDS.__contains__, words))
    case_error_count = len(_LOWERCASE_START_PATTERN.findall(text)) + cased_tokens.count("i")
    return {
        "characters": len(text),
        "words": len(words),
        "distinct_words": distinct_word_count,
        "distinct_word_share": compute_ratio(distinct_word_count, len(words)),
        "distinct_content_words": distinct_content_count,
        "distinct_stop_words": distinct_word_count - distinct_content_count,
        "repeated_content_share": compute_ratio(len(content_words) - distinct_content_count, len(content_words)),
        "repeated_bigram_share": compute_ratio(len(words) - 1 - distinct_bigram_count, len(words)),
        "stop_word_share": compute_ratio(len(words) - len(content_words), len(words)),
        "mean_word_length": compute_ratio(sum(word_lengths), len(words)),
        "long_word_share": compute_ratio(sum(length >= MIN_LONG_WORD_LENGTH for length in word_lengths), len(words)),
        "sentences": len(sentences),
        "mean_sentence_length": compute_ratio(len(words), len(sentences)),
        "longest_sentence": max(map(len, sentences), default=0),
        "line_breaks": text.strip().count("\n"),
        "punctuation_share": compute_ratio(len(tokens) - len(words), len(tokens)),
        "commas": tokens.count(","),
        "question_marks": tokens.count("?"),
        "exclamation_marks": tokens.count("!"),
        "quotation_marks": tokens.count('"'),
        "brackets": tokens.count("("),
        "numbers": sum(map(str.isdigit, words)),
        "capitals": uppercase_count,
        "capital_share": compute_ratio(uppercase_count, len(text)),
        "capitalised_word_share": compute_ratio(sum(map(str.istitle, cased_tokens)), len(words)),
        "starts_with_capital": text.lstrip()[:1].isupper(),
        "ends_with_punctuation": bool(tokens) and not is_word(tokens[-1]),
        "connectives": connective_count,
        "connective_share": compute_ratio(connective_count, len(words)),
        "first_person": sum(map(_FIRST_PERSON_WORDS.__contains__, words)),
        "second_person": sum(map(_SECOND_PERSON_WORDS.__contains__, words)),
        "unlikely_spellings": len(_UNLIKELY_LETTERS_PATTERN.findall(text)) + missing_apostrophe_count,
        "typing_slips": len(_SPACING_ERROR_PATTERN.findall(text)) + case_error_count,
    }
