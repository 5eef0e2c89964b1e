"""Differences between the training file and the test file, in text lengths and in group and slice values."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldstack.report.breakdowns import cast_to_strings
from foldstack.report.charts import Chart, ChartSeries
from foldstack.report.results import SplitData

_QUANTILE_LEVELS = (0.05, 0.5, 0.95, 1)
_MIN_BIN_COUNT, _MAX_BIN_COUNT = 8, 30


@dataclass(frozen=True)
class LengthComparison:
    """The lengths of a text column, in characters."""

    column: str
    train_quantiles: list[float]
    """The 5th percentile, the median, the 95th percentile and the maximum."""
    test_quantiles: list[float]
    long_row_fraction: float
    """The fraction of test rows that exceed the 95th percentile of the training file."""


@dataclass(frozen=True)
class UnseenValues:
    """The values of a group or slice column that occur in the test file but not in the training file."""

    column: str
    unseen_count: int
    distinct_count: int
    """The number of distinct values in the test file."""
    row_fraction: float


@dataclass(frozen=True)
class DistributionShift:
    lengths: list[LengthComparison]
    histogram: Chart
    unseen_values: list[UnseenValues]


def measure_distribution_shift(train: SplitData, test: SplitData) -> DistributionShift:
    lengths_by_column = {
        name: (_count_characters(train.rows.column(name)), _count_characters(test.rows.column(name)))
        for name in ("text", "passage")
        if name in train.rows and name in test.rows
    }
    slice_names = [name for name in train.slices.column_names if name in test.slices.column_names]
    return DistributionShift(
        [_compare_lengths(name, *lengths) for name, lengths in lengths_by_column.items()],
        _build_histogram(*lengths_by_column["text"]),
        [_count_unseen_values(name, train.slices[name], test.slices[name]) for name in slice_names],
    )


def _count_characters(column: pa.ChunkedArray) -> np.ndarray:
    def measure_chunk(chunk: pa.Array) -> pa.Array:
        if pa.types.is_dictionary(chunk.type):
            return pc.utf8_length(chunk.dictionary).take(chunk.indices)
        return pc.utf8_length(chunk)

    return np.concatenate([measure_chunk(chunk).to_numpy() for chunk in column.chunks])


def _compare_lengths(column: str, train_lengths: np.ndarray, test_lengths: np.ndarray) -> LengthComparison:
    train_quantiles = np.quantile(train_lengths, _QUANTILE_LEVELS).tolist()
    test_quantiles = np.quantile(test_lengths, _QUANTILE_LEVELS).tolist()
    return LengthComparison(column, train_quantiles, test_quantiles, float(np.mean(test_lengths > train_quantiles[2])))


def _build_histogram(train_lengths: np.ndarray, test_lengths: np.ndarray) -> Chart:
    bin_count = int(np.clip(np.sqrt(min(len(train_lengths), len(test_lengths))), _MIN_BIN_COUNT, _MAX_BIN_COUNT))
    bin_width = max(np.quantile(train_lengths, 0.99), np.quantile(test_lengths, 0.99)) // bin_count + 1
    edges = np.arange(bin_count + 1) * bin_width

    def compute_outline(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        percentages = 100 * np.histogram(lengths, edges)[0] / len(lengths)
        return edges.repeat(2), np.pad(percentages.repeat(2), 1)

    series = [
        ChartSeries(*compute_outline(train_lengths), "blue", label="training file"),
        ChartSeries(*compute_outline(test_lengths), "orange", label="test file"),
    ]
    return Chart("Text lengths", "characters", "% of rows", series)


def _count_unseen_values(name: str, train_column: pa.ChunkedArray, test_column: pa.ChunkedArray) -> UnseenValues:
    train_values, test_values = cast_to_strings(train_column), cast_to_strings(test_column)
    unseen_values = test_values.filter(pc.invert(pc.is_in(test_values, train_values.unique())))
    row_fraction = len(unseen_values) / len(test_values)
    return UnseenValues(name, len(unseen_values.unique()), len(test_values.unique()), row_fraction)
