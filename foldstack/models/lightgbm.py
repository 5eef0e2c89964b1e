"""`kind: lightgbm`: gradient-boosted trees, with separate boosters for each output.

Separate one-vs-rest boosters support soft labels and missing labels in every task.
"""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
lazy import lightgbm as lgb

from foldstack.config.lightgbm_params import canonicalize_params, is_enabled
from foldstack.config.models import LightGBMSettings
from foldstack.data.rows import Examples, Rows
from foldstack.errors import FoldstackError
from foldstack.models.base import Model
from foldstack.models.links import apply_inverse_link, apply_link
from foldstack.models.tabular.encoding import TabularData, TabularEncoder, get_stage_slices
from foldstack.tasks.task import Link

TREES_FILE = "trees.json"
MAX_DENSE_INPUT_OUTPUTS = 8
"""With more outputs, a booster reads two scores per input model: its own output's, and the maximum of the others."""


class LightGBMModel(Model[LightGBMSettings]):
    def fit(self, stages: Sequence[Examples], seed: int) -> None:
        user_params = _add_implied_params(canonicalize_params(self.settings.params))
        self.encoder, data = TabularEncoder.fit_transform(stages)
        self.label_means = _compute_label_means(stages)
        self.boosters: list[list[lgb.Booster]] = [[] for _ in self.task.outputs]  # Indexed by output, then by stage.
        for stage, stage_slice in zip(stages, get_stage_slices(stages), strict=True):
            for output_index, boosters in enumerate(self.boosters):
                is_labeled = ~np.isnan(stage.labels[:, output_index]) & (stage.weights > 0)
                if not is_labeled.any():
                    continue
                matrix = _build_matrix(data[stage_slice], output_index)
                initial_scores = self._predict_raw(data[stage_slice], matrix, output_index)
                # `extra_trees` never splits below a column's last bin. An additional all-NaN row of weight 0 makes
                # the last bin the one for missing values.
                unit_indices = np.append(np.flatnonzero(is_labeled), is_labeled.argmax())
                matrix, weights = matrix[unit_indices], stage.weights[unit_indices]
                matrix[-1], weights[-1] = np.nan, 0
                dataset = lgb.Dataset(
                    matrix,
                    stage.labels[unit_indices, output_index],
                    weight=weights,
                    init_score=initial_scores[unit_indices],
                    categorical_feature=list(range(data.categorical.shape[1])),
                )
                params = self._get_default_params(int(is_labeled.sum()), seed) | user_params
                boosters.append(self._train_booster(dataset, params))

    def _get_default_params(self, unit_count: int, seed: int) -> dict[str, Any]:
        return {
            "objective": "regression" if self.task.is_regression else "cross_entropy",
            "learning_rate": self.settings.learning_rate,
            "num_leaves": self.settings.leaves or min(max(round(math.sqrt(unit_count) / 5), 4), 63),
            "min_data_in_leaf": min(max(unit_count // 20, 1), 20),
            "min_data_per_group": min(max(unit_count // 20, 1), 100),
            "lambda_l2": 5.0,
            "extra_trees": True,
            "feature_fraction": 0.3,
            "max_bin": 63,
            "seed": seed,
            "num_threads": self.run.threads,
            "deterministic": True,
            "force_col_wise": True,
            "feature_pre_filter": False,
            "metric": "none",
            "verbosity": -1,
        }

    def _train_booster(self, dataset: lgb.Dataset, params: dict[str, Any]) -> lgb.Booster:
        try:
            return lgb.train(params, dataset, self.settings.rounds)
        except (lgb.basic.LightGBMError, TypeError, ValueError) as error:
            if not self.settings.params:
                raise
            reason = str(error).partition(" at /")[0].strip()
            raise FoldstackError(f"LightGBM rejected `params` {self.settings.params}: {reason}") from error

    def predict(self, rows: Rows) -> np.ndarray:
        data = self.encoder.transform(rows)
        raw_outputs = [
            self._predict_raw(data, _build_matrix(data, index), index) for index in range(len(self.boosters))
        ]
        scores = apply_inverse_link(np.stack(raw_outputs, axis=1), self._booster_link)
        return self.task.normalize_scores(scores).astype(np.float32)

    @property
    def _booster_link(self) -> Link:
        return "identity" if self.task.is_regression else "sigmoid"

    def _predict_raw(self, data: TabularData, matrix: np.ndarray, output_index: int) -> np.ndarray:
        """Return the initial raw score of `output_index`, plus the contributions of the boosters trained so far."""
        if data.input_scores.size and self.settings.start != "constant":
            initial_scores = data.input_scores[:, :, output_index].mean(axis=1, dtype=np.float64)
        else:
            initial_scores = np.full(len(matrix), self.label_means[output_index])
        raw_outputs = apply_link(initial_scores, self._booster_link)
        for booster in self.boosters[output_index]:
            raw_outputs += booster.predict(matrix, raw_score=True, num_threads=self.run.threads)
        return raw_outputs

    def save(self, directory: Path) -> None:
        self.encoder.save(directory)
        model_strings = [[booster.model_to_string() for booster in boosters] for boosters in self.boosters]
        (directory / TREES_FILE).write_text(json.dumps({"means": self.label_means.tolist(), "trees": model_strings}))

    def load(self, directory: Path) -> None:
        self.encoder = TabularEncoder.load(directory)
        state = json.loads((directory / TREES_FILE).read_text())
        self.label_means = np.array(state["means"])
        self.boosters = [[lgb.Booster(model_str=string) for string in strings] for strings in state["trees"]]


def _add_implied_params(params: dict[str, Any]) -> dict[str, Any]:
    """Return `params` with those that they require in order to take effect."""
    implied_params: dict[str, Any] = {}
    if "bagging_fraction" in params:
        implied_params["bagging_freq"] = 1
    if is_enabled(params.get("force_row_wise")):
        implied_params["force_col_wise"] = False
    return implied_params | params


def _compute_label_means(stages: Sequence[Examples]) -> np.ndarray:
    weighted_sums = sum(stage.weights.astype(float) @ np.nan_to_num(stage.labels) for stage in stages)
    total_weights = sum(stage.weights.astype(float) @ ~np.isnan(stage.labels) for stage in stages)
    return np.asarray(weighted_sums / np.maximum(total_weights, 1e-12))


def _build_matrix(data: TabularData, output_index: int) -> np.ndarray:
    """Return the feature matrix for the boosters of `output_index`, with the categorical columns first."""
    scores = data.input_scores
    if scores.shape[2] <= MAX_DENSE_INPUT_OUTPUTS:
        score_columns = [scores.reshape(len(scores), -1)]
    else:
        score_columns = [scores[:, :, output_index], np.delete(scores, output_index, axis=2).max(axis=2)]
    return np.hstack([data.categorical, data.numeric, *score_columns], dtype=np.float32)
