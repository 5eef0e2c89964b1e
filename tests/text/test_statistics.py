import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldstack.text.references import ReferenceText
from foldstack.text.similarity import compute_context_features, compute_passage_features
from foldstack.text.statistics import CONTEXT_COLUMNS, PASSAGE_COLUMNS, STYLE_COLUMNS, compute_statistics
from foldstack.text.style import compute_style_features

PASSAGE = "Bees gather nectar from flowers. Workers build the comb from wax. The queen lays eggs in spring."

word_strategy = st.sampled_from([*PASSAGE.split(), '"', "?", "zebra", "nectr"])
text_strategy = st.lists(word_strategy, max_size=20).map(" ".join) | st.text()


def assert_features(text, passage=None, context=None, **expected):
    passages, contexts = (None if reference is None else [reference] for reference in (passage, context))
    row = compute_statistics([text], passages, contexts).iloc[0]
    assert row[list(expected)].to_dict() == pytest.approx(expected)


def test_style_features_match_a_worked_example():
    assert_features(
        "Why do cats purr, NASA? Because cats purr!",
        characters=42,
        words=8,
        distinct_words=6,
        sentences=2,
        longest_sentence=5,
        stop_word_share=3 / 8,
        repeated_bigram_share=1 / 8,
        commas=1,
        question_marks=1,
        capitals=6,
        starts_with_capital=1,
        connectives=1,
    )


def test_typos_are_counted_without_a_dictionary():
    assert_features("It is sooo good , i think.We dont. no", unlikely_spellings=2, typing_slips=4)
    assert_features("It is so good, I think. We don't. No", unlikely_spellings=0, typing_slips=0)


def test_overlap_features_match_a_worked_example():
    assert_features(
        "He bought a red pen yesterday.",
        "She bought a red pen two years ago.",
        shared_words=4,
        new_words=2,
        shared_bigrams=3,
        shared_trigram_share=2 / 4,
        longest_copied_run=4,
        copied_share=4 / 6,
        own_words=2,
    )


def test_text_equal_to_the_passage_is_fully_copied():
    assert_features(PASSAGE, PASSAGE, copied_share=1, passage_cosine=1, copied_sentences=3, new_words=0, own_words=0)


def test_quoted_and_unquoted_copying_are_distinguished():
    text = "“Bees gather nectar from flowers” yes. Workers build the comb."
    assert_features(text, PASSAGE, copied_share=0.9, quoted_share=0.5, unquoted_copied_share=0.4)


def test_absent_words_are_classified_as_inflected_misspelled_or_novel():
    assert_features("gathering necatr flwers honey", PASSAGE, inflected_words=1, misspelled_words=2, novel_words=1)


def test_alignment_features_reflect_the_sentence_order_of_the_passage():
    assert_features("Bees like nectar. Wax makes a comb.", PASSAGE, source_sentences=2, source_order=1, source_jumps=0)
    assert_features("Eggs need a queen. Bees like nectar.", PASSAGE, source_order=-1, source_jumps=1)


def test_words_copied_from_the_context_are_not_original():
    text, question = "Insects make their honey slowly", "How do insects make their honey?"
    assert_features(text, PASSAGE, own_words=5, novel_words=4)
    assert_features(text, PASSAGE, question, own_words=1, novel_words=1, context_longest_run=4, context_recall=1)


def test_columns_depend_only_on_which_inputs_are_none():
    text_only, all_inputs = compute_statistics([], None, None), compute_statistics([], [], [])
    assert set(text_only.columns) < set(all_inputs.columns)
    assert all_inputs.columns.is_unique
    assert list(all_inputs.columns) == list(compute_statistics(["Bees."], [PASSAGE], ["Why?"]).columns)


def test_every_computed_feature_has_a_stored_column():
    reference = ReferenceText(PASSAGE)
    assert compute_style_features("Bees.").keys() == set(STYLE_COLUMNS)
    assert compute_passage_features("Bees.", reference, reference).keys() == set(PASSAGE_COLUMNS)
    assert compute_context_features("Bees.", reference).keys() == set(CONTEXT_COLUMNS)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.tuples(text_strategy, text_strategy, text_strategy), min_size=1, max_size=4))
def test_features_are_finite_and_independent_of_other_rows(rows):
    batch_table = compute_statistics(*zip(*rows, strict=True))
    single_row_tables = [compute_statistics([text], [passage], [context]) for text, passage, context in rows]
    pd.testing.assert_frame_equal(batch_table, pd.concat(single_row_tables, ignore_index=True), check_exact=True)
    assert set(batch_table.dtypes) == {np.dtype(np.float32)}
    assert np.isfinite(batch_table.to_numpy()).all()
