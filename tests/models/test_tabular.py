"""Behavior specific to the `lightgbm` and `linear` kinds."""

import numpy as np
import pyarrow as pa
import pytest

from foldstack.data.rows import Examples, Rows
from foldstack.errors import FoldstackError
from foldstack.models.base import RuntimeOptions, create_model
from foldstack.tasks.task import Task

REGRESSION = Task("regression", ("score",))
parametrize_kind = pytest.mark.parametrize("kind", ["lightgbm", "linear"])


def build_rows(inputs=(), **features):
    row_count = len([*inputs, *features.values()][0])
    columns = {f"features.{name}": values for name, values in features.items()}
    rows = Rows.from_columns({"text": [""] * row_count} | columns)
    return rows.append_inputs([np.float32(scores) for scores in inputs])


def fit_model(kind, rows, labels, task=REGRESSION, **settings):
    model = create_model({"kind": kind, "statistics": False} | settings, task, RuntimeOptions())
    model.fit([Examples(rows, np.float32(labels).reshape(len(rows), -1), np.ones(len(rows), np.float32))], 0)
    return model


@parametrize_kind
def test_categories_are_learned_and_an_unseen_category_is_treated_as_missing(kind, tmp_path):
    fit_model(kind, build_rows(school=["b", "a", "c", None] * 50), [1, 5, 2, 3] * 50).save(tmp_path)
    model = create_model({"kind": kind}, REGRESSION, RuntimeOptions())
    model.load(tmp_path)
    schools = pa.array(["c", "a", "b", None, "new"]).dictionary_encode()
    scores = model.predict(build_rows(school=schools))[:, 0]
    assert scores == pytest.approx([2, 5, 1, 3, 3], abs=0.1)
    assert scores[3] == scores[4]


@parametrize_kind
def test_missingness_of_a_number_is_a_feature(kind):
    model = fit_model(kind, build_rows(age=[1.0, 2.0, None, np.nan] * 50, blank=[np.nan] * 200), [0, 0, 4, 4] * 50)
    assert model.predict(build_rows(age=[1.0, None], blank=[7.0, 7.0]))[:, 0] == pytest.approx([0, 4], abs=0.1)


@parametrize_kind
def test_number_outside_the_training_range_is_clipped(kind):
    ages = np.linspace(0, 10, 200)
    boundary_score, outlier_score = fit_model(kind, build_rows(age=ages), ages).predict(build_rows(age=[10, 1e30]))
    assert boundary_score == outlier_score


def test_stacker_extrapolates_with_its_inputs():
    labels = np.linspace(0, 1, 200)[:, None]
    model = fit_model("lightgbm", build_rows([labels]), labels)
    assert model.predict(build_rows([[[9.0]]])) == pytest.approx(9, abs=0.1)


def test_boosting_from_a_constant_stays_within_the_label_range():
    labels = np.linspace(0, 1, 200)[:, None]
    model = fit_model("lightgbm", build_rows([labels]), labels, start="constant")
    assert model.predict(build_rows([[[9.0]]])) == pytest.approx(1, abs=0.1)


def test_stacker_corrects_a_bias_that_a_feature_explains():
    labels, school = np.random.default_rng(0).normal(size=(400, 1)), np.array(["a", "b"] * 200)
    rows = build_rows([labels + (school == "a")[:, None]], school=school)
    assert np.abs(fit_model("lightgbm", rows, labels).predict(rows) - labels).mean() < 0.05


def test_stacker_with_many_classes_selects_the_informative_input():
    generator, task = np.random.default_rng(0), Task("multiclass", ("y",), (tuple("abcdefghijkl"),))
    labels, random_labels = np.eye(12)[generator.integers(12, size=(2, 600))]
    rows = build_rows([0.4 * labels + 0.05, 0.88 * random_labels + 0.01])
    scores = fit_model("lightgbm", rows[:400], labels[:400], task, rounds=100, learning_rate=0.3).predict(rows[400:])
    assert (scores.argmax(axis=1) == labels[400:].argmax(axis=1)).mean() > 0.9


def test_alias_in_params_overrides_the_default():
    ages = np.arange(100.0)
    model = fit_model("lightgbm", build_rows(age=ages), ages, params={"min_child_samples": 60})
    assert model.predict(build_rows(age=[0.0, 99.0])) == pytest.approx(49.5)


def predict_with_params(params):
    generator = np.random.default_rng(0)
    ages, heights = generator.normal(size=(2, 200))
    rows = build_rows(age=ages, height=heights)
    return fit_model("lightgbm", rows, ages + generator.normal(size=200), rounds=10, params=params).predict(rows)


@pytest.mark.parametrize("name", ["subsample", "bagging_fraction", "sub_row", "bagging"])
def test_subsample_alone_samples_rows_in_every_round(name):
    scores = predict_with_params({name: 0.5})
    assert np.array_equal(scores, predict_with_params({"bagging_fraction": 0.5, "bagging_freq": 1}))
    assert not np.array_equal(scores, predict_with_params({}))
    assert not np.array_equal(scores, predict_with_params({name: 0.5, "subsample_freq": 5}))


@pytest.mark.parametrize("value", [True, "true", False])
def test_force_row_wise_trains_the_same_trees(value):
    assert predict_with_params({"force_row_wise": value}) == pytest.approx(predict_with_params({}), abs=1e-6)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"max_depth": "deep"}, "rejected `params`.*max_depth should be of type int"),
        ({"feature_fraction": 2}, "rejected `params`.*feature_fraction"),
        ({"max_depth": {"a": 1}}, "rejected `params`.*max_depth"),
    ],
)
def test_invalid_param_values_are_rejected_with_a_reason(params, message):
    with pytest.raises(FoldstackError, match=message):
        fit_model("lightgbm", build_rows(age=np.arange(50.0)), np.arange(50), params=params)
