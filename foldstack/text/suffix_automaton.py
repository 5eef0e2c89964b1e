"""Matching of the n-grams that a text shares with a reference, in time linear in both."""

from collections.abc import Sequence
from itertools import groupby


class SuffixAutomaton:
    """An index of every n-gram in `reference_tokens` (Blumer et al., 1985).

    A state represents the n-grams that have the same set of end positions. Its suffix link leads to the state of their
    longest suffix that has further end positions, where matching resumes when a match cannot be extended.
    """

    def __init__(self, reference_tokens: Sequence[str]) -> None:
        self._transitions: list[dict[str, int]] = [{}]
        self._suffix_links = [-1]
        self._max_lengths = [0]
        last_state = 0
        for token in reference_tokens:
            last_state = self._append_token(last_state, token)

    def _add_state(self, max_length: int, suffix_link: int, transitions: dict[str, int]) -> int:
        self._transitions.append(transitions)
        self._suffix_links.append(suffix_link)
        self._max_lengths.append(max_length)
        return len(self._transitions) - 1

    def _append_token(self, state: int, token: str) -> int:
        """Extend the reference, which ends at `state`, by `token`, and return its new last state."""
        new_state = self._add_state(self._max_lengths[state] + 1, 0, {})
        while state >= 0 and token not in self._transitions[state]:
            self._transitions[state][token] = new_state
            state = self._suffix_links[state]
        if state < 0:
            return new_state
        successor = self._transitions[state][token]
        if self._max_lengths[successor] == self._max_lengths[state] + 1:
            self._suffix_links[new_state] = successor
            return new_state
        clone = self._add_state(
            self._max_lengths[state] + 1, self._suffix_links[successor], self._transitions[successor].copy()
        )
        while state >= 0 and self._transitions[state][token] == successor:
            self._transitions[state][token] = clone
            state = self._suffix_links[state]
        self._suffix_links[successor] = self._suffix_links[new_state] = clone
        return new_state

    def compute_match_lengths(self, tokens: Sequence[str]) -> list[int]:
        """Return, for each token, the length of the longest shared n-gram that ends with it."""
        match_lengths = []
        state = length = 0
        for token in tokens:
            while state and token not in self._transitions[state]:
                state = self._suffix_links[state]
                length = self._max_lengths[state]
            if token in self._transitions[state]:
                state = self._transitions[state][token]
                length += 1
            match_lengths.append(length)
        return match_lengths

    def find_shared_ngrams(self, tokens: Sequence[str], ngram_size: int) -> list[Sequence[str]]:
        """Return the n-grams of `tokens` that occur in the reference, in the order of `tokens`."""
        match_lengths = self.compute_match_lengths(tokens)
        return [tokens[end - ngram_size : end] for end, length in enumerate(match_lengths, 1) if length >= ngram_size]

    def find_shared_phrases(self, tokens: Sequence[str], ngram_size: int) -> list[Sequence[str]]:
        """Return the shared n-grams, merging those that start at consecutive tokens."""
        phrases = []
        end = 0
        for is_shared, group in groupby(length >= ngram_size for length in self.compute_match_lengths(tokens)):
            start, end = end, end + len(list(group))
            if is_shared:
                phrases.append(tokens[start - ngram_size + 1 : end])
        return phrases

    def compute_cover_lengths(self, tokens: Sequence[str], max_length: int) -> list[int]:
        """Return, for each token, the length of the longest shared n-gram that covers it, up to `max_length`."""
        cover_lengths = [0] * len(tokens)
        for end, match_length in enumerate(self.compute_match_lengths(tokens), 1):
            length = min(match_length, max_length)
            for index in range(end - length, end):
                cover_lengths[index] = max(cover_lengths[index], length)
        return cover_lengths
