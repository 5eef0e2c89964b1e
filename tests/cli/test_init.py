"""`foldstack init`, and the start-up cost of every command."""

import subprocess
import sys
from itertools import product
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from foldstack.cli.main import app
from foldstack.cli.presets import DatasetProfile, select_models
from foldstack.cli.task_detection import detect_task
from foldstack.cli.template import render_config
from foldstack.config.files import read_config_files
from foldstack.config.loading import load_config, parse_config
from foldstack.errors import FoldstackError
from foldstack.tasks.task import Task

ESSAYS = pd.DataFrame(
    {"essay": [f"essay {i}" for i in range(24)], "score": [1, 2, 3, 4] * 6, "class": ["a", "b", "c"] * 8}
)
TASKS = [
    Task("regression", ("a",)),
    Task("binary", ("a",), (("no", "yes"),)),
    Task("multiclass", ("a",), (tuple(map(str, range(77))),)),
    Task("words", ("score",)),
]


@pytest.fixture
def run_init(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ESSAYS.to_csv("essays.csv", index=False)
    return lambda arguments: CliRunner().invoke(app, ["init", *arguments.split()])


def create_targets(*columns):
    """Return a target column for each string of space-separated cells, in which "_" is a blank cell."""
    return {
        str(index): pa.array([cell.strip("_") for cell in column.split()], pa.large_string())
        for index, column in enumerate(columns)
    }


@pytest.mark.parametrize(
    ("columns", "expected_task"),
    [
        (["1 2 3 4 2"], "regression"),
        (["0,5 1,5 2,25 _"], "regression"),
        (["0.1 0.5 0.9", "3 1 2"], "regression"),
        (["0 1 1.0 _"], "binary"),
        (["Spam ham spam HAM"], "binary"),
        (["cat dog 7"], "multiclass"),
        (["01 02 03"], "multiclass"),
        (["1 0 0", "0 1 0", "0 0 1"], "multiclass"),
        (["0.2 0.5 0.9", "0.8 0.5 0.1"], "multiclass"),
        (["1 0 1 0", "0 1 1 0"], "multilabel"),
        (["yes no", "no no"], "multilabel"),
    ],
)
def test_the_task_is_detected_from_the_targets(columns, expected_task):
    assert detect_task(create_targets(*columns))[0] == expected_task


def test_targets_of_different_tasks_are_rejected():
    with pytest.raises(FoldstackError, match="no single task"):
        detect_task(create_targets("1 2 3 4", "a b c a"))


def test_init_reports_the_detected_task_and_limits_the_folds_to_the_group_count(run_init):
    result = run_init("essays.csv --text essay --target score --group class")
    experiment = load_config([Path("config.yaml")]).experiment
    assert (experiment.task, experiment.folds, experiment.ensemble.alpha) == ("regression", 3, "auto")
    assert "regression, as the target has 4 numeric values" in result.stdout
    assert "# decision: {scale: [1, 4]}" in Path("config.yaml").read_text()


def test_init_never_overwrites(run_init):
    Path("config.yaml").write_text("existing")
    result = run_init("essays.csv --text essay --target score")
    assert (result.exit_code, Path("config.yaml").read_text()) == (1, "existing")
    assert "never overwritten" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("essays.csv", '--text.* has "essay", "score", "class"'),
        ("essays.tsv", '--text.* has "essay", "score"'),
        ("absent.csv --text essay --target score", "no such file"),
        ("essays.csv --text essay --target scor", 'Did you mean "score"'),
        ("essays.csv --text essay --target score --id class", "duplicate id"),
        ("essays.csv --text essay --target class --task regression", "line 2.*not a number"),
        ("essays.csv --text essay --target score --join essays.csv", "must be used together"),
        ("essays.csv --text essay --target score --feature class --test essays.tsv", 'no column "class"'),
    ],
)
def test_invalid_input_produces_one_message_and_no_config(run_init, arguments, message):
    ESSAYS[["essay", "score"]].to_csv("essays.tsv", sep="\t", index=False)
    result = run_init(arguments)
    assert result.exit_code == 1
    assert pd.Series(result.stderr.splitlines()).str.contains(message).tolist() == [True]
    assert not Path("config.yaml").exists()


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text(min_size=1) | st.sampled_from(["no", "1e5", "007", "a: b", "#", "~", "x\n", "*a", "2020-01-01", "a,b"]))
def test_any_column_name_survives_a_yaml_round_trip(tmp_path_factory, name):
    path = tmp_path_factory.getbasetemp() / "names.yaml"
    data = {"text": name, "targets": [name], "join": {"file": [name, name], "key": name}}
    path.write_text(render_config("binary", [], data, 5, [0], []), encoding="utf-8")
    assert read_config_files([path])["data"] == yaml.safe_load(path.read_bytes())["data"] == data


@pytest.mark.parametrize("preset", ["fast", "balanced", "best"])
def test_every_preset_produces_a_valid_config(preset):
    for task, row_count, has_passage, is_multilingual, has_gpu in product(TASKS, (50, 1_300_000), *[(False, True)] * 3):
        has_passage &= not task.per_word
        profile = DatasetProfile(
            task=task,
            row_count=row_count,
            train_token_count=row_count * 90,
            fold_count=5,
            has_passage=has_passage,
            has_features=False,
            is_multilingual=is_multilingual,
            cpu_count=2,
            has_gpu=has_gpu,
        )
        models = select_models(preset, profile)
        columns = {} if task.per_word else {"text": "t", "targets": ["a"]} | ({"passage": "p"} if has_passage else {})
        config = yaml.safe_load(render_config(task.name, [], {"train": ["x"]} | columns, 5, [0], models))
        kinds = {model.kind for model in parse_config(config).experiment.models.values()}
        assert ("transformer" in kinds) == (preset != "fast")
        if preset == "fast":
            assert ("frozen" in kinds) == (not task.per_word and not has_passage and (has_gpu or row_count == 50))


@pytest.mark.parametrize(("command", "expected_output"), [("--help", "predict"), ("run", 'Did you mean "folds"?')])
def test_help_and_a_config_error_import_no_heavy_library(tmp_path, command, expected_output):
    (tmp_path / "config.yaml").write_text("fols: 3")
    command_line = [sys.executable, "-X", "importtime", "-m", "foldstack", command]
    process = subprocess.run(command_line, cwd=tmp_path, capture_output=True, text=True)
    imported_modules = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert expected_output in process.stdout + process.stderr
    assert "typer" in imported_modules
    assert not imported_modules & {"numpy", "pandas", "pyarrow", "snakemake", "torch"}
