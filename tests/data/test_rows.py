import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

from foldstack.data.rows import Rows, to_arrow, to_numpy

READ_ROWS_SCRIPT = """
import sys
import numpy as np
import pyarrow as pa
from foldstack.data.rows import Rows

table = pa.ipc.open_file(sys.argv[1]).read_all()
rows = Rows(table, np.arange(2), per_word=True).append_inputs([np.float32([[1], [2], [3]])])[np.array([1, 0])]
assert [chunk.strings() for chunk in rows.iter_chunks(max_rows=1)] == [["c"], ["a b"]]
assert rows.strings("passage") == ["q", "p"]
assert rows.matrix("input.0").tolist() == [[3], [1], [2]]
assert rows.get_values("input.0", 1).tolist() == [1, 2]
assert not {"pandas", "sklearn"} & sys.modules.keys()
"""


def test_reading_rows_imports_neither_pandas_nor_sklearn(tmp_path):
    table = pa.table({"text": ["a b", "c"], "passage": pa.array(["p", "q"]).dictionary_encode()})
    with pa.ipc.new_file(tmp_path / "rows.arrow", table.schema) as writer:
        writer.write_table(table)
    subprocess.run([sys.executable, "-c", READ_ROWS_SCRIPT, tmp_path / "rows.arrow"], check=True)


def test_rows_with_the_same_passage_reference_one_string():
    first, second = (
        Rows.from_columns({"passage": pa.array(passages).dictionary_encode()})
        for passages in (["Rome", "Egypt", "Rome"], ["Athens"])
    )
    passages = Rows.concat([first, second]).strings("passage")
    assert passages == ["Rome", "Egypt", "Rome", "Athens"]
    assert passages[0] is passages[2]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "float16", "float32", "float64"])
@pytest.mark.parametrize("selection", [slice(None), slice(0), slice(1, None, 2)])
def test_array_conversions_match_pyarrow(dtype, selection):
    values = np.arange(7).astype(dtype)[selection]
    expected = pa.array(values)
    assert to_arrow(values).equals(expected)
    np.testing.assert_array_equal(to_numpy(expected[1:]), values[1:], strict=True)
    np.testing.assert_array_equal(to_numpy(pa.chunked_array([expected] * 2)), np.tile(values, 2), strict=True)


def test_nulls_are_converted_to_nan():
    np.testing.assert_array_equal(to_numpy(pa.array([1.0, None])), [1, np.nan])
