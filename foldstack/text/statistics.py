"""The table of style and similarity features that tree and linear models use."""

from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter

import numpy as np
import pandas as pd

from foldstack.text.references import get_reference, iter_rows_by_reference
from foldstack.text.similarity import compute_context_features, compute_passage_features
from foldstack.text.style import compute_style_features

# Part of the bundle format: stored models index these columns by position. Do not rename, reorder or insert columns.
STYLE_COLUMNS = (
    "characters",
    "words",
    "distinct_words",
    "distinct_word_share",
    "distinct_content_words",
    "distinct_stop_words",
    "repeated_content_share",
    "repeated_bigram_share",
    "stop_word_share",
    "mean_word_length",
    "long_word_share",
    "sentences",
    "mean_sentence_length",
    "longest_sentence",
    "line_breaks",
    "punctuation_share",
    "commas",
    "question_marks",
    "exclamation_marks",
    "quotation_marks",
    "brackets",
    "numbers",
    "capitals",
    "capital_share",
    "capitalised_word_share",
    "starts_with_capital",
    "ends_with_punctuation",
    "connectives",
    "connective_share",
    "first_person",
    "second_person",
    "unlikely_spellings",
    "typing_slips",
)
PASSAGE_COLUMNS = (
    "longest_copied_run",
    "shared_words",
    "new_words",
    "shared_word_share",
    "shared_bigrams",
    "new_bigrams",
    "shared_bigram_share",
    "shared_trigrams",
    "new_trigrams",
    "shared_trigram_share",
    "copied_share",
    "long_copied_share",
    "quoted_share",
    "unquoted_copied_share",
    "own_words",
    "own_vocabulary_letters",
    "own_mean_word_length",
    "own_stop_words",
    "own_shared_stems",
    "longest_own_run",
    "inflected_words",
    "misspelled_words",
    "misspelled_share",
    "novel_words",
    "novel_share",
    "novel_long_words",
    "novel_suffixed_words",
    "novel_mean_word_length",
    "shared_stems",
    "passage_cosine",
    "passage_coverage",
    "densest_part_share",
    "shared_stem_bigram_share",
    "recombined_stems",
    "mean_sentence_similarity",
    "greatest_sentence_similarity",
    "source_sentences",
    "source_jumps",
    "source_order",
    "copied_sentences",
    "own_sentences",
    "sentence_cohesion",
)
CONTEXT_COLUMNS = (
    "context_longest_run",
    "context_bigram_share",
    "context_stem_share",
    "context_recall",
)


def compute_statistics(
    texts: Sequence[str], passages: Sequence[str] | None, contexts: Sequence[str] | None
) -> pd.DataFrame:
    """Return one row of finite float32 features per text. No row depends on another row.

    The columns are `STYLE_COLUMNS`, then `PASSAGE_COLUMNS` unless `passages` is None, then `CONTEXT_COLUMNS` unless
    `contexts` is None.
    """
    tables = [_build_table(STYLE_COLUMNS, len(texts), enumerate(map(compute_style_features, texts)))]
    if passages is not None:
        context_texts = [""] * len(texts) if contexts is None else list(contexts)
        rows = (
            (row_index, compute_passage_features(text, passage, get_reference(context_texts[row_index])))
            for row_index, text, passage in iter_rows_by_reference(texts, passages)
        )
        tables.append(_build_table(PASSAGE_COLUMNS, len(texts), rows))
    if contexts is not None:
        rows = (
            (row_index, compute_context_features(text, context))
            for row_index, text, context in iter_rows_by_reference(texts, contexts)
        )
        tables.append(_build_table(CONTEXT_COLUMNS, len(texts), rows))
    return pd.concat(tables, axis=1)


def _build_table(
    columns: Sequence[str], row_count: int, rows: Iterable[tuple[int, Mapping[str, float]]]
) -> pd.DataFrame:
    """Stream `rows`, which are (index, features) pairs, into an array. A million dictionaries would take gigabytes."""
    select_columns = itemgetter(*columns)
    values = np.empty((row_count, len(columns)), np.float32)
    for row_index, features in rows:
        values[row_index] = select_columns(features)
    return pd.DataFrame(values, columns=list(columns), copy=False)
