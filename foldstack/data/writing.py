"""Writing tables and word submissions atomically."""

import csv
import datetime
import gzip
import io
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any, Self, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import pyarrow.csv as arrow_csv
lazy import pyarrow.parquet as pq
lazy import xlsxwriter

from foldstack.atomic import write_atomically
from foldstack.data.files import get_format_suffix
from foldstack.data.parsing import convert_float32
from foldstack.errors import FoldstackError

type Columns = Mapping[str, pa.Array | np.ndarray]
type SubmissionWriter = Callable[[pa.Array | Sequence[str], list[list[str]], np.ndarray], None]
type _BatchWriter = Callable[[pa.RecordBatch], None]

MAX_EXCEL_ROWS = 1_048_576
_CELLS_PER_BATCH = 2**20


def write_table(path: Path, columns: Columns) -> None:
    with TableWriter(path) as writer:
        writer.write(columns)


class TableWriter:
    """Writes a table in chunks, in the format that the suffix of `path` selects. NaN is written as a blank."""

    def __init__(self, path: Path) -> None:
        self.path = Path(path)
        if get_format_suffix(path) not in _WRITER_BY_SUFFIX:
            raise FoldstackError(f"{path}: the file name must end in one of {', '.join(_WRITER_BY_SUFFIX)}.")
        self._exit_stack = ExitStack()
        self._write_batch: _BatchWriter | None = None

    def __enter__(self) -> Self:
        self._file = self._exit_stack.enter_context(_open_output(self.path))
        return self

    def __exit__(self, *exception_info: Any) -> None:
        self._exit_stack.__exit__(*exception_info)

    def write(self, columns: Columns) -> None:
        table = pa.table({name: _convert_column(values) for name, values in columns.items()})
        if self._write_batch is None:
            open_writer = _WRITER_BY_SUFFIX[get_format_suffix(self.path)]
            self._write_batch = self._exit_stack.enter_context(open_writer(self._file, table.schema))
        for batch in table.to_batches(max(1, _CELLS_PER_BATCH // table.num_columns)):
            self._write_batch(batch)


def write_submission(path: Path, ids: pa.Array | Sequence[str], words: list[list[str]], scores: np.ndarray) -> None:
    with open_submission_writer(path) as write_slides:
        write_slides(ids, words, scores)


@contextmanager
def open_submission_writer(path: Path) -> Iterator[SubmissionWriter]:
    """Yield a function that appends slides in CAD21's layout.

    Each line has an id, a word and a score, separated by tabs and never quoted. A blank line follows each slide.
    """
    with _open_output(Path(path)) as file:

        def write_slides(ids: pa.Array | Sequence[str], words: list[list[str]], scores: np.ndarray) -> None:
            columns = [_convert_column(ids), pa.array([*slide for slide in words]), _convert_column(scores.ravel())]
            lines = iter(pc.binary_join_element_wise(*map(_format_column, columns), "\t").to_pylist())
            file.writelines(("\n".join(islice(lines, len(slide))) + "\n\n").encode() for slide in words)

        yield write_slides


@contextmanager
def _open_output(path: Path) -> Iterator[IO[bytes]]:
    """Yield a file that replaces `path` if the block succeeds, compressed if `path` ends in `.gz`."""
    with ExitStack() as stack:
        try:
            if path.is_dir():
                raise IsADirectoryError(0, "it is a directory")
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path = stack.enter_context(write_atomically(path))
            file: Any = stack.enter_context(temporary_path.open("wb"))
        except OSError as error:
            raise FoldstackError(f"{path} cannot be written: {error.strerror}.") from None
        if path.suffix.lower() == ".gz":
            # Without a file name or a timestamp in the gzip header, equal tables have equal bytes.
            file = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
        yield cast(IO[bytes], file)


def _convert_column(values: pa.Array | np.ndarray | Sequence[str]) -> pa.Array:
    """Convert `values` to Arrow, with null for NaN and no dictionary encoding."""
    array = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
    if pa.types.is_floating(array.type):
        return pc.if_else(pc.is_nan(array), None, array)
    return array.cast(array.type.value_type) if pa.types.is_dictionary(array.type) else array


def _format_column(values: pa.Array) -> pa.Array:
    return values.cast(pa.string()).fill_null("")


def _create_header_batch(schema: pa.Schema) -> pa.RecordBatch:
    return pa.record_batch({name: [name] for name in schema.names})


def _iter_rows(batch: pa.RecordBatch) -> Iterator[tuple[Any, ...]]:
    return zip(*(convert_float32(column).to_pylist() for column in batch.columns), strict=True)


@contextmanager
def _open_csv_writer(separator: str, file: IO[bytes], schema: pa.Schema) -> Iterator[_BatchWriter]:
    write_batch = partial(_write_csv_batch, separator, file)
    write_batch(_create_header_batch(schema))
    yield write_batch


def _write_csv_batch(separator: str, file: IO[bytes], batch: pa.RecordBatch) -> None:
    """Write `batch` with minimal quoting.

    Arrow's writer is several times faster than the csv module, but quotes either every string or none. So it writes
    the batches that need no quotes. In a single-column table an empty cell needs them, or it would be a blank line.
    """
    if batch.num_columns > 1:
        options = arrow_csv.WriteOptions(include_header=False, delimiter=separator, quoting_style="none")
        buffer = pa.BufferOutputStream()
        with suppress(pa.ArrowInvalid):  # Raised if a cell contains the separator, a quote or a line break.
            arrow_csv.write_csv(batch, buffer, options)
            file.write(buffer.getvalue())
            return
    text = io.StringIO()
    rows = zip(*(_format_column(column).to_pylist() for column in batch.columns), strict=True)
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(rows)
    file.write(text.getvalue().encode())


@contextmanager
def _open_parquet_writer(file: IO[bytes], schema: pa.Schema) -> Iterator[_BatchWriter]:
    with pq.ParquetWriter(file, schema) as writer:
        yield lambda batch: writer.write_batch(batch.cast(schema))


@contextmanager
def _open_json_lines_writer(file: IO[bytes], schema: pa.Schema) -> Iterator[_BatchWriter]:
    names, encode = schema.names, json.JSONEncoder(ensure_ascii=False).encode
    yield lambda batch: file.writelines(
        f"{encode(dict(zip(names, row, strict=True)))}\n".encode() for row in _iter_rows(batch)
    )


@contextmanager
def _open_workbook_writer(file: IO[bytes], schema: pa.Schema) -> Iterator[_BatchWriter]:
    with xlsxwriter.Workbook(file, {"constant_memory": True, "nan_inf_to_errors": True}) as workbook:
        # With a fixed creation date, equal tables have equal bytes.
        workbook.set_properties({"created": datetime.datetime(2000, 1, 1)})
        sheet, row_count = workbook.add_worksheet(), 0

        def write_batch(batch: pa.RecordBatch) -> None:
            nonlocal row_count
            hint = "Write .csv or .parquet instead."
            if row_count + len(batch) > MAX_EXCEL_ROWS:
                raise FoldstackError(f"A workbook holds at most {MAX_EXCEL_ROWS - 1:,} data rows. {hint}")
            for row in _iter_rows(batch):
                for column_index, value in enumerate(row):
                    # `write` would convert some strings to formulas and hyperlinks.
                    write_cell = sheet.write_string if isinstance(value, str) else sheet.write
                    if write_cell(row_count, column_index, value):
                        raise FoldstackError(
                            f"Row {row_count + 1}, column {column_index + 1} exceeds a workbook's limit on cell "
                            f"length or column count. {hint}"
                        )
                row_count += 1

        write_batch(_create_header_batch(schema))
        yield write_batch


_WRITER_BY_SUFFIX: Mapping[str, Callable[[IO[bytes], pa.Schema], AbstractContextManager[_BatchWriter]]] = {
    ".csv": partial(_open_csv_writer, ","),
    ".tsv": partial(_open_csv_writer, "\t"),
    ".parquet": _open_parquet_writer,
    ".jsonl": _open_json_lines_writer,
    ".xlsx": _open_workbook_writer,
}
