import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldstack.text.normalization import find_spelling, split_words


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Why don’t they?", "Why do not they ?"),
        ("I can't, and WON'T.", "I can not , and will not ."),
        ("She shouldn't've", "She should not have"),
        ("India's (best) 3.5", "India 's ( best ) 3.5"),
        ("at five o'clock", "at five o'clock"),
    ],
)
def test_normalization_expands_contractions_and_splits_off_punctuation(text, expected):
    assert split_words(text, normalize=True) == expected.split()


def test_words_are_unchanged_without_normalization():
    assert split_words("Why  don't\nthey?", normalize=False) == ["Why", "don't", "they?"]
    assert find_spelling("Paris", {"paris"}, normalize=False) is None


def test_lookup_falls_back_to_case_variants_then_the_stem():
    assert find_spelling("Runs", {"Runs", "runs", "run"}, normalize=True) == "Runs"
    assert find_spelling("Runs", {"runs", "run"}, normalize=True) == "runs"
    assert find_spelling("Runs", {"run"}, normalize=True) == "run"
    assert find_spelling("nasa", {"NASA"}, normalize=True) == "NASA"
    assert find_spelling("2018", {"####"}, normalize=True) == "####"
    assert find_spelling("Runs", {"walk"}, normalize=True) is None


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text(st.sampled_from("nNt'’sdl .?é"), max_size=20))
def test_no_word_is_empty_or_contains_whitespace(text):
    assert all(word and word.split() == [word] for word in split_words(text, normalize=True))
