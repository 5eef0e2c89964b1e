import numpy as np
import pandas as pd
import pytest

from foldstack.config.experiment import DataSettings
from foldstack.data.reading import convert_frame, read_prediction_data, read_training_data, stream_prediction_data
from foldstack.data.rows import Rows
from foldstack.data.writing import write_submission
from foldstack.errors import FoldstackError

TAGGED = (
    "S-0-0-0\tNew York\tB|I|O|O\t1|1|2\t0.5\t\n"
    'S-0-0-1\t"\tO|O|O|O\t0|0|4\t0.0\t\n'
    "S-0-1-2\tnull\tB|O|O|O\t1|0|3\t0.25\tNN\n"
    "\n"
    "S-1-0-0\t7\tB|B|B|B\t4|0|0\t1.0\t\n"
    "\n"
)


def write_word_files(directory, *contents):
    for index, content in enumerate(contents):
        (directory / f"{index}.txt").write_text(content)
    return DataSettings(train=[str(directory / f"{index}.txt") for index in range(len(contents))])


@pytest.mark.parametrize("content", [TAGGED, "Slides\n\n" + TAGGED.replace("\n", "\r\n"), TAGGED.replace("\n\n", "\n")])
def test_a_tagged_file_gives_slides_lines_scores_and_votes(content, tmp_path):
    train = read_training_data(write_word_files(tmp_path, content), per_word=True)
    assert train.columns["text"].to_pylist() == ['New\xa0York "\nnull', "7"]
    assert train.sizes.tolist() == Rows.from_columns(train.columns, per_word=True).sizes.tolist() == [3, 1]
    assert train.targets["score"].cast("float64").to_pylist() == [0.5, 0, 0.25, 1]
    assert train.votes.tolist() == [[1, 1, 0, 0], [0, 0, 0, 0], [1, 0, 0, 0], [1, 1, 1, 1]]


def test_files_may_repeat_ids_and_differ_in_annotators(tmp_path):
    train = read_training_data(write_word_files(tmp_path, TAGGED, "S-0-0-0\tAgain\tB|O\n"), per_word=True)
    assert train.ids.to_pylist().count("S-0-0-0") == 2
    np.testing.assert_array_equal(train.votes[-1], [1, 0, np.nan, np.nan])
    assert train.targets["score"][-1].as_py() == "0.5"
    assert train.locations[2].endswith("1.txt, line 1")


def test_a_plain_file_gets_ids_that_continue_across_chunks(tmp_path):
    data = write_word_files(tmp_path, "word\tscore\nF-16-3\t0,5\njet\t1\n\n\nflies\t0\n")
    train = read_training_data(data, per_word=True)
    assert train.words == [["F-16-3", "jet"], ["flies"]]
    assert train.votes is None
    streamed_ids = [*chunk.ids.to_pylist() for chunk in stream_prediction_data(data.train, data, True, {}, max_rows=1)]
    assert streamed_ids == train.ids.to_pylist() == ["S-0-0-0", "S-0-0-1", "S-1-0-0"]


def test_a_submission_has_the_inputs_ids_words_and_blank_lines(tmp_path):
    data = write_word_files(tmp_path, 'S-0-0-0\tNew York\t\nS-0-0-1\t"\t\n\nS-1-0-0\t7\t\n')
    test = read_prediction_data(data.train, data, True, {})
    assert test.targets is None
    write_submission(tmp_path / "out.txt", test.ids, test.words, np.float32([[0.1], [0.25], [1]]))
    assert (tmp_path / "out.txt").read_text() == 'S-0-0-0\tNew York\t0.1\nS-0-0-1\t"\t0.25\n\nS-1-0-0\t7\t1\n\n'


def test_a_frame_is_split_at_whitespace():
    dataset = convert_frame(
        pd.DataFrame({"text": [" Big  news\r\n\r\ntoday "]}), DataSettings(train="-"), True, {}, None
    )
    assert dataset.columns["text"].to_pylist() == ["Big news\ntoday"]
    assert dataset.ids.to_pylist() == ["S-0-0-0", "S-0-0-1", "S-0-2-2"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n", "has no words"),
        ("a\t0\nb\thigh\n", 'line 2: the score is "high", not a number'),
        ("a\t0\n\nb\t3\n", "line 3: the score is 3. Scale"),
        (TAGGED + "stray\t1\n", 'line 7: "stray" is not a word id'),
    ],
)
def test_an_invalid_word_file_is_rejected_with_the_line_number(content, message, tmp_path):
    with pytest.raises(FoldstackError, match=message):
        read_training_data(write_word_files(tmp_path, content), per_word=True)
