import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldstack.text import references
from foldstack.text.overlap import MAX_MARK_LENGTH, compute_overlap_marks, format_overlaps
from foldstack.text.suffix_automaton import SuffixAutomaton

TEXT = "He bought a red pen yesterday."
PASSAGE = "She bought a red pen two years ago."
FORMS = ["words", "ngrams", "phrases", "keyphrases"]

hypothesis_settings = settings(derandomize=True, deadline=None, max_examples=150)
abc_strings = st.text("abc", max_size=25)


def format_marks(text, passage):
    return "".join(map(str, compute_overlap_marks([text], [passage])[0]))


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ("words", "bought | a | red | pen | ."),
        ("ngrams", "bought a | a red | red pen"),
        ("phrases", "bought a red pen"),
        ("keyphrases", "red pen"),
    ],
)
def test_each_form_matches_its_worked_example(form, expected):
    assert format_overlaps(form, [TEXT], [PASSAGE]) == [expected]


def test_marks_match_the_worked_example_and_whitespace_gets_the_next_mark():
    #                                      He bought a red pen yesterday.
    assert format_marks(TEXT, PASSAGE) == "004444444444444444400000000001"


def test_ngram_size_sets_the_span_length():
    assert format_overlaps("ngrams", [TEXT], [PASSAGE], ngram_size=3) == ["bought a red | a red pen"]


def test_repeated_spans_are_deduplicated():
    assert format_overlaps("words", ["pen red pen"], [PASSAGE]) == ["pen | red"]


def test_a_gap_in_the_shared_trigrams_starts_a_new_phrase():
    assert format_overlaps("phrases", ["a b c d e f"], ["d e f x a b c"]) == ["a b c | d e f"]


def test_keyphrases_are_split_at_stop_words_and_sorted_by_score():
    text = "The red pen and the deep blue sea"
    assert format_overlaps("keyphrases", [text], [text]) == ["deep blue sea | red pen"]


def test_matching_ignores_case_and_quote_style():
    assert format_overlaps("phrases", ["“DON’T Go”"], ['"don\'t go"']) == ['" don\'t go "']


@pytest.mark.parametrize(
    ("text", "passage", "expected"),
    [
        ("Élan naïf", "un élan", "élan"),
        ("लाल किताब", "मेरी किताब", "किताब"),
        ("他买了红笔", "她的红笔", "红 | 笔"),
        ("It costs 3.50", "3.50 or 3", "3.50"),
    ],
)
def test_words_are_matched_in_any_script(text, passage, expected):
    assert format_overlaps("words", [text], [passage]) == [expected]


def test_marks_stay_aligned_when_lowercasing_changes_the_length():
    assert format_marks("İİ pen ", PASSAGE) == "0011110"


@pytest.mark.parametrize("form", FORMS)
def test_empty_texts_and_passages_have_no_overlap(form):
    assert format_overlaps(form, ["", TEXT, " \n"], [PASSAGE, "", ""]) == ["", "", ""]
    assert format_overlaps(form, [], []) == []


def test_a_long_repetitive_text_is_one_phrase():
    text = " ".join(["word"] * 20_000)
    assert format_overlaps("phrases", [text], ["word " * 6_000]) == [text]
    assert set(format_marks(text, "word " * 6_000)) == {str(MAX_MARK_LENGTH)}


def test_interleaved_passages_are_each_indexed_once(monkeypatch):
    indexed_passages = []
    monkeypatch.setattr(
        references, "SuffixAutomaton", lambda tokens: indexed_passages.append(tokens) or SuffixAutomaton(tokens)
    )
    passages = [f"interleaved{index}" for index in range(100)] * 3
    assert format_overlaps("words", passages, passages) == passages
    assert len(indexed_passages) == 100


def test_computing_marks_imports_neither_nltk_nor_sklearn():
    code = (
        "import sys, foldstack.text.overlap as overlap; overlap.compute_overlap_marks(['a pen'], ['a pen']);"
        "sys.exit('nltk' in sys.modules or 'sklearn' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@hypothesis_settings
@given(abc_strings, abc_strings)
def test_match_lengths_equal_a_brute_force_substring_search(text, passage):
    expected = [max(n for n in range(end + 1) if text[end - n : end] in passage) for end in range(1, len(text) + 1)]
    assert SuffixAutomaton(passage).compute_match_lengths(text) == expected


@hypothesis_settings
@given(abc_strings, abc_strings)
def test_marks_equal_a_brute_force_ngram_search(text, passage):
    spans = [(start, start + n) for n in range(1, MAX_MARK_LENGTH + 1) for start in range(len(text) - n + 1)]
    shared_spans = [range(start, end) for start, end in spans if text[start:end] in passage]
    expected = [max((len(span) for span in shared_spans if index in span), default=0) for index in range(len(text))]
    assert compute_overlap_marks([" ".join(text)], [" ".join(passage)])[0][::2].tolist() == expected


@hypothesis_settings
@given(st.text(), st.text())
def test_any_text_gets_one_mark_per_character(text, passage):
    (marks,) = compute_overlap_marks([text], [passage])
    assert (marks.shape, marks.dtype) == ((len(text),), np.uint8)
