import csv
import gzip
import json
import unicodedata

import numpy as np
import pandas as pd
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from foldstack.config.experiment import DataSettings
from foldstack.data import table
from foldstack.data.formats import read_table
from foldstack.data.header import ColumnSelection
from foldstack.data.reading import read_prediction_data, read_training_data, stream_prediction_data
from foldstack.errors import FoldstackError
from foldstack.tasks.labels import encode_labels
from foldstack.tasks.task import Task

IDS = ["007", "null", "NA", "12345678901234"]
TEXTS = ['She said "no" \nand left; twice.', "café, crème", "", "=1+1\t<b>"]
SCORES = [1.0, -0.25, None, 0.1]
FRAME = pd.DataFrame({"id": IDS, "text": TEXTS, "score": SCORES, "school": [1, 2, 2, 10]})
CSV = FRAME.to_csv(index=False)


def create_text_writer(content, name="t.csv", encoding="utf-8"):
    def write_file(directory):
        encoded = content.encode(encoding)
        (directory / name).write_bytes(gzip.compress(encoded) if name.endswith(".gz") else encoded)
        return [directory / name]

    return write_file


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"strings_to_formulas": False}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for row_index, row in enumerate(rows):
                sheet.write_row(row_index, 0, row)
    return [path]


def write_parquet(directory, frame=FRAME):
    frame.to_parquet(directory / "t.parquet")
    return [directory / "t.parquet"]


SHEET_ROWS = [list(FRAME), *zip(IDS, TEXTS, SCORES, FRAME.school.tolist(), strict=True)]
FILE_WRITERS = {
    "csv": create_text_writer(CSV),
    "tsv": create_text_writer(FRAME.to_csv(index=False, sep="\t"), "t.tsv"),
    "gzip": create_text_writer(CSV, "T.CSV.gz"),
    "byte-order mark": create_text_writer(CSV, encoding="utf-8-sig"),
    "crlf": create_text_writer(CSV.replace("\n", "\r\n")),
    "decomposed": create_text_writer(unicodedata.normalize("NFD", CSV)),
    "semicolons": create_text_writer(FRAME.to_csv(index=False, sep=";", decimal=",")),
    "title": create_text_writer('Essays, "spring" term\nText\n\n' + CSV),
    "empty rows": create_text_writer(CSV.replace("\nnull", "\n\n,,,\n  \nnull") + "\n\n"),
    "header variants": create_text_writer(CSV.replace("id,text,score", " ID , Text,SCORE ")),
    "repeated header": create_text_writer(CSV.replace("\nnull", "\nid,text,score,school\nnull")),
    "totals": create_text_writer(CSV + "Total,,0.85,15\n"),
    "json lines": create_text_writer(FRAME.to_json(orient="records", lines=True), "t.jsonl"),
    "parquet": write_parquet,
    "typed parquet": lambda directory: write_parquet(
        directory, FRAME.reindex(range(5)).astype({"score": "float32", "id": "category"})
    ),
    "workbook": lambda directory: write_workbook(
        directory / "t.xlsx", Notes=[["About"]], Rows=[["Essays"], [], *SHEET_ROWS]
    ),
    "several files": lambda directory: [
        *create_text_writer(FRAME[:1].to_csv(index=False))(directory),
        *write_parquet(directory, FRAME.iloc[1:, ::-1]),
    ],
}


def create_settings(paths, **overrides):
    return DataSettings(train=[*map(str, paths)], id="id", text="text", targets="score", group="school", **overrides)


@pytest.mark.parametrize("variant", FILE_WRITERS)
def test_every_file_variant_is_read_as_the_same_values(variant, tmp_path):
    data = create_settings(FILE_WRITERS[variant](tmp_path))
    chunks = list(stream_prediction_data(data.train, data, False, {}, max_rows=3))
    assert len(chunks[0].ids) <= 3
    assert [*chunk.columns["text"].to_pylist() for chunk in chunks] == TEXTS
    for dataset in read_training_data(data, per_word=False), read_prediction_data(data.train, data, False, {}):
        assert dataset.ids.to_pylist() == IDS
        assert dataset.columns["text"].to_pylist() == TEXTS
        assert dataset.groups.to_pylist() == ["1", "2", "2", "10"]
        labels = encode_labels(Task("regression", ("score",)), dataset)
        np.testing.assert_array_equal(labels[:, 0], np.array(SCORES, np.float32))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_non_utf8_file_requires_data_encoding(encoding, tmp_path):
    paths = create_text_writer(CSV, encoding=encoding)(tmp_path)
    with pytest.raises(FoldstackError, match=r"data\.encoding"):
        read_training_data(create_settings(paths), per_word=False)
    assert (
        read_training_data(create_settings(paths, encoding=encoding), per_word=False).columns["text"].to_pylist()
        == TEXTS
    )


