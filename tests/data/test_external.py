import numpy as np
import pytest

from foldstack.config.experiment import DataSettings
from foldstack.data.external import read_predictions
from foldstack.data.reading import read_training_data
from foldstack.errors import FoldstackError

OOF = "id,fold,y\nc,-1,\n7,1,0.25\n007,0,0.5\n"


def write_and_read_predictions(directory, content, folds=(0, 1, -1)):
    (directory / "train.csv").write_text("id,text,y\n007,a,1\n7,b,2\nc,c,3\n")
    (directory / "oof.csv").write_text(content)
    train = read_training_data(
        DataSettings(train=str(directory / "train.csv"), id="id", text="text", targets="y"), per_word=False
    )
    return read_predictions(str(directory / "oof.csv"), train, ["y"], "utf-8", folds and np.array(folds))


@pytest.mark.parametrize("content", [OOF, OOF.replace("c,-1,\n", "other,3,1\n")])
def test_predictions_are_joined_by_id_and_optional_for_fold_minus_one(content, tmp_path):
    np.testing.assert_array_equal(write_and_read_predictions(tmp_path, content), [[0.5], [0.25], [np.nan]])


def test_predictions_for_test_rows_need_no_fold_column(tmp_path):
    assert write_and_read_predictions(tmp_path, "y,id\n3,c\n1,007\n2,7\n", None).tolist() == [[1], [2], [3]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (OOF.replace("7,1", "7,0"), 'line 3: id "7" is in fold 0, but this experiment has it in fold 1'),
        (OOF.replace("007,0,0.5\n", ""), r'lacks 1 of the ids in .*: "007"'),
        (OOF.replace("0.25", "nan"), 'line 3: "y" is "nan", not a number'),
        (OOF.replace("0.25", ""), 'line 3: id "7" has an empty score'),
        (OOF + "7,1,0.3\n", 'line 5: duplicate id "7"'),
        (OOF.replace("fold", "part"), 'no column "fold"'),
    ],
)
def test_invalid_predictions_are_rejected_with_their_location(content, message, tmp_path):
    with pytest.raises(FoldstackError, match=message):
        write_and_read_predictions(tmp_path, content)


def test_repeated_word_ids_are_matched_in_order(tmp_path):
    (tmp_path / "words.txt").write_text("S-0-0-0\ta\t0\nS-0-0-1\tb\t1\n")
    (tmp_path / "oof.csv").write_text("id,fold,score\nS-0-0-1,0,2\nS-0-0-1,1,4\nS-0-0-0,0,1\nS-0-0-0,1,3\n")
    train = read_training_data(DataSettings(train=[str(tmp_path / "words.txt")] * 2), per_word=True)
    scores = read_predictions(str(tmp_path / "oof.csv"), train, ["score"], "utf-8", np.array([0, 1]))
    assert scores.ravel().tolist() == [1, 2, 3, 4]
