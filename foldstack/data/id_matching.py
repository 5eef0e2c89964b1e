"""Matching a file with one row per unit, such as folds.csv or oof.csv, to a dataset by id."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
lazy import pandas as pd

from foldstack.data.dataset import Dataset
from foldstack.data.formats import read_table
from foldstack.data.header import ColumnSelection
from foldstack.data.locations import quote_value
from foldstack.data.parsing import encode_cells
from foldstack.data.table import StringTable


def read_by_id(path: str, dataset: Dataset, columns: Sequence[str], encoding: str) -> tuple[StringTable, np.ndarray]:
    """Return the table at `path`, and the row index in it of each unit of `dataset`, or -1.

    Word ids can repeat: the nth occurrence of an id in the dataset matches its nth occurrence in the file.
    """
    table = read_table([path], ColumnSelection((dataset.id_name, *columns)), encoding)
    file_ids = table[dataset.id_name]
    codes, distinct_ids = encode_cells(pa.concat_arrays([file_ids, dataset.ids.cast(pa.large_string())]))
    id_count = len(distinct_ids)
    file_codes, dataset_codes = codes[: len(file_ids)], codes[len(file_ids) :]
    file_occurrences, dataset_occurrences = (
        _count_prior_occurrences(file_codes),
        _count_prior_occurrences(dataset_codes),
    )
    expected_counts = np.bincount(dataset_codes, minlength=id_count)[file_codes]
    table.locations.reject_rows(
        (expected_counts > 0) & (file_occurrences >= expected_counts) & (len(dataset.ids) == len(dataset.sizes)),
        lambda row: f"duplicate id {quote_value(file_ids[row])}",
        "Keep one row for each id.",
    )
    file_index = pd.Index(file_occurrences * id_count + file_codes)
    return table, file_index.get_indexer(pd.Index(dataset_occurrences * id_count + dataset_codes))


def _count_prior_occurrences(codes: np.ndarray) -> np.ndarray:
    return pd.Series(codes).groupby(codes, sort=False).cumcount().to_numpy()
