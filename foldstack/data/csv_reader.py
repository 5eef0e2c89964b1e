"""Reading delimited text, with detection of the header line, the separator and TSV quoting."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from foldstack.data.files import get_format_suffix, open_text
from foldstack.data.header import HEADER_SEARCH_ROWS, ColumnSelection
from foldstack.data.locations import TableSource
from foldstack.data.records import Record, convert_records
from foldstack.data.table import MAX_CELL_LENGTH, StringTable
from foldstack.errors import FoldstackError

_SPACES_AFTER_CLOSING_QUOTE = re.compile(r'(?<!")((?:"")*") +\n?\Z')


def read_csv(path: str, selection: ColumnSelection, encoding: str) -> Iterator[StringTable]:
    csv.field_size_limit(MAX_CELL_LENGTH)
    with open_text(path, encoding) as lines:
        if not (leading_lines := list(islice(lines, HEADER_SEARCH_ROWS))):
            return
        if "\0" in leading_lines[0]:
            raise FoldstackError(f"{path} is not {encoding} text. If it is UTF-16, set data.encoding to utf-16.")
        # The header is the line that splits into the selected column names, which also determines the separator.
        separators = "\t,;|" if get_format_suffix(path) == ".tsv" else ",;\t|"
        candidates = [_split_line(line, separator) for line in leading_lines for separator in separators]
        header_index, separator_index = divmod(selection.find_header_row(candidates), len(separators))
        separator = separators[separator_index]
        is_quoted = separator != "\t" or _is_quoted_tsv(path, encoding, header_index)
        table_lines = chain(leading_lines[header_index:], lines)
        records = _parse_records(path, table_lines, header_index + 1, separator, is_quoted)
        yield from convert_records(records, selection, TableSource(path, decimal_comma=separator == ";"))


def _split_line(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[:MAX_CELL_LENGTH]], delimiter=separator, skipinitialspace=True))


def _is_quoted_tsv(path: str, encoding: str, header_index: int) -> bool:
    """Return whether the lines from `header_index` on are valid as quoted TSV.

    Spreadsheets quote tab-separated cells. Most text corpora do not, and their quote characters are part of the text.
    """
    with open_text(path, encoding) as lines:
        try:
            deque(csv.reader(islice(lines, header_index, None), delimiter="\t", strict=True), maxlen=0)
        except csv.Error:
            return False
    return True


def _parse_records(
    path: str, lines: Iterable[str], first_line_number: int, separator: str, is_quoted: bool
) -> Iterator[Record]:
    reader = csv.reader(
        # In strict mode, the csv module rejects spaces after a line's closing quote.
        (_SPACES_AFTER_CLOSING_QUOTE.sub(r"\1\n", line) if line.endswith((" \n", " ")) else line for line in lines),
        delimiter=separator,
        quotechar='"' if is_quoted else None,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    line_number = first_line_number
    try:
        for cells in reader:
            yield line_number, cells
            line_number = first_line_number + reader.line_num
    except csv.Error as error:
        is_too_long = "limit" in str(error)
        cause = f"a cell has more than {MAX_CELL_LENGTH:,} characters" if is_too_long else "a quoted cell is malformed"
        raise FoldstackError(
            f"{path}, line {line_number}: {cause}. A cell that starts with a quote must end with one, "
            "and quotes inside it must be doubled."
        ) from None
