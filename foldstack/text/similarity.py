"""Similarity features of a text and its passage or context: copied spans, new vocabulary and passage coverage.

No feature is a count divided by the passage's length. With the count, that ratio would identify the passage, and a
model would learn per-passage effects that do not generalize to a new passage.
"""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import compress, groupby, pairwise

from foldstack.text.references import SECTION_COUNT, ReferenceText
from foldstack.text.style import MIN_LONG_WORD_LENGTH, compute_ratio
from foldstack.text.tokens import is_content_word, is_word, split_sentences, stem_content_words, stem_word, tokenize

MIN_COPY_LENGTH = 4  # Words.
MIN_LONG_COPY_LENGTH = 8  # Words.
MIN_NOVEL_WORD_LENGTH = 4  # Characters.


def compute_passage_features(text: str, passage: ReferenceText, context: ReferenceText) -> dict[str, float]:
    """Compare `text` with `passage`. Words copied from `context`, such as a restated question, are not original."""
    tokens = tokenize(text)
    sentences = split_sentences(tokens)
    words = [*sentence for sentence in sentences]
    passage_cover_lengths = passage.word_automaton.compute_cover_lengths(words, MIN_LONG_COPY_LENGTH)
    context_cover_lengths = context.word_automaton.compute_cover_lengths(words, MIN_COPY_LENGTH)
    cover_lengths = map(max, passage_cover_lengths, context_cover_lengths, strict=True)
    return {
        **_compute_ngram_features(words, passage),
        **_compute_copy_features(passage_cover_lengths, _flag_quoted_words(tokens)),
        **_compute_originality_features(words, [length < MIN_COPY_LENGTH for length in cover_lengths], passage),
        **_compute_vocabulary_features(words, passage, context),
        **_compute_coverage_features(stem_content_words(words), passage),
        **_compute_alignment_features(sentences, passage_cover_lengths, passage),
    }


def compute_context_features(text: str, context: ReferenceText) -> dict[str, float]:
    words = list(filter(is_word, tokenize(text)))
    stems = stem_content_words(words)
    match_lengths = context.word_automaton.compute_match_lengths(words)
    return {
        "context_longest_run": max(match_lengths, default=0),
        "context_bigram_share": compute_ratio(sum(length >= 2 for length in match_lengths), len(words) - 1),
        "context_stem_share": compute_ratio(sum(stem in context.stem_counts for stem in stems), len(stems)),
        "context_recall": compute_ratio(len(context.stem_counts.keys() & stems), len(context.stem_counts)),
    }


def _compute_ngram_features(words: list[str], passage: ReferenceText) -> dict[str, float]:
    match_lengths = passage.word_automaton.compute_match_lengths(words)
    features: dict[str, float] = {"longest_copied_run": max(match_lengths, default=0)}
    for size, ngram_name in enumerate(("word", "bigram", "trigram"), 1):
        is_shared_by_ngram = {
            tuple(words[end - size : end]): match_lengths[end - 1] >= size for end in range(size, len(words) + 1)
        }
        shared_count = sum(is_shared_by_ngram.values())
        features[f"shared_{ngram_name}s"] = shared_count
        features[f"new_{ngram_name}s"] = len(is_shared_by_ngram) - shared_count
        features[f"shared_{ngram_name}_share"] = compute_ratio(shared_count, len(is_shared_by_ngram))
    return features


def _flag_quoted_words(tokens: Sequence[str]) -> list[bool]:
    """Return, for each word in `tokens`, whether it is inside double quotes."""
    quoted_mask = []
    is_quoted = False
    for token in tokens:
        is_quoted ^= token == '"'
        if is_word(token):
            quoted_mask.append(is_quoted)
    return quoted_mask


def _compute_copy_features(cover_lengths: list[int], quoted_mask: list[bool]) -> dict[str, float]:
    word_count = len(cover_lengths)
    copied_mask = [length >= MIN_COPY_LENGTH for length in cover_lengths]
    unquoted_copied_count = sum(
        is_copied and not is_quoted for is_copied, is_quoted in zip(copied_mask, quoted_mask, strict=True)
    )
    return {
        "copied_share": compute_ratio(sum(copied_mask), word_count),
        "long_copied_share": compute_ratio(cover_lengths.count(MIN_LONG_COPY_LENGTH), word_count),
        "quoted_share": compute_ratio(sum(quoted_mask), word_count),
        "unquoted_copied_share": compute_ratio(unquoted_copied_count, word_count),
    }


def _compute_originality_features(
    words: list[str], original_mask: list[bool], passage: ReferenceText
) -> dict[str, float]:
    original_words = list(compress(words, original_mask))
    return {
        "own_words": len(original_words),
        "own_vocabulary_letters": sum(map(len, set(original_words))),
        "own_mean_word_length": compute_ratio(sum(map(len, original_words)), len(original_words)),
        "own_stop_words": sum(not is_content_word(word) for word in set(original_words)),
        "own_shared_stems": sum(stem in passage.stem_counts for stem in set(stem_content_words(original_words))),
        "longest_own_run": max((sum(group) for _, group in groupby(original_mask)), default=0),
    }


