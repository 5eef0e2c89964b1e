"""Encodes text statistics, word features, `data.features` and a stacker's inputs as numeric arrays."""

import json
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldstack.data.rows import Examples, Rows, to_numpy
from foldstack.models.tabular.target_encoding import WordTargetEncoder

CATEGORIES_FILE = "categories.json"
TARGET_ENCODER_FILE = "lexicon.safetensors"
MAX_CATEGORIES = 1000


@dataclass(frozen=True)
class TabularData:
    numeric: np.ndarray
    """(units, columns) float32, NaN where missing."""
    categorical: np.ndarray
    """(units, columns) float32: zero-based category codes, NaN where the category is missing or unseen."""
    input_scores: np.ndarray
    """(units, models, outputs): the predictions of a stacker's `inputs`."""

    def __getitem__(self, units: slice) -> TabularData:
        return TabularData(self.numeric[units], self.categorical[units], self.input_scores[units])


@dataclass(frozen=True)
class TabularEncoder:
    """The state, fitted on the training rows, that converts any rows to `TabularData`."""

    categories: dict[str, list[str] | None]
    """For each column of `data.features`: its values in descending order of frequency, or None if it is numeric."""
    target_encoder: WordTargetEncoder | None

    @classmethod
    def fit_transform(cls, stages: Sequence[Examples]) -> tuple[Self, TabularData]:
        """Return the encoder, and the encoded units of the concatenated `stages`."""
        examples = reduce(operator.add, stages)
        rows = examples.rows
        target_encoder, target_features = (
            WordTargetEncoder.fit_transform(examples) if rows.list_columns("words") else (None, None)
        )
        categories = {name: _list_categories(rows.column(name)) for name in sorted(rows.list_columns("features"))}
        encoder = cls(categories, target_encoder)
        return encoder, encoder._encode_rows(rows, target_features)

    def transform(self, rows: Rows) -> TabularData:
        return self._encode_rows(rows, self.target_encoder.transform(rows) if self.target_encoder else None)

    def _encode_rows(self, rows: Rows, target_features: np.ndarray | None) -> TabularData:
        """Stored models index the columns by position, so their order must not change."""
        numeric = [rows.matrix(name) for name in ("statistics.values", "words.values") if name in rows]
        categorical = []
        if target_features is not None:
            traits = rows.matrix("words.traits")
            numeric += [traits[:, 1:], target_features]
            categorical.append(traits[:, :1])  # The part-of-speech tag.
        for name, categories in self.categories.items():
            column = rows.column(name)
            if categories is not None:
                column = pc.index_in(column.cast(pa.large_string()), pa.array(categories, pa.large_string()))
            values = to_numpy(column.cast(pa.float64())).repeat(rows.sizes)
            (numeric if categories is None else categorical).append(values[:, None])
        input_scores = [rows.matrix(f"input.{index}") for index in range(len(rows.list_columns("input")))]
        empty_matrix = np.empty((rows.units, 0), np.float32)
        return TabularData(
            np.hstack([empty_matrix, *numeric], dtype=np.float32),
            np.hstack([empty_matrix, *categorical], dtype=np.float32),
            np.stack(input_scores, axis=1) if input_scores else empty_matrix[:, :, None],
        )

    def save(self, directory: Path) -> None:
        (directory / CATEGORIES_FILE).write_text(json.dumps(self.categories))
        if self.target_encoder:
            self.target_encoder.save(directory / TARGET_ENCODER_FILE)

    @classmethod
    def load(cls, directory: Path) -> Self:
        categories = json.loads((directory / CATEGORIES_FILE).read_text())
        target_encoder_path = directory / TARGET_ENCODER_FILE
        return cls(categories, WordTargetEncoder.load(target_encoder_path) if target_encoder_path.exists() else None)


def get_stage_slices(stages: Sequence[Examples]) -> list[slice]:
    """Return the slice of each stage's units in the concatenation of `stages`."""
    ends = np.cumsum([len(stage.labels) for stage in stages])
    return [slice(end - len(stage.labels), end) for stage, end in zip(stages, ends, strict=True)]


def _list_categories(column: pa.ChunkedArray) -> list[str] | None:
    """Return the `MAX_CATEGORIES` most frequent values of `column`, or None if it is numeric."""
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return None
    counts = pa.Table.from_struct_array(column.cast(pa.large_string()).drop_null().value_counts())
    return counts.sort_by([("counts", "descending"), ("values", "ascending")])["values"][:MAX_CATEGORIES].to_pylist()
