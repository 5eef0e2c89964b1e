"""Deriving the task, its label arrays and the strata for fold assignment from unparsed target columns."""

import numpy as np
lazy import pandas as pd

from foldstack.config.experiment import DataSettings
from foldstack.config.tasks import TaskName
from foldstack.data.dataset import Dataset
from foldstack.data.locations import quote_value
from foldstack.data.parsing import is_blank
from foldstack.errors import FoldstackError
from foldstack.tasks.classes import (
    TargetColumn,
    encode_binary,
    encode_one_hot,
    infer_classes,
    infer_label_pair,
    parse_class_probabilities,
)
from foldstack.tasks.task import Task

_QUANTILE_BIN_COUNT = 10
_MIN_LABEL_SET_ROWS = 10
"""Label sets with fewer rows than this are stratified by their rarest label."""


def infer_task(name: TaskName, data: DataSettings, train: Dataset) -> Task:
    """Return the task, with its classes as spelled in `train`. Raise if a target is invalid, empty or constant."""
    source_names = train.locations.source_names
    if train.targets is None:
        raise FoldstackError(f"{source_names} has no scores. Add a tab and a score after each word.")
    targets = _get_target_columns(train)
    for target in targets:
        if is_blank(target.cells).all():
            raise FoldstackError(f"{source_names}: {target} is empty in every row. Check data.targets.")
    target_names = tuple(target.name for target in targets)
    match name:
        case "binary" | "multilabel":
            task = Task(name, target_names, tuple(infer_label_pair(target, data.positive) for target in targets))
        case "multiclass":
            task = Task(name, target_names, (target_names if len(targets) > 1 else infer_classes(targets[0]),))
        case _:
            task = Task(name, target_names)
    labels = _encode_targets(task, targets)
    is_constant = np.nanmin(labels, axis=0) == np.nanmax(labels, axis=0)
    if is_constant.all() if task.has_exclusive_classes else is_constant.any():
        raise targets[is_constant.argmax()].create_constant_error()
    for reserved_name in (train.id_name, "fold"):
        if reserved_name in task.outputs:
            hint = "Rename it." if reserved_name == "fold" else "Rename it, or set data.id to a different column."
            raise FoldstackError(
                f"{source_names}: a target or class is named {quote_value(reserved_name)}, "
                f"which conflicts with another column of oof.csv. {hint}"
            )
    return task


def encode_labels(task: Task, dataset: Dataset) -> np.ndarray | None:
    """Return (units, outputs) float32 labels with NaN where unknown, or None if `dataset` has no labels."""
    if dataset.targets is None:
        return None
    labels = _encode_targets(task, _get_target_columns(dataset))
    return None if np.isnan(labels).all() else labels


def compute_strata(task: Task, labels: np.ndarray, unit_counts: np.ndarray) -> np.ndarray:
    """Return each row's stratum, which is equal for rows with similar `labels`, and 0 for unlabeled rows."""
    if task.per_word:
        labels = pd.DataFrame(labels).groupby(np.repeat(np.arange(len(unit_counts)), unit_counts)).mean().to_numpy()
    is_labeled = ~np.isnan(labels).all(axis=1)
    strata = np.zeros(len(labels), np.int64)
    if task.has_exclusive_classes:
        strata[is_labeled] = 1 + labels.argmax(axis=1)[is_labeled]
    elif task.has_binary_labels:
        strata[is_labeled] = 1 + _encode_label_sets(labels[is_labeled] >= 0.5)
    else:
        strata[is_labeled] = 1 + _compute_quantile_bins(labels[is_labeled])
    return strata


def _get_target_columns(dataset: Dataset) -> list[TargetColumn]:
    assert dataset.targets is not None
    unit_locations = dataset.locations.select_rows(np.repeat(np.arange(len(dataset.sizes)), dataset.sizes))
    return [TargetColumn(name, cells, unit_locations) for name, cells in dataset.targets.items()]


def _encode_targets(task: Task, targets: list[TargetColumn]) -> np.ndarray:
    if task.has_exclusive_classes:
        return parse_class_probabilities(targets) if len(targets) > 1 else encode_one_hot(targets[0], task.outputs)
    if task.has_binary_labels:
        columns = [encode_binary(target, label_pair) for target, label_pair in zip(targets, task.classes, strict=True)]
    else:
        columns = [target.parse_numbers() for target in targets]
    return np.column_stack(columns).astype(np.float32)


def _compute_quantile_bins(labels: np.ndarray) -> np.ndarray:
    """Bin each row's mean rank over the targets. If there are few distinct ranks, each is a bin, however rare."""
    mean_ranks = pd.DataFrame(labels).rank(pct=True).mean(axis=1).to_numpy()
    distinct_ranks, codes = np.unique(mean_ranks, return_inverse=True)
    if len(distinct_ranks) <= 2 * _QUANTILE_BIN_COUNT:
        return codes
    bin_edges = np.quantile(mean_ranks, np.arange(1, _QUANTILE_BIN_COUNT) / _QUANTILE_BIN_COUNT)
    return np.searchsorted(bin_edges, mean_ranks)


def _encode_label_sets(is_positive: np.ndarray) -> np.ndarray:
    """Return a code for each row of the (rows, labels) mask: its label set or, if that is rare, its rarest label."""
    packed = np.ascontiguousarray(np.packbits(is_positive, axis=1))
    _, codes, counts = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True, return_counts=True)
    rarest_ranks = is_positive[:, np.argsort(is_positive.sum(axis=0), kind="stable")].argmax(axis=1)
    is_separate_stratum = (counts[codes] >= _MIN_LABEL_SET_ROWS) | ~is_positive.any(axis=1)
    return np.where(is_separate_stratum, codes, len(counts) + rarest_ranks)
