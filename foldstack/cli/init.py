"""`foldstack init`: reads and validates the data as a run does, and writes a config for it."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from foldstack import devices
from foldstack.cli.presets import PRESET_SEEDS, DatasetProfile, PresetName, select_models
from foldstack.cli.task_detection import detect_task
from foldstack.cli.template import render_config
from foldstack.config.estimates import CHARACTERS_PER_TOKEN
from foldstack.config.experiment import DataSettings, ExperimentSettings
from foldstack.config.loading import DEFAULT_CONFIG_PATH, parse_config
from foldstack.config.tasks import TASK_SPECS, TaskName
from foldstack.config.validation import validate_settings
from foldstack.data.dataset import Dataset
from foldstack.data.files import get_format_suffix
from foldstack.data.folds import assign_folds
from foldstack.data.formats import read_chunks
from foldstack.data.header import ColumnSelection
from foldstack.data.locations import format_values
from foldstack.data.reading import get_feature_types, read_prediction_data, read_training_data
from foldstack.errors import FoldstackError
from foldstack.gpu_support import find_gpu_problems
from foldstack.tasks.labels import compute_strata, encode_labels, infer_task
from foldstack.tasks.task import Task

DEFAULT_FOLD_COUNT = 5
_MAX_GRADE_RANGE = 20
_WORD_FILE_SUFFIXES = ("", ".txt", ".tsv", ".conll")


def write_config(
    path: Path,
    data_section: Mapping[str, Any],
    task_name: TaskName | None,
    preset: PresetName,
    *,
    is_multilingual: bool,
    has_gpu: bool | None,
) -> None:
    """Write a config with `data_section` as its `data` to `path`. `task_name` and `has_gpu` are detected if None."""
    if path.exists(follow_symlinks=False):
        raise FoldstackError(
            f"{path} exists, and is never overwritten. Edit it, remove it, or pass another path to -o."
        )
    data = validate_settings(DataSettings, data_section, "data")
    train, task_name, detection_reason = _read_train_and_detect_task(data, task_name)
    task = infer_task(task_name, data, train)
    labels, fold_count = encode_labels(task, train), _choose_fold_count(train)
    assert labels is not None
    # The folds and the test labels are computed only to report invalid data now, instead of in the first run.
    assign_folds(train, compute_strata(task, labels, train.sizes), fold_count, data.encoding)
    test = read_prediction_data(data.test, data, task.per_word, get_feature_types(train)) if data.test else None
    if test:
        encode_labels(task, test)

    profile = DatasetProfile(
        task=task,
        row_count=len(train.sizes),
        train_token_count=_estimate_token_count(train),
        test_token_count=_estimate_token_count(test) if test else 0,
        context_token_count=_estimate_token_count(train, "context") if data.context else 0,
        fold_count=fold_count,
        has_passage=bool(data.passage),
        has_features=bool(data.features),
        is_multilingual=is_multilingual,
        cpu_count=devices.get_cpu_count(),
        has_gpu=_detect_usable_gpu() if has_gpu is None else has_gpu,
    )
    models = select_models(preset, profile)
    models_section = {model.name: model.settings for model in models}
    experiment = parse_config({"task": task_name, "data": data_section, "models": models_section}).experiment
    task_comments = _build_task_comments(task, labels)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(render_config(task_name, task_comments, data_section, fold_count, PRESET_SEEDS[preset], models))
    _print_summary(path, experiment, profile, preset, detection_reason)


def _read_train_and_detect_task(data: DataSettings, task_name: TaskName | None) -> tuple[Dataset, TaskName, str | None]:
    """Return the training data, the task, and the reason for the task if it was detected."""
    if task_name and TASK_SPECS[task_name].per_word:
        return read_training_data(data, per_word=True), task_name, None
    if data.text and data.targets:
        train = read_training_data(data, per_word=False)
        assert train.targets is not None
        return (train, task_name, None) if task_name else (train, *detect_task(train.targets))
    if not (task_name or data.text or data.targets) and _is_word_file(data):
        return read_training_data(data, per_word=True), "words", "the file has a word and a score on each line"
    all_columns = ColumnSelection((), include_remaining=True)
    header = next(read_chunks(data.train[:1], all_columns, data.encoding, data.sheet)).header
    raise FoldstackError(
        f"Pass the text column to --text, and each column to predict to --target. {data.train[0]} has "
        f"{format_values(header, 30)}. If it is a word file, pass --task words to see why it was not recognized."
    )


def _is_word_file(data: DataSettings) -> bool:
    """Return whether the first file of `data.train` is a labelled word file."""
    if get_format_suffix(data.train[0]) not in _WORD_FILE_SUFFIXES:
        return False
    try:
        slides = read_prediction_data(data.train[:1], data, per_word=True, feature_types={})
    except FoldstackError:
        return False
    # A table of texts and scores also parses as a word file, but with a single slide.
    return slides.targets is not None and len(slides.sizes) > 1


def _detect_usable_gpu() -> bool:
    """Return whether PyTorch can use a visible GPU. If it can use none of them, print why."""
    gpus = devices.query_gpus()
    problems = find_gpu_problems(gpus)
    if problems and len(problems) == len(gpus):
        print(f"GPU:     {problems[gpus[0]]} Until then, run on the CPU with `foldstack run --resources gpu=0`.")
    return len(problems) < len(gpus)


def _choose_fold_count(train: Dataset) -> int:
    """Return the default fold count, limited to the number of groups. Each row with a blank group is its own group."""
    if train.groups is None:
        return DEFAULT_FOLD_COUNT
    blank_count = pc.equal(train.groups, "").true_count
    group_count = len(train.groups.unique()) + max(0, blank_count - 1)
    return max(2, min(DEFAULT_FOLD_COUNT, group_count))


def _estimate_token_count(dataset: Dataset, column: str = "text") -> float:
    byte_count = pc.sum(pc.binary_length(dataset.columns[column].cast("large_string"))).as_py()
    return byte_count / CHARACTERS_PER_TOKEN + 2 * len(dataset.sizes)


def _build_task_comments(task: Task, labels: np.ndarray) -> list[str]:
    """Return comments that suggest alternative settings for a regression on integer labels."""
    if not task.is_regression:
        return []
    values = np.unique(labels[~np.isnan(labels)])
    if (values != values.round()).any():
        return []
    comments = []
    if labels.shape[1] == 1:
        comments.append("If these integers are unordered class labels, set task to multiclass.")
    if values[-1] - values[0] <= _MAX_GRADE_RANGE:
        comments += [
            "For integer grades in predictions.csv, scored by agreement with the rater, add:",
            "metric: qwk",
            f"decision: {{scale: [{values[0]:.0f}, {values[-1]:.0f}]}}",
        ]
    return comments


def _print_summary(
    path: Path,
    experiment: ExperimentSettings,
    profile: DatasetProfile,
    preset: PresetName,
    detection_reason: str | None,
) -> None:
    task, row_noun = profile.task, "slides" if profile.task.per_word else "rows"
    hardware = "a GPU" if profile.has_gpu else f"{profile.cpu_count} core{'s' * (profile.cpu_count > 1)}"
    tokens_per_row = profile.train_token_count / profile.row_count
    print(f"Data:    {profile.row_count:,} {row_noun}, of about {tokens_per_row:,.0f} tokens each")
    print(f"Task:    {task.name}" + (f", as {detection_reason}. --task overrides this" if detection_reason else ""))
    if task.is_binary:
        print(f"Labels:  {format_values(task.class_labels)}; the second is the positive label")
    print(f"Metric:  {experiment.metrics[0]}")
    print(f"Folds:   {profile.fold_count}" + (f", by {experiment.data.group}" if experiment.data.group else ""))
    print(f"Models:  {', '.join(experiment.models)} (the {preset} preset, for {hardware})")
    config_option = "" if path == DEFAULT_CONFIG_PATH else f" --configfile {shlex.quote(str(path))}"
    print(f"Wrote {path}. Next: foldstack run{config_option}")
