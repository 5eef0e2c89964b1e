from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldstack.config.loading import load_config, parse_config
from foldstack.errors import FoldstackError
from tests.experiment import DATA, NET, ROOT, TREES

BASE_CONFIG = {"task": "regression", "data": DATA, "models": {"trees": TREES}}
WORDS_CONFIG = {"task": "words", "data": {"train": "slides.txt"}}


def create_student(*teachers, **pseudo):
    return TREES | {"pseudo": {"rows": "test", "teachers": list(teachers), **pseudo}}


@pytest.mark.parametrize("path", [ROOT / "config.yaml", *ROOT.glob("recipes/*.yaml")], ids=lambda path: path.name)
def test_the_example_and_every_recipe_are_valid(path):
    assert load_config([path]).experiment.models


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"seed": 1}, 'seed is not a setting. Did you mean "seeds"?'),
        (
            {"data": DATA | {"join": {"file": "p.csv", "kye": "k"}}},
            'data.join.kye is not a setting. Did you mean "key"?',
        ),
        ({"data": {"train": "t.csv", "targets": "y"}}, "data.text is required."),
        ({"translations": {"de": {"beam": 2}}}, 'translations.de.beam is not a setting. Did you mean "beams"?'),
        ({"models": {"a": {"kind": "lightgmb"}}}, 'Did you mean "lightgbm"?'),
        ({"models": {"a": NET | {"epochs": -1}}}, "models.a.epochs is -1, but should be greater than 0."),
        ({"models": {"a": NET | {"pooling": "sum"}}}, "or 'attention', or be a plugin reference (my_file.py:Name)."),
        ({"models": {"a": NET | {"loss": "kl"}}}, 'loss "kl" is not a loss for task: regression'),
        ({"models": {"a": NET | {"target_weights": {"contnet": 2}}}}, 'Did you mean "content"?'),
        ({"models": {"a": NET}, "data": DATA | {"passage": None}}, "overlap is marks, which requires data.passage"),
        ({"models": {"a": {"like": "b"}, "b": {"like": "a"}}}, "cycle: a → b → a"),
        ({"models": {"a": TREES | {"inputs": "b"}, "b": create_student("a")}}, "dependency cycle"),
        ({"models": {"a": create_student("ensemble")}, "ensemble": {"members": "a"}}, "dependency cycle"),
        ({"models": {"trees": TREES, "b": TREES | {"inputs": "tree"}}}, 'no model "tree". Did you mean "trees"?'),
        ({"models": {"../a": TREES}}, "is not a valid name"),
        ({"models": {"a": TREES, "A": TREES}}, "two models are named"),
        ({"models": {"a": TREES | {"sweep": {"rounds": list(range(1, 2000))}}}}, "The limit is 1,000"),
        ({"folds": 1}, "folds is 1, but should be an integer from 2 to 100"),
        ({"metric": "f1"}, 'metric "f1" is not a metric for task: regression'),
        ({"decision": {"threshold": 0.5}}, "does not apply to task: regression"),
        ({"decision": {"scale": [0, 3], "threshold": 0.5}}, "takes exactly one of"),
        ({"task": "binary"}, "data.targets has 2 columns, but task: binary takes one. Use task: multilabel."),
        ({"data": DATA | {"positive": "a"}}, "data.positive does not apply to task: regression"),
        ({"models": {"a": TREES | {"class_weights": "balanced"}}}, "a.class_weights does not apply to task"),
        ({"models": {"a": TREES | {"statistics": False}}}, "models.a.statistics is false"),
        ({"models": {"a": {"kind": "external", "oof": "o.csv", "refit": True}}}, "a.refit does not apply to kind"),
        ({"models": {"a": {"kind": "bilstm", "vectors": "v", "vector_weights": [1, 2]}}}, "one weight per file"),
        ({"models": {"a": NET | {"per_annotator": True}}}, "per_annotator requires task: words"),
        ({"task": "multilabel", "models": {"a": NET | {"rotation": 30}}}, "requires task: regression with two"),
        (WORDS_CONFIG | {"models": {"a": {"kind": "tfidf"}}}, "does not support task: words"),
        (WORDS_CONFIG | {"models": {"a": {"kind": "frozen", "backbone": "b"}}}, "does not support task: words"),
        (WORDS_CONFIG | {"models": {"a": {"kind": "bilstm", "vectors": "v"}}}, "does not support task: words"),
    ],
)
def test_an_invalid_setting_is_reported_with_its_key_and_a_fix(overrides, message):
    with pytest.raises(FoldstackError) as error:
        parse_config(BASE_CONFIG | overrides)
    assert message in str(error.value)


