"""Reading datasets from files and DataFrames, for training and for prediction."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa
lazy import pandas as pd

from foldstack.config.experiment import DataSettings
from foldstack.data.dataset import Dataset
from foldstack.data.folds import parse_folds
from foldstack.data.formats import read_chunks, read_frame
from foldstack.data.header import ColumnSelection
from foldstack.data.joining import LookupReader, TableJoiner
from foldstack.data.locations import quote_value
from foldstack.data.parsing import is_blank, merge_variants
from foldstack.data.roles import build_dataset, infer_feature_type, validate_ids
from foldstack.data.table import StringTable
from foldstack.data.words import convert_word_frame, read_words, stream_words
from foldstack.errors import FoldstackError

log = logging.getLogger(__name__)


def read_training_data(data: DataSettings, per_word: bool) -> Dataset:
    """Read and validate `data.train`, inferring the type of each feature."""
    if per_word:
        return read_words(data.train, data.encoding)
    input_columns = _list_input_columns(data)
    for name in data.targets:
        if name in input_columns:
            raise FoldstackError(
                f"data.targets: {quote_value(name)} is also an input column, which would leak the labels. "
                "Remove it from one of the two roles."
            )
    required = _collect_names(data.id, *input_columns, *data.targets, data.weight, data.group, data.fold, *data.slices)
    table = StringTable.concat(_read_joined_chunks(data.train, data, ColumnSelection(required), None))
    if data.id:
        validate_ids(table, data.id)
    train = build_dataset(table, data, {f"features.{name}": infer_feature_type(table, name) for name in data.features})
    _validate_training_data(train, data)
    groups = merge_variants(train.groups, f"group {quote_value(data.group)}", train.locations) if data.group else None
    return replace(train, groups=groups, folds=parse_folds(table, data.fold) if data.fold else None)


def get_feature_types(dataset: Dataset) -> dict[str, str]:
    """Map each `features.<name>` column to `number` or `category`. Bundles store this to parse new rows alike."""
    return {
        name: "number" if pa.types.is_floating(column.type) else "category"
        for name, column in dataset.columns.items()
        if name.startswith("features.")
    }


def read_prediction_data(
    paths: Sequence[str],
    data: DataSettings,
    per_word: bool,
    feature_types: Mapping[str, str],
    *,
    join_paths: Sequence[str] | None = None,
    include_labels: bool = True,
) -> Dataset:
    """Read rows to predict, with any targets if `include_labels`. `join_paths` overrides `data.join.file`."""
    if per_word:
        return read_words(paths, data.encoding, include_labels)
    selection = _select_prediction_columns(data, include_labels)
    table = StringTable.concat(_read_joined_chunks(paths, data, selection, join_paths))
    if data.id:
        validate_ids(table, data.id)
    return build_dataset(table, data, feature_types)


def stream_prediction_data(
    paths: Sequence[str],
    data: DataSettings,
    per_word: bool,
    feature_types: Mapping[str, str],
    *,
    join_paths: Sequence[str] | None = None,
    include_labels: bool = True,
    max_rows: int,
) -> Iterator[Dataset]:
    """Yield the rows of `read_prediction_data` in chunks of at most `max_rows`.

    Ids are not checked for duplicates, which would take unbounded memory.
    """
    if per_word:
        yield from stream_words(paths, data.encoding, include_labels, max_rows)
        return
    first_id = 0
    for table in _read_joined_chunks(paths, data, _select_prediction_columns(data, include_labels), join_paths):
        for chunk in table.iter_chunks(max_rows):
            yield build_dataset(chunk, data, feature_types, first_id)
            first_id += len(chunk)


def convert_frame(
    frame: pd.DataFrame,
    data: DataSettings,
    per_word: bool,
    feature_types: Mapping[str, str],
    join_frame: pd.DataFrame | None = None,
) -> Dataset:
    """Convert every row of `frame`, without labels. The id column is optional, and no file is read."""
    if per_word:
        return convert_word_frame(frame)
    selection = ColumnSelection(_list_input_columns(data), _collect_names(data.id))
    table = read_frame(frame, _add_join_key(selection, data), "The frame")
    read_lookup = None if join_frame is None else partial(read_frame, join_frame, source_name="the joined frame")
    (table,) = _join_chunks([table], data, ColumnSelection(selection.required), read_lookup)
    return build_dataset(table, data, feature_types)


def _collect_names(*names: str | None) -> tuple[str, ...]:
    """Return the distinct `names` that are set, in order."""
    return tuple(dict.fromkeys(filter(None, names)))


def _list_input_columns(data: DataSettings) -> tuple[str, ...]:
    return _collect_names(data.text, *data.context, data.passage, *data.features)


def _select_prediction_columns(data: DataSettings, include_labels: bool) -> ColumnSelection:
    optional = _collect_names(*data.targets, data.weight, data.group, *data.slices) if include_labels else ()
    return ColumnSelection(_collect_names(data.id, *_list_input_columns(data)), optional)


def _add_join_key(selection: ColumnSelection, data: DataSettings) -> ColumnSelection:
    return replace(selection, optional=(*selection.optional, data.join.key)) if data.join else selection


def _read_joined_chunks(
    paths: Sequence[str], data: DataSettings, selection: ColumnSelection, join_paths: Sequence[str] | None
) -> Iterator[StringTable]:
    lookup_paths = data.join.file if join_paths is None and data.join else join_paths or ()

    def read_lookup(lookup_selection: ColumnSelection) -> StringTable:
        # data.sheet applies to the main table. The lookup table can be in the same workbook, and is found by columns.
        return StringTable.concat(read_chunks(lookup_paths, lookup_selection, data.encoding, None))

    chunks = read_chunks(paths, _add_join_key(selection, data), data.encoding, data.sheet)
    return _join_chunks(chunks, data, selection, read_lookup if lookup_paths else None)


def _join_chunks(
    chunks: Iterable[StringTable], data: DataSettings, selection: ColumnSelection, read_lookup: LookupReader | None
) -> Iterator[StringTable]:
    """Yield each chunk with every required column, joining those that it lacks from the lookup table."""
    if read_lookup and not data.join:
        raise FoldstackError("A table to join was passed, but the config has no data.join to define its key.")
    joiner = TableJoiner(data.join.key, read_lookup, data.passage) if data.join and read_lookup else None
    hint = f"Add it, or join a table that has it and {quote_value(data.join.key)}." if data.join else ""
    for chunk in chunks:
        table = joiner.add_missing_columns(chunk, selection.required, selection.optional) if joiner else chunk
        yield table.require_columns(selection.required, hint)


def _validate_training_data(train: Dataset, data: DataSettings) -> None:
    is_empty, source_names = is_blank(train.columns["text"]), train.locations.source_names
    if is_empty.all():
        raise FoldstackError(f"{source_names}: column {quote_value(data.text)} is empty in every row. Check data.text.")
    if is_empty.any():
        log.warning(
            "%s: the text is empty (%d in total). Rows with empty texts are kept.",
            *(train.locations[is_empty.argmax()], is_empty.sum()),
        )
    if train.weights is not None and not train.weights.any():
        raise FoldstackError(f"{source_names}: column {quote_value(data.weight)} is 0 in every row. Check data.weight.")
