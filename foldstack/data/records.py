"""Converting the records of a delimited file or a worksheet to tables."""

import logging
import re
from collections.abc import Iterator, Sequence
from itertools import batched

from foldstack.data.header import ColumnSelection
from foldstack.data.locations import RowLocations, TableSource
from foldstack.data.parsing import NUMBER_PATTERN
from foldstack.data.table import CHUNK_ROWS, StringTable
from foldstack.errors import FoldstackError

log = logging.getLogger(__name__)

_TOTALS_LABEL = re.compile(r"(grand )?totals?:?|sum:?|average:?|mean:?", re.IGNORECASE)

type Record = tuple[int, Sequence[str]]
"""A line or row number, and its cells."""


def convert_records(
    records: Iterator[Record], selection: ColumnSelection, source: TableSource
) -> Iterator[StringTable]:
    """Yield the selected columns in chunks. The first of `records` is the header."""
    _, header = next(records)
    indices = selection.find_indices(header, source.name)
    if not indices:
        StringTable({}, RowLocations.from_source(source, []), tuple(header)).require_columns(selection.required)
    for chunk in batched(_filter_records(records, header, source), CHUNK_ROWS, strict=False):
        columns = {name: [cells[index] for _, cells in chunk] for name, index in indices.items()}
        locations = RowLocations.from_source(source, [record_number for record_number, _ in chunk])
        yield StringTable.from_values(columns, locations, header)


def _filter_records(records: Iterator[Record], header: Sequence[str], source: TableSource) -> Iterator[Record]:
    """Validate each record's cell count, and skip empty rows, repeated headers and a final totals row."""
    column_count = max((i + 1 for i, cell in enumerate(header) if cell.strip()), default=0)
    previous_record = None
    for record in records:
        record_number, cells = record
        # In a single-column table, an empty cell is an empty text rather than an empty row.
        if not (any(map(str.strip, cells)) or (len(header) == 1 and cells == [""])):
            continue
        if len(cells) < column_count or (len(cells) > len(header) and any(map(str.strip, cells[column_count:]))):
            raise FoldstackError(
                f"{source.format_location(record_number)}: the header has {column_count} columns, but this row has "
                f"{len(cells)}. Quote cells that contain a separator or a line break, and remove notes."
            )
        if column_count > 1 and cells == header:
            continue
        if previous_record:
            yield previous_record
        previous_record = record
    if previous_record and _is_totals_row(previous_record[1][:column_count]):
        log.warning("%s: skipping the totals row.", source.format_location(previous_record[0]))
    elif previous_record:
        yield previous_record


def _is_totals_row(cells: Sequence[str]) -> bool:
    label, *values = [cell.strip() for cell in cells if cell.strip()] or [""]
    has_blanks = len(values) + 1 < len(cells)
    is_numeric = bool(values) and all(re.match(NUMBER_PATTERN, value) for value in values)
    return bool(_TOTALS_LABEL.fullmatch(label)) and has_blanks and is_numeric