def _compute_vocabulary_features(words: list[str], passage: ReferenceText, context: ReferenceText) -> dict[str, float]:
    """Classify the content words that are in neither `passage` nor `context` as inflected, misspelled or novel."""
    content_words = set(filter(is_content_word, words))
    absent_words = content_words - passage.vocabulary - context.vocabulary
    inflected_words = {word for word in absent_words if stem_word(word) in passage.stem_counts}
    misspelled_words = set(filter(passage.has_fuzzy_match, absent_words - inflected_words))
    novel_words = {
        word for word in absent_words - inflected_words - misspelled_words if len(word) >= MIN_NOVEL_WORD_LENGTH
    }
    return {
        "inflected_words": len(inflected_words),
        "misspelled_words": len(misspelled_words),
        "misspelled_share": compute_ratio(len(misspelled_words), len(content_words)),
        "novel_words": len(novel_words),
        "novel_share": compute_ratio(len(novel_words), len(content_words)),
        "novel_long_words": sum(len(word) >= MIN_LONG_WORD_LENGTH for word in novel_words),
        # A suffix that the stemmer removes indicates a derived word that is probably spelled correctly.
        "novel_suffixed_words": sum(len(word) - len(stem_word(word)) >= 2 for word in novel_words),
        "novel_mean_word_length": compute_ratio(sum(map(len, novel_words)), len(novel_words)),
    }


def _compute_coverage_features(stems: list[str], passage: ReferenceText) -> dict[str, float]:
    stem_counts = Counter(stems)
    shared_stems = [stem for stem in stem_counts if stem in passage.stem_counts]
    dot_product = sum(stem_counts[stem] * passage.stem_counts[stem] for stem in shared_stems)
    # Each shared stem has weight 1, divided among the passage's sections in proportion to its counts.
    section_weights = [0.0] * SECTION_COUNT
    for stem in shared_stems:
        for section_index, count in passage.section_counts_by_stem[stem].items():
            section_weights[section_index] += count / passage.stem_counts[stem]
    match_lengths = passage.stem_automaton.compute_match_lengths(stems)
    return {
        "shared_stems": len(shared_stems),
        "passage_cosine": compute_ratio(dot_product, math.hypot(*stem_counts.values()) * passage.stem_norm),
        "passage_coverage": sum(min(weight, 1) for weight in section_weights) / SECTION_COUNT,
        "densest_part_share": compute_ratio(max(section_weights), len(shared_stems)),
        "shared_stem_bigram_share": compute_ratio(sum(length >= 2 for length in match_lengths), len(stems) - 1),
        "recombined_stems": sum(previous > 0 and current == 1 for previous, current in pairwise(match_lengths)),
    }


def _compute_alignment_features(
    sentences: list[list[str]], cover_lengths: list[int], passage: ReferenceText
) -> dict[str, float]:
    """Align each of `sentences` with the first sentence of `passage` that shares the most stems with it."""
    aligned_indices = []
    similarities = []
    copied_fractions = []
    start = 0
    stem_sets = [set(stem_content_words(sentence)) for sentence in sentences]
    for sentence, stems in zip(sentences, stem_sets, strict=True):
        shared_counts = Counter(index for stem in stems for index in passage.sentence_indices_by_stem.get(stem, ()))
        max_shared_count = max(shared_counts.values(), default=0)
        similarities.append(compute_ratio(max_shared_count, len(stems)))
        if max_shared_count >= 2:
            aligned_indices.append(min(index for index, count in shared_counts.items() if count == max_shared_count))
        copied_count = sum(length >= MIN_COPY_LENGTH for length in cover_lengths[start : start + len(sentence)])
        copied_fractions.append(copied_count / len(sentence))
        start += len(sentence)
    index_steps = [current - previous for previous, current in pairwise(aligned_indices)]
    overlap_coefficients = [
        compute_ratio(len(previous & current), min(len(previous), len(current)))
        for previous, current in pairwise(stem_sets)
    ]
    return {
        "mean_sentence_similarity": compute_ratio(sum(similarities), len(sentences)),
        "greatest_sentence_similarity": max(similarities, default=0),
        "source_sentences": len(set(aligned_indices)),
        "source_jumps": sum(abs(step) > 1 for step in index_steps),
        "source_order": compute_ratio(sum((step > 0) - (step < 0) for step in index_steps), len(index_steps)),
        "copied_sentences": sum(fraction > 0.75 for fraction in copied_fractions),
        "own_sentences": sum(fraction < 0.25 for fraction in copied_fractions),
        "sentence_cohesion": compute_ratio(sum(overlap_coefficients), len(overlap_coefficients)),
    }
