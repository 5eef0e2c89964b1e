"""Rows and labels as a job receives them: as the directories of their columns."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from foldstack.cache.arrays import read_columns, read_scores, read_values
from foldstack.data.rows import Examples, Rows, to_numpy


@dataclass(frozen=True)
class StoredTable:
    columns: dict[str, Path]
    per_word: bool
    is_translation: bool = False
    """Whether the text is back-translated. The other columns are then those of the source rows."""
    features: dict[str, Path] = field(default_factory=dict)
    input_scores: tuple[Path, ...] = ()

    def read_source_indices(self) -> np.ndarray | None:
        """Return the index of the training row that each row was translated from, or None for other tables."""
        return to_numpy(read_columns(self.columns["text"])["source_index"]) if self.is_translation else None

    def read_rows(self) -> Rows:
        columns = {name: read_columns(directory).column(0) for name, directory in self.columns.items()}
        if (source_indices := self.read_source_indices()) is not None:
            columns |= {name: column.take(source_indices) for name, column in columns.items() if name != "text"}
        for role, directory in self.features.items():
            feature_table = read_columns(directory)
            columns |= {f"{role}.{name}": feature_table[name] for name in feature_table.column_names}
        return Rows.from_columns(columns, self.per_word).append_inputs(list(map(read_scores, self.input_scores)))


@dataclass(frozen=True)
class StoredLabels:
    """The labels of some folds. The fit for fold k does not receive those of fold k."""

    folds: Path
    by_fold: dict[int, Path]
    weights: Path | None = None

    def read_examples(self, rows: Rows) -> Examples:
        """Return all `rows` with their labels, which are NaN in the folds that `by_fold` lacks."""
        unit_folds = np.repeat(read_values(self.folds), rows.sizes)
        weights = read_values(self.weights) if self.weights else np.ones(len(rows))
        has_votes = any((directory / "votes.npy").exists() for directory in self.by_fold.values())
        return Examples(
            rows,
            self._concatenate_folds("labels.npy", unit_folds),
            np.repeat(weights, rows.sizes).astype(np.float32),
            self._concatenate_folds("votes.npy", unit_folds) if has_votes else None,
        )

    def _concatenate_folds(self, file_name: str, unit_folds: np.ndarray) -> np.ndarray:
        arrays = {fold: np.load(directory / file_name, mmap_mode="r") for fold, directory in self.by_fold.items()}
        values = np.full((len(unit_folds), next(iter(arrays.values())).shape[1]), np.nan, np.float32)
        for fold, array in arrays.items():
            values[unit_folds == fold] = array
        return values
