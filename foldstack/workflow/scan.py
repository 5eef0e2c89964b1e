"""Reads and validates the user's files, and stages each column under its digest. Other jobs read only those copies."""

import gc
import json
import logging
import sys
from collections.abc import Collection, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from foldstack.atomic import remove_path, write_atomically
from foldstack.cache.arrays import COLUMNS_FILE, SCORES_FILE, VALUES_FILE, write_columns
from foldstack.cache.digests import compute_content_digest, compute_digest
from foldstack.cache.references import format_reference
from foldstack.cache.store import Store
from foldstack.config.estimates import TableSize
from foldstack.config.experiment import DataSettings, DecisionSettings
from foldstack.config.tasks import TaskName
from foldstack.config.validation import format_suggestion
from foldstack.data.dataset import Dataset
from foldstack.data.external import read_predictions
from foldstack.data.folds import assign_folds, count_cross_fold_duplicates
from foldstack.data.reading import get_feature_types, read_prediction_data, read_training_data
from foldstack.errors import FoldstackError
from foldstack.messages import collect_warnings, format_user_error
from foldstack.scoring.evaluation import validate_scoring
from foldstack.scoring.ground_truth import create_ground_truth
from foldstack.tasks.labels import compute_strata, encode_labels, infer_task
from foldstack.tasks.task import Task, is_per_word
from foldstack.workflow.data_summary import SUMMARY_FILE, DataSummary, TableSummary

log = logging.getLogger("foldstack.workflow.scan")

_TEXT_COLUMNS: tuple[str, ...] = ("text", "context", "passage")


class ScanRequest(BaseModel):
    task: TaskName
    data: DataSettings
    folds: int | str
    metrics: list[str]
    decision: Literal["scores", "labels"] | DecisionSettings
    unlabeled_files: list[str]
    prediction_files: list[tuple[str, str]]
    """The table and path of each file of an `external` model."""
    weighted_labels: list[str]
    file_digests: dict[str, str]


class EntryStager:
    """Writes data entries to `directory`, named by the digests of their contents, except those in `stored_keys`."""

    def __init__(self, directory: Path, stored_keys: Collection[str] = ()) -> None:
        self._directory, self._stored_keys = directory, stored_keys

    def stage_entry(self, kind: str, files: Mapping[str, np.ndarray | pa.Table]) -> str:
        """Return the reference of the entry with `files`."""
        unnamed_directory = self._directory / "unnamed"
        remove_path(unnamed_directory)
        unnamed_directory.mkdir(parents=True)
        for name, content in files.items():
            if isinstance(content, np.ndarray):
                np.save(unnamed_directory / name, np.ascontiguousarray(content))
            else:
                write_columns(unnamed_directory, [content.combine_chunks()])
        key = compute_digest({name: compute_content_digest(unnamed_directory / name) for name in files})
        if key not in self._stored_keys and not (self._directory / key).exists():
            with write_atomically(self._directory / key) as temporary_path:
                unnamed_directory.rename(temporary_path)
        remove_path(unnamed_directory)
        return format_reference(kind, key)


def scan_data(request: ScanRequest, store: Store, stager: EntryStager) -> DataSummary:
    data, per_word = request.data, is_per_word(request.task)
    with collect_warnings() as warnings:
        train = read_training_data(data, per_word)
        task = infer_task(request.task, data, train)
        labels = encode_labels(task, train)
        assert labels is not None
        folds = assign_folds(train, compute_strata(task, labels, train.sizes), request.folds, "utf-8")
        unit_folds = np.repeat(folds, train.sizes)
        _validate_labels(task, labels, unit_folds, request.weighted_labels)
        validate_scoring(create_ground_truth(task, labels, train.sizes, folds), request.metrics, request.decision)
        if duplicate_count := count_cross_fold_duplicates(train, folds):
            log.warning(f"{duplicate_count:,} rows have a duplicate in another fold, which inflates the scores.")

        feature_types = get_feature_types(train)
        datasets = {
            path: read_prediction_data([path], data, per_word, feature_types, include_labels=False)
            for path in request.unlabeled_files
        }
        tables = {path: _stage_table(stager, task, dataset, None) for path, dataset in datasets.items()}
        datasets["train"], tables["train"] = train, _stage_table(stager, task, train, labels, folds)
        if data.test:
            datasets["test"] = read_prediction_data(data.test, data, per_word, feature_types)
            tables["test"] = _stage_table(stager, task, datasets["test"], encode_labels(task, datasets["test"]))
        external = {}
        for table, path in request.prediction_files:
            scores = read_predictions(path, datasets[table], task.outputs, "utf-8", folds if table == "train" else None)
            task.validate_scores(scores, path)
            external[f"{table}:{path}"] = stager.stage_entry("external", {SCORES_FILE: scores})

    for path, digest in request.file_digests.items():
        if store.get_content_digest(path) != digest:
            raise FoldstackError(f"{path} changed while it was being read. Run again once it is saved.")
    label_files = {"labels.npy": labels} | ({} if train.votes is None else {"votes.npy": train.votes})
    return DataSummary(
        task=task.to_dict(),
        tables=tables,
        folds=stager.stage_entry("folds", {VALUES_FILE: folds.astype(np.int64)}),
        labels={
            int(fold): stager.stage_entry(
                "labels", {name: array[unit_folds == fold] for name, array in label_files.items()}
            )
            for fold in np.unique(folds)
        },
        weights=None if train.weights is None else stager.stage_entry("weights", {VALUES_FILE: train.weights}),
        feature_types=dict(feature_types),
        external=external,
        warnings=warnings,
    )


