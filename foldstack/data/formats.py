"""Reading tables: dispatch by file suffix, and the readers for Parquet, JSON Lines and DataFrames."""

import json
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import batched
from typing import Any

import numpy as np
import pyarrow as pa
lazy import pandas as pd
lazy import pyarrow.parquet as pq

from foldstack.data.csv_reader import read_csv
from foldstack.data.excel_reader import read_workbook
from foldstack.data.files import get_format_suffix, open_bytes, open_text
from foldstack.data.header import ColumnSelection
from foldstack.data.locations import RowLocations, TableSource
from foldstack.data.parsing import format_cell, is_blank, normalize_cells
from foldstack.data.table import CHUNK_ROWS, StringTable
from foldstack.errors import FoldstackError


def read_table(
    paths: Sequence[str], selection: ColumnSelection, encoding: str = "utf-8", sheet: str | None = None
) -> StringTable:
    """Read and concatenate `paths`. Each file must have the required columns."""
    chunks = read_chunks(paths, selection, encoding, sheet)
    return StringTable.concat(chunk.require_columns(selection.required) for chunk in chunks)


def read_chunks(
    paths: Sequence[str], selection: ColumnSelection, encoding: str, sheet: str | None
) -> Iterator[StringTable]:
    """Yield chunks of at most `CHUNK_ROWS` rows, each with the selected columns that its file has."""
    for path in map(str, paths):
        match get_format_suffix(path):
            case ".xlsx" | ".xlsm" | ".xlsb" | ".xls" | ".ods":
                chunks = read_workbook(path, selection, sheet)
            case ".parquet" | ".pq":
                chunks = _read_parquet(path, selection)
            case ".jsonl" | ".ndjson" | ".json":
                chunks = _read_json_lines(path, selection, encoding)
            case _:
                chunks = read_csv(path, selection, encoding)
        row_count = 0
        for chunk in chunks:
            row_count += len(chunk)
            yield chunk
        if not row_count:
            raise FoldstackError(f"{path} has no rows. It needs a header and at least one data row.")


def read_frame(frame: pd.DataFrame, selection: ColumnSelection, source_name: str) -> StringTable:
    """Convert every row of `frame`, including empty ones, so that predictions align with it."""
    header = [str(column) for column in frame.columns]
    columns = {name: list(frame.iloc[:, i].array) for name, i in selection.find_indices(header, source_name).items()}
    locations = RowLocations.from_source(TableSource(source_name, "row"), np.arange(len(frame)))
    return StringTable.from_values(columns, locations, header)


def _read_parquet(path: str, selection: ColumnSelection) -> Iterator[StringTable]:
    with open_bytes(path) as file:
        try:
            parquet = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
            header, row_number = parquet.schema_arrow.names, 1
            indices = selection.find_indices(header, path)
            for batch in parquet.iter_batches(CHUNK_ROWS, use_threads=False):
                locations = RowLocations.from_source(TableSource(path, "row"), row_number + np.arange(len(batch)))
                row_number += len(batch)
                columns = {name: batch.column(index) for name, index in indices.items()}
                table = StringTable.from_values(columns, locations, header)
                yield table.select_rows(np.delete(np.arange(len(batch)), _find_empty_rows(table, batch)))
        except pa.ArrowException as error:
            raise FoldstackError(f"{path} cannot be read as Parquet: {error}") from None


def _find_empty_rows(table: StringTable, batch: pa.RecordBatch) -> np.ndarray:
    """Return the indices of the rows that are blank in every column of `batch`, of which `table` is a selection."""
    indices = np.flatnonzero(np.all([*map(is_blank, table.columns.values())], axis=0) & (batch.num_columns > 1))
    for column in batch.columns:
        indices = indices[is_blank(normalize_cells(column.take(indices)))]
    return indices


def _read_json_lines(path: str, selection: ColumnSelection, encoding: str) -> Iterator[StringTable]:
    find_indices = cache(partial(selection.find_indices, source_name=path))
    # Any line can omit any key, so a first pass reads until every selected column has occurred, or to the end.
    header: dict[str, object] = {}
    present_columns: dict[str, int] = {}
    for _, record in _parse_json_records(path, encoding):
        header |= record
        present_columns |= find_indices(tuple(record))
        if len(present_columns) == len(selection.names) and not selection.include_remaining:
            break
    for chunk in batched(_parse_json_records(path, encoding), CHUNK_ROWS, strict=False):
        columns: dict[str, list[object]] = {name: [None] * len(chunk) for name in present_columns}
        for row, (_, record) in enumerate(chunk):
            values = list(record.values())
            for name, index in find_indices(tuple(record)).items():
                columns[name][row] = values[index]
        locations = RowLocations.from_source(TableSource(path), [line_number for line_number, _ in chunk])
        yield StringTable.from_values(columns, locations, list(header))


def _parse_json_records(path: str, encoding: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the line number and object of each non-empty record."""
    hint = "Each line must be one complete JSON object."
    with open_text(path, encoding) as lines:
        for line_number, line in enumerate(lines, 1):
            if line.isspace() or not line:
                continue
            try:
                record = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise FoldstackError(f"{path}, line {line_number}: {getattr(error, 'msg', error)}. {hint}") from None
            if not isinstance(record, dict):
                raise FoldstackError(f"{path}, line {line_number}: the value is not an object. {hint}")
            if len(record) == 1 or any(format_cell(value).strip() for value in record.values()):
                yield line_number, record
