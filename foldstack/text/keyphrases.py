"""RAKE keyphrase extraction (Rose et al., 2010), and the keyphrases that a text shares with a passage."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby

from foldstack.text.suffix_automaton import SuffixAutomaton
from foldstack.text.tokens import is_content_word

MIN_KEYPHRASE_LENGTH = 2


def extract_keyphrases(tokens: Sequence[str]) -> list[list[str]]:
    """Split `tokens` at stop words and punctuation."""
    return [list(group) for is_content, group in groupby(tokens, is_content_word) if is_content]


def score_keywords(tokens: Sequence[str]) -> dict[str, float]:
    """Return each content word's RAKE score, degree / frequency: the mean length of the keyphrases that contain it."""
    degrees: Counter[str] = Counter()
    for phrase in extract_keyphrases(tokens):
        for word in phrase:
            degrees[word] += len(phrase)
    frequencies = Counter(tokens)
    return {word: degrees[word] / frequencies[word] for word in degrees}


def find_shared_keyphrases(
    tokens: Sequence[str], passage_automaton: SuffixAutomaton, keyword_scores: Mapping[str, float]
) -> list[Sequence[str]]:
    """Return the spans of the keyphrases of `tokens` that occur in the passage, by descending `keyword_scores` sum."""
    shared_phrases = [
        *passage_automaton.find_shared_phrases(phrase, MIN_KEYPHRASE_LENGTH) for phrase in extract_keyphrases(tokens)
    ]
    return sorted(shared_phrases, key=lambda phrase: -sum(keyword_scores[word] for word in phrase))