def _validate_labels(task: Task, labels: np.ndarray, unit_folds: np.ndarray, weighted_labels: list[str]) -> None:
    is_labeled = ~np.isnan(labels)
    for fold in np.unique(unit_folds[unit_folds >= 0]):
        for output_index in np.flatnonzero(~is_labeled[unit_folds != fold].any(axis=0)):
            raise FoldstackError(
                f'"{task.outputs[output_index]}" has labels only in fold {fold}, so the fit for that fold has none to '
                "train on. Label more rows, or choose other folds."
            )
    for label in weighted_labels:
        if label not in task.class_labels:
            raise FoldstackError(
                f'class_weights: "{label}" is not a label. {format_suggestion(label, task.class_labels)}'
            )


def _stage_table(
    stager: EntryStager, task: Task, dataset: Dataset, labels: np.ndarray | None, folds: np.ndarray | None = None
) -> TableSummary:
    row_count, columns, slices = len(dataset.sizes), dataset.columns, dataset.slices
    if dataset.groups is not None:
        renamed_slices = {"group (slice)" if name == "group" else name: values for name, values in slices.items()}
        slices = {"group": dataset.groups} | renamed_slices
    ids = {dataset.id_name: dataset.ids}
    if dataset.words is not None:
        ids["word"] = pa.array([*words for words in dataset.words])
    ground_truth = None
    if labels is not None:
        folds = np.zeros(row_count, int) if folds is None else folds
        files = {"labels.npy": labels, "sizes.npy": dataset.sizes, "folds.npy": folds}
        ground_truth = stager.stage_entry("ground_truth", files)
    character_counts = {name: _count_bytes(columns[name]) for name in _TEXT_COLUMNS if name in columns}
    return TableSummary(
        size=TableSize(row_count, character_counts, len(task.outputs)),
        columns={
            name: stager.stage_entry("columns", {COLUMNS_FILE: pa.table({"values": column})})
            for name, column in columns.items()
        },
        ids=stager.stage_entry("ids", {COLUMNS_FILE: pa.table(ids)}),
        slices=stager.stage_entry("slices", {COLUMNS_FILE: pa.table(slices)}),
        ground_truth=ground_truth,
    )


def _count_bytes(column: pa.Array) -> int:
    if pa.types.is_dictionary(column.type):
        return int(pc.binary_length(column.dictionary).to_numpy()[column.indices.to_numpy()].sum(dtype=np.int64))
    return int(pc.sum(pc.binary_length(column)).as_py())


def main() -> None:
    """Serve `data_summary.load_data_summary`. A user's error goes to standard output."""
    message = json.load(sys.stdin)
    store = Store(Path(message["store"]))
    logging.basicConfig(format="%(message)s")
    logging.getLogger("foldstack").setLevel(logging.INFO)
    stager = EntryStager(Path(message["staging_directory"]), {path.name for path in store.iter_entries()})

    def write_summary(directory: Path) -> None:
        summary = scan_data(ScanRequest(**message["request"]), store, stager)
        (directory / SUMMARY_FILE).write_text(json.dumps(asdict(summary)))

    try:
        store.write_entry(Path(message["summary_directory"]), write_summary)
    except Exception as error:
        if (user_error := format_user_error(error, store.root)) is None:
            raise
        print(user_error)
        sys.exit(1)
    gc.freeze()  # Skips the collection at exit, which planning would wait for.


if __name__ == "__main__":
    main()
