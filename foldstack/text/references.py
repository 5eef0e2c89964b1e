"""Reference texts (passages and contexts), each indexed once for all the texts that are compared with it."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

from foldstack.text.keyphrases import score_keywords
from foldstack.text.suffix_automaton import SuffixAutomaton
from foldstack.text.tokens import is_word, split_sentences, stem_content_words, tokenize

SECTION_COUNT = 20
# A shorter word is one edit away from too many other words. The deletion variants of a word take quadratic memory.
_FUZZY_MATCH_LENGTHS = range(4, 40)


class ReferenceText:
    """A tokenized passage or context. Each index over its tokens is built on first access."""

    def __init__(self, text: str) -> None:
        self.tokens = tokenize(text)

    @cached_property
    def token_automaton(self) -> SuffixAutomaton:
        return SuffixAutomaton(self.tokens)

    @cached_property
    def keyword_scores(self) -> dict[str, float]:
        return score_keywords(self.tokens)

    @cached_property
    def word_automaton(self) -> SuffixAutomaton:
        """The automaton without punctuation, which writers often change when they copy."""
        return SuffixAutomaton(list(filter(is_word, self.tokens)))

    @cached_property
    def vocabulary(self) -> frozenset[str]:
        return frozenset(self.tokens)

    @cached_property
    def stems(self) -> list[str]:
        return stem_content_words(self.tokens)

    @cached_property
    def stem_counts(self) -> Counter[str]:
        return Counter(self.stems)

    @cached_property
    def stem_automaton(self) -> SuffixAutomaton:
        return SuffixAutomaton(self.stems)

    @cached_property
    def stem_norm(self) -> float:
        """The Euclidean norm of `stem_counts`."""
        return math.hypot(*self.stem_counts.values())

    @cached_property
    def sentence_indices_by_stem(self) -> dict[str, list[int]]:
        sentence_indices = defaultdict(list)
        for sentence_index, sentence in enumerate(split_sentences(self.tokens)):
            for stem in dict.fromkeys(stem_content_words(sentence)):
                sentence_indices[stem].append(sentence_index)
        return dict(sentence_indices)

    @cached_property
    def section_counts_by_stem(self) -> dict[str, Counter[int]]:
        """The count of each stem in each of `SECTION_COUNT` equal sections of `stems`."""
        section_counts: dict[str, Counter[int]] = defaultdict(Counter)
        for index, stem in enumerate(self.stems):
            section_counts[stem][index * SECTION_COUNT // len(self.stems)] += 1
        return dict(section_counts)

    @cached_property
    def _deletion_variants(self) -> set[str]:
        return {*_generate_deletion_variants(word) for word in self.vocabulary}

    def has_fuzzy_match(self, word: str) -> bool:
        """Return whether `word` equals a reference token after deleting at most one character from each."""
        return not self._deletion_variants.isdisjoint(_generate_deletion_variants(word))


def _generate_deletion_variants(word: str) -> list[str]:
    """Return `word` with each single character deleted, and `word` itself."""
    if len(word) not in _FUZZY_MATCH_LENGTHS:
        return []
    return [word[:index] + word[index + 1 :] for index in range(len(word) + 1)]


@lru_cache(maxsize=32)
def get_reference(text: str) -> ReferenceText:
    return ReferenceText(text)


def iter_rows_by_reference(
    texts: Sequence[str], reference_texts: Sequence[str]
) -> Iterator[tuple[int, str, ReferenceText]]:
    """Yield each row's index, text and reference.

    Rows are grouped by reference, so each reference is indexed once even if there are more than the LRU cache holds.
    """
    rows_by_reference = defaultdict(list)
    for row_index, (text, reference_text) in enumerate(zip(texts, reference_texts, strict=True)):
        rows_by_reference[reference_text].append((row_index, text))
    for reference_text, rows in rows_by_reference.items():
        reference = get_reference(reference_text)
        for row_index, text in rows:
            yield row_index, text, reference
