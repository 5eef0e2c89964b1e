import csv
import zipfile

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldstack.data import writing
from foldstack.data.formats import read_table
from foldstack.data.header import ColumnSelection
from foldstack.data.writing import TableWriter, write_table
from foldstack.errors import FoldstackError

IDS = ["007", "=1+1", 'a,"b"', "https://example.org"]
COLUMNS = {"id": pa.array(IDS), "fold": np.array([0, 1, -1, 2]), "y": np.float32([0.1, 1 / 3, np.nan, 2])}


def test_csv_is_verbatim_with_the_shortest_numbers(tmp_path):
    write_table(tmp_path / "t.csv", COLUMNS)
    expected = 'id,fold,y\n007,0,0.1\n=1+1,1,0.33333334\n"a,""b""",-1,\nhttps://example.org,2,2\n'
    assert (tmp_path / "t.csv").read_bytes() == expected.encode()


def test_each_chunk_has_minimal_quoting_whether_or_not_it_needs_quotes(tmp_path):
    with TableWriter(tmp_path / "t.tsv") as writer:
        for label in ("a,b", "c\td", "", "e\rf"):
            writer.write({"label": pa.array([label]), "y": np.float32([0.1])})
    assert (tmp_path / "t.tsv").read_bytes() == b'label\ty\na,b\t0.1\n"c\td"\t0.1\n\t0.1\n"e\rf"\t0.1\n'


def test_an_empty_cell_of_a_single_column_is_not_a_blank_line(tmp_path):
    write_table(tmp_path / "t.csv", {"y": np.float32([1, np.nan])})
    assert (tmp_path / "t.csv").read_bytes() == b'y\n1\n""\n'


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.csv.gz", "t.parquet", "t.jsonl", "t.xlsx"])
def test_chunks_are_read_back_as_one_table_from_every_format(name, tmp_path):
    with TableWriter(tmp_path / name) as writer:
        writer.write(COLUMNS)
        writer.write(COLUMNS)
        assert not (tmp_path / name).exists()
    table = read_table([tmp_path / name], ColumnSelection(("id", "y")))
    assert table["id"].to_pylist() == IDS * 2
    assert table["y"].to_pylist() == ["0.1", "0.33333334", "", "2"] * 2


def test_a_workbook_has_no_formulas_or_links(tmp_path):
    write_table(tmp_path / "t.xlsx", {"=A1": np.array([*IDS, "{=A1}"], object)})
    with zipfile.ZipFile(tmp_path / "t.xlsx") as workbook:
        sheet = workbook.read("xl/worksheets/sheet1.xml").decode()
    assert "=1+1" in sheet
    assert "<f" not in sheet
    assert "hyperlink" not in sheet


def test_a_failed_write_keeps_the_previous_file_and_leaves_no_temporary_file(tmp_path, monkeypatch):
    (tmp_path / "t.xlsx").write_text("before")
    monkeypatch.setattr(writing, "MAX_EXCEL_ROWS", 4)
    with pytest.raises(FoldstackError, match="holds at most 3 data rows"):
        write_table(tmp_path / "t.xlsx", COLUMNS)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["before"]


def test_an_unknown_suffix_is_rejected(tmp_path):
    with pytest.raises(FoldstackError, match=r"must end in one of \.csv"):
        write_table(tmp_path / "t.doc", COLUMNS)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.tuples(st.text(), st.floats(width=32, allow_nan=False)), min_size=1))
def test_the_csv_module_reads_back_every_string_and_float(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "round.csv"
    labels, scores = zip(*rows, strict=True)
    write_table(path, {"label": pa.array(labels), "score": np.float32(scores)})
    with path.open(newline="") as file:
        assert [(label, float(np.float32(score))) for label, score in list(csv.reader(file))[1:]] == rows
