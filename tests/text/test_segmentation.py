import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldstack.text.segmentation import MAX_SEGMENT_BYTES, find_sentence_spans


def segment_text(text):
    return [text[span] for span in find_sentence_spans(text)]


@pytest.mark.parametrize(
    "annotated_text",
    [
        "It rained.| Did it?| Yes!",
        "students write like this.| and like this",
        "Dr. Lee met J. K. Rowling in the U.S. on Monday, e.g. at 3.30 sharp.| So did I.| Good.",
        'He said "Stop."| "Why?" she asked.',
        "A heading|\n\n  and a line|\r\nand another",
        "今天下雨。|“真的吗？”|是的！",
        "Wait...| what?!| No.",
    ],
)
def test_text_is_split_at_the_annotated_sentence_boundaries(annotated_text):
    assert segment_text(annotated_text.replace("|", "")) == [sentence.strip() for sentence in annotated_text.split("|")]


def test_long_sentence_is_split_at_a_comma_in_preference_to_a_space():
    clause = "word " * 49 + "end,"
    assert segment_text(f"{clause} {clause}") == [clause, clause]
    assert {word for segment in segment_text("unbroken " * 200) for word in segment.split()} == {"unbroken"}


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.tuples(st.text('aB .,!?"\n。字😀') | st.text(), st.sampled_from([1, 1, 150])), max_size=4))
def test_segments_cover_the_text_and_respect_the_byte_limit(repeated_strings):
    text = "".join(string * repeat_count for string, repeat_count in repeated_strings)
    segments = segment_text(text)
    assert "".join("".join(segments).split()) == "".join(text.split())
    assert all(
        0 < len(segment.encode()) <= MAX_SEGMENT_BYTES and segment == segment.strip() and "\n" not in segment
        for segment in segments
    )
