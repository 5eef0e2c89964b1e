"""Transforms labels to the scale on which a network is trained, and its outputs back to scores."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from foldstack.tasks.task import Link


@dataclass(frozen=True)
class TargetScaler:
    """Rotates and then standardizes regression targets. It leaves probabilities unchanged."""

    link: Link
    rotation: np.ndarray
    """(outputs, outputs), or empty for no rotation."""
    mean: np.ndarray
    std: np.ndarray

    @classmethod
    def fit(cls, link: Link, labels: np.ndarray, weights: np.ndarray, rotation_degrees: float = 0.0) -> Self:
        cos, sin = np.cos(np.radians(rotation_degrees)), np.sin(np.radians(rotation_degrees))
        rotation = np.array([[cos, sin], [-sin, cos]]) if rotation_degrees else np.zeros(0)
        labels = labels @ rotation if rotation_degrees else labels
        mean = _compute_weighted_mean(labels, weights)
        if link != "identity":
            return cls(link, rotation, mean, np.ones_like(mean))
        std = np.sqrt(_compute_weighted_mean((labels - mean) ** 2, weights))
        return cls(link, rotation, mean, np.where(std > 1e-9 * np.abs(mean), std, 1.0))

    @property
    def prior(self) -> Tensor:
        """The raw outputs that predict the mean label."""
        probabilities = torch.tensor(self.mean, dtype=torch.float32).clamp(1e-4, 1 - 1e-4)
        if self.link == "identity":
            return torch.zeros_like(probabilities)
        return probabilities.logit() if self.link == "sigmoid" else probabilities.log()

    def transform_labels(self, labels: np.ndarray) -> np.ndarray:
        if self.link != "identity":
            return labels
        rotated_labels = labels @ self.rotation if self.rotation.size else labels
        return ((rotated_labels - self.mean) / self.std).astype(np.float32)

    def compute_scores(self, raw_outputs: Tensor) -> np.ndarray:
        if self.link != "identity":
            return (raw_outputs.sigmoid() if self.link == "sigmoid" else raw_outputs.softmax(1)).cpu().numpy()
        rotated_scores = raw_outputs.cpu().numpy() * self.std + self.mean
        return rotated_scores @ self.rotation.T if self.rotation.size else rotated_scores

    def to_tensors(self) -> dict[str, Tensor]:
        """Return the arrays under the keys that a weights file stores."""
        arrays = {"scale.rotation": self.rotation, "scale.mean": self.mean, "scale.spread": self.std}
        return {key: torch.tensor(array) for key, array in arrays.items()}

    @classmethod
    def from_tensors(cls, link: Link, tensors: dict[str, Tensor]) -> Self:
        return cls(link, *(tensors[key].numpy().copy() for key in ("scale.rotation", "scale.mean", "scale.spread")))


def _compute_weighted_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each column's weighted mean over its non-NaN `values`, or 0 if it has none."""
    total_weights = np.where(np.isnan(values), 0, weights[:, None]).sum(0, dtype=np.float64)
    weighted_sums = np.einsum("uo,u->o", np.nan_to_num(values), weights, dtype=np.float64)
    return weighted_sums / np.where(total_weights > 0, total_weights, 1)
