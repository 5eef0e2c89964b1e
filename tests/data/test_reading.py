from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from foldstack.config.experiment import DataSettings
from foldstack.data.reading import (
    convert_frame,
    get_feature_types,
    read_prediction_data,
    read_training_data,
    stream_prediction_data,
)
from foldstack.errors import FoldstackError

ESSAYS = "id,key,text,score\na,p2,one,1\nb,p1,two,2\nc,p2,three,3\n"
PROMPTS = "key,title,question,source\np0,Unused,Who?,Zero.\np1,Rome,Why?,First.\np2,,How?,Second.\n"
JOIN_SETTINGS = {"join": {"file": "prompts.csv", "key": "key"}, "context": ["title", "question"], "passage": "source"}


@pytest.fixture(autouse=True)
def _change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_inputs(train=ESSAYS, prompts=PROMPTS, **settings):
    Path("train.csv").write_text(train)
    Path("prompts.csv").write_text(prompts)
    return DataSettings(**{"train": "train.csv", "id": "id", "text": "text", "targets": "score"} | settings)


def test_a_join_gives_the_same_arrays_as_a_table_that_has_the_columns():
    joined = read_training_data(write_inputs(**JOIN_SETTINGS), per_word=False)
    assert joined.columns["context"].to_pylist() == ["How?", "Rome\nWhy?", "How?"]
    assert joined.columns["passage"].dictionary.to_pylist() == ["Second.", "First."]
    pd.read_csv("train.csv").merge(pd.read_csv("prompts.csv")).to_csv("merged.csv")
    data = write_inputs(**JOIN_SETTINGS)
    Path("prompts.csv").unlink()
    assert read_prediction_data(["merged.csv"], data, False, {}, include_labels=False).columns == joined.columns


def test_a_join_spans_chunks_and_matches_key_variants():
    rows = "".join(f"{i},{'P1' if i < 9000 else 'p2'},t,{i}\n" for i in range(9010))
    train = read_training_data(
        write_inputs("id,key,text,score\n" + rows, PROMPTS + "p1,Rome,Why?,First.\n", **JOIN_SETTINGS), per_word=False
    )
    assert train.columns["passage"].to_pylist() == ["First."] * 9000 + ["Second."] * 10


def test_new_passages_come_from_another_file_or_frame():
    data = write_inputs(**JOIN_SETTINGS)
    essays = pd.DataFrame({"Text": ["new", None], "key": [9.0, 9.0]})
    prompts = pd.DataFrame({"key": [9], "title": ["T"], "question": ["Q"], "source": ["Ninth."]})
    essays.assign(id=["x", "y"]).to_csv("new.csv")
    prompts.to_csv("more.csv")
    from_files = read_prediction_data(["new.csv"], data, False, {}, join_paths=["more.csv"])
    assert from_files.columns["passage"].to_pylist() == ["Ninth."] * 2
    assert from_files.targets is None
    assert convert_frame(essays, data, False, {}, prompts).columns == from_files.columns
    with pytest.raises(FoldstackError, match=r'no column "title".*join a table'):
        convert_frame(essays, data, False, {}, None)


def test_an_optional_joined_column_is_blank_for_an_unknown_key():
    data = write_inputs(join=JOIN_SETTINGS["join"], slices="title")
    Path("new.csv").write_text("id,key,text\nx,p1,a\ny,p7,b\n")
    assert read_prediction_data(["new.csv"], data, False, {}).slices["title"].to_pylist() == ["Rome", ""]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"train": ESSAYS + "a,p1,four,4\n"}, 'line 5: duplicate id "a", first seen at train.csv, line 2'),
        ({"train": ESSAYS + ",p1,four,4\n"}, 'line 5: the id "id" is empty'),
        ({"train": ESSAYS + "d,p9,four,4\n", **JOIN_SETTINGS}, 'line 5: key "p9" is not in prompts.csv'),
        ({"prompts": PROMPTS.replace("First.", ""), **JOIN_SETTINGS}, 'line 3: key "p1" has an empty passage'),
        ({"prompts": PROMPTS + "p1,a,b,c\n", **JOIN_SETTINGS}, 'line 5: key "p1" is also at prompts.csv, line 3'),
        ({**JOIN_SETTINGS, "passage": "story"}, r'no column "story".*prompts.csv lacks it too'),
        ({"features": "score"}, '"score" is also an input'),
        ({"train": "id,text,score,w\na,b,1,-1\n", "weight": "w"}, 'line 2: weight "w" is -1'),
        ({"train": "id,text,score\na,,1\n"}, 'column "text" is empty in every row'),
    ],
)
def test_an_invalid_table_is_rejected_with_the_cause(overrides, message):
    with pytest.raises(FoldstackError, match=message):
        read_training_data(write_inputs(**overrides), per_word=False)


def test_features_keep_their_training_types_on_new_rows():
    train = "id,text,score,grade,zip,room\na,t,1,7,007,A\nb,u,2,N/A,120,2\n"
    data = write_inputs(train, features=["grade", "zip", "room"])
    types = get_feature_types(dataset := read_training_data(data, per_word=False))
    assert types == {"features.grade": "number", "features.zip": "category", "features.room": "category"}
    np.testing.assert_array_equal(dataset.columns["features.grade"], [7, np.nan])
    frame = pd.DataFrame({"text": ["v"], "grade": ["8,5"], "zip": [120], "room": [2.0]})
    columns = convert_frame(frame, data, False, types, None).columns
    assert [columns[name][0].as_py() for name in types] == [8.5, "120", "2"]
    with pytest.raises(FoldstackError, match='feature "grade" is "eight", not a number'):
        convert_frame(frame.assign(grade="eight"), data, False, types, None)


def test_row_numbers_continue_across_chunks_and_files():
    data = write_inputs(id=None)
    chunks = list(stream_prediction_data(["train.csv", "train.csv"], data, False, {}, include_labels=False, max_rows=2))
    assert [*chunk.ids.to_pylist() for chunk in chunks] == ["0", "1", "2", "3", "4", "5"]
    assert all(chunk.targets is None for chunk in chunks)


def test_a_test_file_has_all_of_the_targets_or_none():
    with pytest.raises(FoldstackError, match=r'no column "style".*all of the targets'):
        read_prediction_data(["train.csv"], write_inputs(targets=["score", "style"]), False, {})


def test_spelling_variants_of_a_group_are_merged():
    train = read_training_data(
        write_inputs(ESSAYS.replace("c,p2", "c,P2") + "d,p2,four,4\n", group="key"), per_word=False
    )
    assert train.groups.to_pylist() == ["p2", "p1", "p2", "p2"]
