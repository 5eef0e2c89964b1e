"""`kind: linear`: ridge or logistic regression on the same columns as `kind: lightgbm`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import load_file, save_file

from foldstack.config.models import LinearSettings
from foldstack.data.rows import Examples, Rows
from foldstack.models.base import Model
from foldstack.models.linear_solver import Coefficients, fit_coefficients
from foldstack.models.links import apply_inverse_link
from foldstack.models.tabular.encoding import TabularData, TabularEncoder, get_stage_slices

SCALER_FILE = "scaling.safetensors"
MAX_ONE_HOT_CATEGORIES = 100


@dataclass(frozen=True)
class ColumnScaler:
    """Standardizes numeric columns and one-hot encodes categorical columns.

    Numeric values are log-transformed and clipped to the training range, so that no outlier dominates a prediction.
    """

    minimum: np.ndarray
    maximum: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    has_missing: np.ndarray
    """Whether each numeric column had missing values in training, and so gets an indicator column."""
    category_counts: np.ndarray
    """The number of one-hot columns for each categorical column."""

    @classmethod
    def fit(cls, data: TabularData) -> Self:
        statistics = np.zeros((4, data.numeric.shape[1]), np.float32)
        for index, column in enumerate(data.numeric.T):
            if len(values := _apply_signed_log(column[np.isfinite(column)])):
                statistics[:, index] = values.min(), values.max(), values.mean(dtype=float), values.std(dtype=float)
        minimum, maximum, mean, std = statistics
        max_codes = np.nan_to_num(data.categorical, nan=-1).max(axis=0)
        category_counts = (max_codes + 1).clip(max=MAX_ONE_HOT_CATEGORIES).astype(np.int64)
        has_missing = np.isnan(data.numeric).any(axis=0)
        return cls(minimum, maximum, mean, np.where(std > 0, std, 1), has_missing, category_counts)

    def transform(self, data: TabularData) -> np.ndarray:
        standardized = (_apply_signed_log(data.numeric).clip(self.minimum, self.maximum) - self.mean) / self.std
        one_hot = [
            codes[:, None] == np.arange(category_count)
            for codes, category_count in zip(data.categorical.T, self.category_counts, strict=True)
        ]
        is_missing = np.isnan(data.numeric[:, self.has_missing])
        return np.hstack([np.nan_to_num(standardized, copy=False), is_missing, *one_hot], dtype=np.float32)

    def save(self, directory: Path) -> None:
        arrays = {
            "low": self.minimum,
            "high": self.maximum,
            "mean": self.mean,
            "spread": self.std,
            "gaps": self.has_missing,
            "levels": self.category_counts,
        }
        save_file(arrays, directory / SCALER_FILE)

    @classmethod
    def load(cls, directory: Path) -> Self:
        arrays = load_file(directory / SCALER_FILE)
        return cls(arrays["low"], arrays["high"], arrays["mean"], arrays["spread"], arrays["gaps"], arrays["levels"])


class LinearModel(Model[LinearSettings]):
    def fit(self, stages: Sequence[Examples], seed: int) -> None:
        self.encoder, data = TabularEncoder.fit_transform(stages)
        self.scaler = ColumnScaler.fit(data)
        matrix = self.scaler.transform(data)
        stage_data = zip((matrix[stage_slice] for stage_slice in get_stage_slices(stages)), stages, strict=True)
        self.coefficients = fit_coefficients(stage_data, self.task.link, self.settings.alpha, self.run.threads)

    def predict(self, rows: Rows) -> np.ndarray:
        matrix = self.scaler.transform(self.encoder.transform(rows))
        return apply_inverse_link(self.coefficients.predict_raw(matrix), self.task.link)

    def save(self, directory: Path) -> None:
        self.encoder.save(directory)
        self.scaler.save(directory)
        self.coefficients.save(directory)

    def load(self, directory: Path) -> None:
        self.encoder = TabularEncoder.load(directory)
        self.scaler = ColumnScaler.load(directory)
        self.coefficients = Coefficients.load(directory)


def _apply_signed_log(values: np.ndarray) -> np.ndarray:
    return np.copysign(np.log1p(np.abs(values)), values)
