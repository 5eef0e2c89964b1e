import numpy as np
import pandas as pd
import pytest

from foldstack.config.experiment import DataSettings
from foldstack.data.reading import read_training_data
from foldstack.errors import FoldstackError
from foldstack.tasks.labels import compute_strata, encode_labels, infer_task
from foldstack.tasks.task import Task

NAN = np.nan


@pytest.fixture
def create_dataset(tmp_path):
    def create_dataset(*columns, positive=None, separator=","):
        targets = dict(zip("abc", columns, strict=False))
        pd.DataFrame({"text": "t", **targets}).to_csv(tmp_path / "t.csv", index=False, sep=separator)
        data = DataSettings(train=str(tmp_path / "t.csv"), text="text", targets=list(targets), positive=positive)
        return data, read_training_data(data, per_word=False)

    return create_dataset


@pytest.fixture
def infer_and_encode(create_dataset):
    def infer_and_encode(name, *columns, **options):
        data, train = create_dataset(*columns, **options)
        task = infer_task(name, data, train)
        return task, encode_labels(task, train)

    return infer_and_encode


@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        (["1e-1", "−2", "", "+.5"], ",", [0.1, -2, NAN, 0.5]),
        (["1,125", "0,5"], ",", [1.125, 0.5]),
        (["1,125", "2"], ";", [1.125, 2]),
        (["1.125", "2.5"], ";", [1.125, 2.5]),
        (["1.125", "2.375"], ";", [1.125, 2.375]),
    ],
)
def test_scores_may_have_either_decimal_mark(infer_and_encode, cells, separator, expected):
    _, labels = infer_and_encode("regression", cells, separator=separator)
    np.testing.assert_array_equal(labels[:, 0], np.float32(expected))


@pytest.mark.parametrize(
    ("cells", "positive", "pair"),
    [
        (["1", "1", "0"], None, ("0", "1")),
        (["TRUE", "TRUE", "FALSE"], None, ("FALSE", "TRUE")),
        (["spam", "spam", "not spam"], None, ("not spam", "spam")),
        (["ham", "ham", "spam"], None, ("ham", "spam")),
        (["ham", "ham", "spam"], "HAM", ("spam", "ham")),
        (["1.0", "0.0", "0.0"], "0", ("1.0", "0.0")),
    ],
)
def test_the_positive_label_is_configured_or_conventional_or_less_frequent(infer_and_encode, cells, positive, pair):
    task, labels = infer_and_encode("binary", cells, positive=positive)
    assert task.classes == (pair,)
    assert labels[:, 0].tolist() == [cell == pair[1] for cell in cells]


def test_an_assumed_positive_label_is_logged(infer_and_encode, caplog):
    infer_and_encode("binary", ["yes", "no"])
    assert not caplog.text
    infer_and_encode("binary", ["ham", "ham", "spam"])
    assert 'assumed to be "spam"' in caplog.text


def test_variants_merge_into_the_most_frequent_spelling_with_a_warning(infer_and_encode, caplog):
    task, labels = infer_and_encode(
        "multiclass", ["top  up", "Top up", "Top up ", "NA", "NA", "007", "7", "7.0", "7", ""]
    )
    assert task.outputs == ("007", "7", "NA", "Top up")
    assert labels[:-1].argmax(axis=1).tolist() == [3, 3, 3, 2, 2, 0, 1, 1, 1]
    assert np.isnan(labels[-1]).all()
    assert '"7.0" as "7"' in caplog.text


@pytest.mark.parametrize(("name", "cells"), [("multiclass", ["10", "9", "B", "b"]), ("binary", ["x", "X", "z", "z"])])
def test_classes_do_not_depend_on_row_order(infer_and_encode, name, cells):
    assert infer_and_encode(name, cells)[0] == infer_and_encode(name, cells[::-1])[0]


def test_numeric_classes_are_in_numeric_order(infer_and_encode):
    assert infer_and_encode("multiclass", ["10", "9", "-1"])[0].outputs == ("-1", "9", "10")


def test_multilabel_columns_may_be_soft_and_blank_is_unknown(infer_and_encode):
    task, labels = infer_and_encode("multilabel", ["0.25", "1", ""], ["no", "", "yes"])
    assert task.classes == (("0", "1"), ("no", "yes"))
    np.testing.assert_array_equal(labels, [[0.25, 0], [1, NAN], [NAN, 1]])


