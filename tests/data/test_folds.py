import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import StratifiedGroupKFold

from foldstack.config.experiment import DataSettings
from foldstack.data.folds import assign_folds, count_cross_fold_duplicates
from foldstack.data.reading import read_training_data
from foldstack.data.splitting import split_groups
from foldstack.errors import FoldstackError


@pytest.fixture
def create_dataset(tmp_path):
    def create_dataset(**columns):
        row_count = len(next(iter(columns.values())))
        frame = pd.DataFrame({"text": [f"text {i}" for i in range(row_count)], "y": 1} | columns)
        frame.to_csv(tmp_path / "train.csv", index=False)
        roles = {name: name for name in columns}
        return read_training_data(
            DataSettings(train=str(tmp_path / "train.csv"), targets="y", **{"text": "text"} | roles), per_word=False
        )

    return create_dataset


def get_folds(train, folds=2):
    return assign_folds(train, np.zeros(len(train.sizes), int), folds, "utf-8").tolist()


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.integers(0, 6), min_size=5, max_size=80), st.integers(2, 5))
def test_ungrouped_folds_differ_by_at_most_one_row_in_size_and_in_each_class(strata, fold_count):
    folds = split_groups(np.arange(len(strata)), np.array(strata), fold_count)
    table = pd.crosstab(np.array(strata), folds).to_numpy()
    assert table.shape[1] == fold_count
    assert np.ptp(table, axis=1).max() <= 1
    assert np.ptp(table.sum(axis=0)) <= 1


def test_grouped_folds_are_about_as_balanced_as_stratified_group_kfold():
    rng = np.random.default_rng(0)
    groups = pd.factorize(rng.integers(0, 150, 3000) ** 2 // 150)[0]
    strata = (rng.random(3000) < rng.beta(1, 4, 150)[groups]).astype(int) * rng.integers(1, 4, 3000)
    sklearn_folds = np.empty(3000, int)
    for fold, (_, indices) in enumerate(StratifiedGroupKFold(5).split(strata, strata, groups)):
        sklearn_folds[indices] = fold
    actual_folds = split_groups(groups, strata, 5)
    assert pd.Series(actual_folds).groupby(groups).nunique().max() == 1

    def measure_imbalance(folds):
        return pd.crosstab(strata, folds, normalize="index").std(axis=1).mean()

    assert measure_imbalance(actual_folds) <= measure_imbalance(sklearn_folds) + 0.005


def test_small_groups_balance_a_large_group_and_distribute_a_rare_class():
    groups = np.concatenate([np.zeros(15_000, int), 1 + np.arange(85_000) // 2])
    strata = np.zeros(100_000, int)
    strata[20_000:20_050:10] = 1
    folds = split_groups(groups, strata, 5)
    assert np.ptp(np.bincount(folds)) < 100
    assert sorted(folds[strata == 1]) == [0, 1, 2, 3, 4]
    assert (folds[::2] == folds[1::2]).all()


def test_groups_become_folds_in_sorted_order_if_their_counts_are_equal(create_dataset):
    train = create_dataset(group=["c", "a", "b", "a"])
    assert get_folds(train, 3) == [2, 0, 1, 0]
    with pytest.raises(FoldstackError, match=r"fewer groups \(3\) than folds \(4\)"):
        get_folds(train, 4)


def test_duplicates_share_a_fold_unless_they_are_empty_or_differ_in_passage(create_dataset):
    train = create_dataset(text=["same"] * 6 + ["", ""], passage=["p"] * 5 + ["q", "p", "p"])
    folds = get_folds(train, 4)
    assert len({*folds[:5]}) == 1
    assert len({*folds}) == 4
    assert count_cross_fold_duplicates(train, np.array(folds)) == 0


def test_groups_override_duplicates_and_cross_fold_duplicates_are_counted(create_dataset):
    train = create_dataset(text=["same", "same", "other", "other"], group=["a", "b", "b", ""])
    assert get_folds(train) == [0, 1, 1, 1]
    assert count_cross_fold_duplicates(train, np.array([0, 1, 1, 1])) == 2


@pytest.mark.parametrize(
    ("cells", "expected"),
    [(["3", "7.0", "-1"], [3, 7, -1]), (["B", "a", "b", "-1"], [1, 0, 1, -1]), (["-1", "0"], [-1, 0])],
)
def test_a_fold_column_overrides_the_fold_count(create_dataset, cells, expected):
    assert get_folds(create_dataset(fold=cells), 5) == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [([0, 0], "no rows to train"), ([-1, -1], "no rows to validate"), ([0, ""], "line 3"), (range(101), "101 folds")],
)
def test_an_invalid_fold_column_is_rejected(create_dataset, cells, message):
    with pytest.raises(FoldstackError, match=message):
        get_folds(create_dataset(fold=cells))


def test_new_rows_get_the_fold_of_their_group_then_of_a_duplicate_then_of_a_stable_hash(create_dataset, tmp_path):
    path = tmp_path / "folds.csv"
    path.write_text("id,fold\ngone,0\nb,5\na,2\n")
    ids = ["a", "b", "c", "d", "e", *(f"new{i}" for i in range(40))]
    texts = ["A", "B", "B", "B", "E", *ids[5:]]
    groups = ["g", "h", "g", "i", "i", *(f"pair{i // 2}" for i in range(40))]
    folds = get_folds(create_dataset(id=ids, text=texts, group=groups), str(path))
    assert folds[:5] == [2, 5, 2, 5, 5]
    assert folds[5::2] == folds[6::2]
    assert {*folds[5:]} == {2, 5}
    indices = [0, 1, *range(44, 20, -1)]
    subset = create_dataset(id=np.take(ids, indices), text=np.take(texts, indices), group=np.take(groups, indices))
    assert get_folds(subset, str(path)) == np.take(folds, indices).tolist()


def test_a_folds_file_with_no_matching_id_is_rejected(create_dataset, tmp_path):
    (tmp_path / "folds.csv").write_text("id,fold\nx,0\ny,1\n")
    with pytest.raises(FoldstackError, match="no id in common"):
        get_folds(create_dataset(id=["a", "b"]), str(tmp_path / "folds.csv"))