def test_several_matching_sheets_require_data_sheet(tmp_path):
    paths = write_workbook(tmp_path / "t.xlsx", Spring=SHEET_ROWS, Autumn=SHEET_ROWS[:2])
    with pytest.raises(FoldstackError, match=r'data\.sheet to one of "Spring", "Autumn"'):
        read_training_data(create_settings(paths), per_word=False)
    dataset = read_training_data(create_settings(paths, sheet="autumn"), per_word=False)
    assert dataset.ids.to_pylist() == ["007"]
    assert dataset.locations[0].endswith('sheet "Autumn", row 2')


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "", "has no rows"),
        ("t.csv", "id,text\n", "has no rows"),
        ("t.csv", "id,texts\n1,a\n", 'no column "text". Did you mean "texts"'),
        ("t.csv", "a;b\n1;a\n", 'Its columns are "a", "b"'),
        ("t.csv", "id,text,text\n1,a,b\n", '2 columns are named "text"'),
        ("t.csv", 'id,text\n1,"a\nb"\n2,c,d\n', "line 4: the header has 2 columns, but this row has 3"),
        ("t.csv", 'id,text\n1,a\n2,"b\n3,c\n', "line 3: a quoted cell is malformed"),
        ("t.csv", "id,text\n1,a\nb\n", "line 3: the header has 2 columns, but this row has 1"),
        ("t.jsonl", '{"id": 1, "text": "a"}\n[1]\n', "line 2: the value is not an object"),
        ("t.jsonl", '{"id": 1, "te', "line 1: Unterminated string"),
        ("t.parquet", "id,text\n", "cannot be read as Parquet"),
        ("t.xlsx", "id,text\n", "cannot be read as a workbook"),
        ("t.csv.gz", "id,text\n", "Not a gzipped file"),
    ],
)
def test_a_malformed_file_is_rejected_with_its_location(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(FoldstackError, match=message):
        read_table([tmp_path / name], ColumnSelection(("id", "text")))


def test_quotes_in_an_unquoted_tsv_are_text(tmp_path):
    texts = ['"Great" film', '"never closed', 'the end"']
    paths = create_text_writer("text\tlabel\n" + "".join(f"{text}\t1\n" for text in texts), "t.tsv")(tmp_path)
    assert read_table(paths, ColumnSelection(("text",)))["text"].to_pylist() == texts


def test_a_json_key_may_first_appear_on_a_late_line(tmp_path):
    lines = [json.dumps({"text": "a"})] * 9000 + [json.dumps({"Text": "b \ud83d", "score": 2.0})]
    result = read_table(create_text_writer("\n".join(lines), "t.jsonl")(tmp_path), ColumnSelection(("text", "score")))
    assert result["text"].to_pylist()[-2:] == ["a", "b ?"]
    assert result["score"].to_pylist()[-2:] == ["", "2"]


def test_the_cell_length_limit_is_inclusive(tmp_path):
    paths = create_text_writer(f"id,text\n1,{'a' * table.MAX_CELL_LENGTH}\n")(tmp_path)
    assert len(read_table(paths, ColumnSelection(("text",)))) == 1
    paths = create_text_writer(f"id,text\n1,a{'a' * table.MAX_CELL_LENGTH}\n")(tmp_path)
    with pytest.raises(FoldstackError, match="line 2: a cell has more than 10,000,000 characters"):
        read_table(paths, ColumnSelection(("text",)))


def test_a_table_over_the_size_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "MAX_TABLE_BYTES", 10)
    with pytest.raises(FoldstackError, match="selected columns exceed"):
        read_table(create_text_writer(CSV)(tmp_path), ColumnSelection(("text",)))


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    texts=st.lists(st.text("ab ,;|\t\"'\n\\#é"), min_size=1, max_size=5),
    column_name=st.sampled_from(
        ["note", "Teacher's note", "Score (0,5)", "a;b", "yes|no", 'the "best"', "", "a, b, c, d"]
    ),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_csv_module_output_round_trips(texts, column_name, separator, quoting, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", newline="") as file:
        rows = [("id", column_name, "text"), *((i, "x", text) for i, text in enumerate(texts))]
        csv.writer(file, delimiter=separator, quoting=quoting).writerows(rows)
    assert read_table([path], ColumnSelection(("id", "text")))["text"].to_pylist() == [text.strip() for text in texts]


def test_a_vertically_merged_cell_fills_its_rows(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.merge_range("A1:B1", "Essays")
        sheet.write_column("A2", ["text", "a", "b", "c"])
        sheet.write("B2", "prompt")
        sheet.merge_range("B3:B4", "Rome")
    assert read_table([tmp_path / "t.xlsx"], ColumnSelection(("text", "prompt")))["prompt"].to_pylist() == [
        "Rome",
        "Rome",
        "",
    ]


def test_a_single_column_table_keeps_its_empty_texts(tmp_path):
    paths = create_text_writer('text\none, two\n""\n\nthree\n', "t.tsv")(tmp_path)
    assert read_table(paths, ColumnSelection(("text",)))["text"].to_pylist() == ["one, two", "", "three"]