def test_variants_are_named_by_their_values_in_any_order():
    sweep = {"pooling": [["mean", "max"]], "learning_rate": [1e-5, 3.0e-5]}
    dependencies = parse_config(
        BASE_CONFIG | {"models": {"net": NET, "try": {"like": "net", "sweep": sweep}, "s": TREES | {"inputs": "try"}}}
    )
    names = ("try-learning_rate=1e-05-pooling=mean+max", "try-learning_rate=3e-05-pooling=mean+max")
    assert dependencies.get_inputs("s") == names
    assert [dependencies.experiment.models[name].learning_rate for name in names] == [1e-5, 3e-5]
    assert dependencies.experiment.models[names[0]].overlap == "marks"


def test_label_leakage_propagates_to_students_and_stackers():
    models = {
        "trees": TREES,
        "leak_free": create_student("trees"),
        "stack": TREES | {"inputs": "leak_free"},
        "stack_student": create_student("stack"),
        "leaky": create_student("trees", labelling="out_of_fold"),
        "leaky_student": create_student("leak_free", "leaky"),
        "leaky_stack": TREES | {"inputs": "leaky_student"},
    }
    dependencies = parse_config(BASE_CONFIG | {"models": models})
    assert [name for name in models if not dependencies.get_leakage_reason(name)] == ["trees", "leak_free", "stack"]


def test_a_tilde_expands_to_the_home_directory():
    assert parse_config(BASE_CONFIG | {"results": "~/out"}).experiment.results == str(Path.home() / "out")


def write_config_file(tmp_path, text) -> Path:
    (tmp_path / "config.yaml").write_bytes(text.encode())
    return tmp_path / "config.yaml"


def test_scalars_are_not_coerced_by_yaml_1_1_rules(tmp_path):
    text = "\ufefftask: binary\r\ndata: {train: a.csv, text: 007, targets: on, positive: no}\r\n"
    text += "models: {1: {kind: lightgbm, learning_rate: 2e-2}}\r\n"
    experiment = load_config([write_config_file(tmp_path, text)]).experiment
    assert (experiment.data.text, experiment.data.targets, experiment.data.positive) == ("007", ("on",), "no")
    assert experiment.models["1"].learning_rate == 0.02


def test_a_duplicate_model_name_is_rejected(tmp_path):
    with pytest.raises(FoldstackError, match='line 3: duplicate key "a"'):
        load_config([write_config_file(tmp_path, "models:\n  a: {kind: tfidf}\n  a: {kind: linear}\n")])


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda children: st.lists(children, max_size=2) | st.dictionaries(st.text(max_size=3), children, max_size=2),
    max_leaves=4,
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.sampled_from(["task", "metric", "decision", "data", "folds", "models", "ensemble", "translations"]),
    st.sampled_from(["kind", "like", "sweep", "pseudo", "pooling", "seeds"]),
    JSON_VALUES,
    st.booleans(),
)
def test_any_value_is_accepted_or_rejected_with_a_message(top_level_key, model_key, value, is_model_setting):
    overrides = {"models": {"a": NET | {model_key: value}}} if is_model_setting else {top_level_key: value}
    try:
        result = parse_config(BASE_CONFIG | overrides).experiment.task
    except FoldstackError as error:
        result = str(error)
    assert result == "regression" or "." in result
