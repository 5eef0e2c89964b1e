"""Reading Excel and OpenDocument workbooks, with detection of the sheet and the header row."""

from collections.abc import Iterator

lazy import python_calamine as calamine

from foldstack.data.files import get_format_suffix, open_bytes
from foldstack.data.header import HEADER_SEARCH_ROWS, ColumnSelection
from foldstack.data.locations import TableSource, format_values, quote_value
from foldstack.data.parsing import format_cell
from foldstack.data.records import convert_records
from foldstack.data.table import StringTable
from foldstack.errors import FoldstackError


def read_workbook(path: str, selection: ColumnSelection, requested_sheet: str | None) -> Iterator[StringTable]:
    with open_bytes(path) as file:
        try:
            workbook = calamine.CalamineWorkbook.from_filelike(file)
            sheet_name = _select_sheet(path, workbook, selection, requested_sheet)
            rows = _read_sheet(workbook, sheet_name, fill_merged=get_format_suffix(path) != ".ods")
        except calamine.CalamineError as error:
            raise FoldstackError(f"{path} cannot be read as a workbook ({error}). Save it again.") from None
    if rows:
        source_name = f"{path}, sheet {quote_value(sheet_name)}" if len(workbook.sheet_names) > 1 else path
        header_index = selection.find_header_row(rows[:HEADER_SEARCH_ROWS])
        records = enumerate(rows[header_index:], header_index + 1)
        yield from convert_records(records, selection, TableSource(source_name, "row"))


def _read_sheet(
    workbook: calamine.CalamineWorkbook, sheet_name: str, max_rows: int | None = None, fill_merged: bool = False
) -> list[list[str]]:
    sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=fill_merged)
    rows = [
        [cell.value if isinstance(cell, calamine.CellError) else format_cell(cell) for cell in row]
        for row in sheet.to_python(skip_empty_area=False, nrows=max_rows, preserve_errors=True)
    ]
    # A vertically merged cell, such as a prompt beside its essays, applies to every row that it spans.
    for (first_row, column), (last_row, _) in sheet.merged_cell_ranges if fill_merged else ():
        for row in rows[first_row + 1 : last_row + 1]:
            row[column : column + 1] = rows[first_row][column : column + 1]
    return rows


def _select_sheet(
    path: str, workbook: calamine.CalamineWorkbook, selection: ColumnSelection, requested_sheet: str | None
) -> str:
    """Return the only worksheet, else `requested_sheet`, else the visible one with the most required columns."""
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if len(names) == 1:
        return names[0]
    if requested_sheet is not None:
        for name in names:
            if name.strip().casefold() == requested_sheet.strip().casefold():
                return name
        raise FoldstackError(
            f"{path} has no sheet {quote_value(requested_sheet)}. Set data.sheet to one of {format_values(names, 30)}."
        )
    visible_names = [sheet.name for sheet in sheets if sheet.visible == calamine.SheetVisibleEnum.Visible]
    match_counts = {
        name: max(map(selection.count_required, _read_sheet(workbook, name, HEADER_SEARCH_ROWS)), default=-1)
        for name in visible_names
    }
    best_names = [name for name, count in match_counts.items() if count == max(match_counts.values())]
    if len(best_names) != 1:
        raise FoldstackError(
            f"{path} has several sheets. Set data.sheet to one of {format_values(best_names or names, 30)}."
        )
    return best_names[0]