def test_several_multiclass_columns_are_probabilities(infer_and_encode):
    task, labels = infer_and_encode("multiclass", ["0.33", "1", ""], ["0.33", "", ""], ["0.33", "0", ""])
    assert task.outputs == ("a", "b", "c")
    np.testing.assert_allclose(labels, [[1 / 3] * 3, [1, 0, 0], [NAN] * 3], rtol=1e-6)


def test_an_unseen_test_class_is_encoded_as_all_zeros(infer_and_encode, create_dataset, caplog):
    task, _ = infer_and_encode("multiclass", ["cat", "dog"])
    assert encode_labels(task, create_dataset(["DOG", "emu"])[1]).tolist() == [[0, 1], [0, 0]]
    assert 'lacks: "emu"' in caplog.text
    assert encode_labels(task, create_dataset(["", ""])[1]) is None


def test_a_binary_test_label_may_be_a_synonym_but_nothing_else(infer_and_encode, create_dataset):
    task, _ = infer_and_encode("binary", ["0", "1"])
    assert encode_labels(task, create_dataset(["TRUE", "false"])[1]).tolist() == [[1], [0]]
    with pytest.raises(FoldstackError, match='line 3: target "a" is "-1", but its labels are "0", "1"'):
        encode_labels(task, create_dataset(["1", "-1"])[1])


@pytest.mark.parametrize(
    ("name", "columns", "message"),
    [
        ("regression", [["1", "n/a", "n/a"]], r'line 3: target "a" is "n/a", not a number \(2 invalid rows\)'),
        ("regression", [["1", "inf"]], '"inf", not a number'),
        ("regression", [["1", "1e99"]], '"1e99", too large'),
        ("regression", [["1,250", "980"]], "could have a decimal mark or a thousands separator"),
        ("regression", [["1,5", "1.250"]], "could have a decimal mark or a thousands separator"),
        ("regression", [["1", "2"], ["2", "2.0"]], 'target "b" has only one value'),
        ("regression", [["", ""]], "empty in every row"),
        ("binary", [["a", "b", "a", "b", "c"]], 'line 6: target "a" is "c", but it can have only two labels'),
        ("binary", [["0.5", "1.5"]], "Probabilities must be between 0 and 1"),
        ("multilabel", [["x", ""]], r"only one value.*empty cell means unknown"),
        ("multiclass", [["cat", "Cat"]], "only one value"),
        ("multiclass", [["1", "0"], ["1", "1"]], "line 2.*not probabilities that sum to 1"),
        ("multiclass", [["en", "id"]], 'named "id"'),
    ],
)
def test_invalid_labels_are_rejected_with_the_cause(infer_and_encode, name, columns, message):
    with pytest.raises(FoldstackError, match=message):
        infer_and_encode(name, *columns)


def test_a_positive_label_must_exist(infer_and_encode):
    with pytest.raises(FoldstackError, match=r'data\.positive is "spma"'):
        infer_and_encode("binary", ["ham", "spam"], positive="spma")


def test_scores_are_stratified_by_decile_and_unlabeled_rows_get_stratum_zero():
    labels = np.float32([*np.arange(100) ** 3, NAN])[:, None]
    assert compute_strata(Task("regression", ("y",)), labels, np.ones(101, int)).tolist() == [
        *np.arange(100) // 10 + 1,
        0,
    ]


def test_slides_are_stratified_by_their_mean_score():
    labels = np.float32([[0], [1], [0.5], [0.1], [NAN]])
    assert compute_strata(Task("words", ("score",)), labels, np.array([2, 1, 1, 1])).tolist() == [2, 2, 1, 0]


def test_rare_label_sets_are_stratified_by_their_rarest_label():
    labels = np.float32([[1, 0, 0]] * 10 + [[1, 1, 0]] * 10 + [[1, 0, 1], [0, 1, 1]])
    strata = compute_strata(Task("multilabel", ("a", "b", "c")), labels, np.ones(22, int))
    assert pd.factorize(strata)[0].tolist() == [0] * 10 + [1] * 10 + [2, 2]
