"""The task interface that other packages use. Every prediction is a float32 array of shape (units, outputs)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from foldstack.config.tasks import TaskName
from foldstack.errors import FoldstackError

type Link = Literal["identity", "sigmoid", "softmax"]

_DEFAULT_LOSSES = frozendict(identity="mse", sigmoid="bce", softmax="cross_entropy")


def is_per_word(task_name: TaskName) -> bool:
    """Return whether the task predicts each word of a row, rather than the row."""
    return task_name == "words"


@dataclass(frozen=True)
class Task:
    name: TaskName
    targets: tuple[str, ...]
    """The target column names, as spelled in the config."""
    classes: tuple[tuple[str, ...], ...] = ()
    """Labels as spelled in the training file: a (negative, positive) pair per target for `binary` and `multilabel`,
    and a single entry with every class for `multiclass`."""

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Invert `to_dict`."""
        return cls(stored["name"], tuple(stored["targets"]), tuple(map(tuple, stored.get("classes", ()))))

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON form. Bundles store these keys, so they must not change."""
        return {"name": self.name, "targets": list(self.targets), "classes": list(map(list, self.classes))}

    @property
    def per_word(self) -> bool:
        return is_per_word(self.name)

    @property
    def is_regression(self) -> bool:
        return self.name == "regression"

    @property
    def is_binary(self) -> bool:
        return self.name == "binary"

    @property
    def has_binary_labels(self) -> bool:
        """Whether each output has a negative and a positive label. Word scores are probabilities without labels."""
        return self.name in ("binary", "multilabel")

    @property
    def has_exclusive_classes(self) -> bool:
        """Whether the outputs are the probabilities of mutually exclusive classes, which sum to 1."""
        return self.name == "multiclass"

    @property
    def has_independent_outputs(self) -> bool:
        """Whether each output can be fitted and scored separately."""
        return not self.has_exclusive_classes

    @property
    def outputs_probabilities(self) -> bool:
        return not self.is_regression

    @property
    def link(self) -> Link:
        """The function that maps a model's raw outputs to scores. Labels are on the scale of scores."""
        return "identity" if self.is_regression else "softmax" if self.has_exclusive_classes else "sigmoid"

    @property
    def class_labels(self) -> tuple[str, ...]:
        """The labels of the first target, or () if the task has no classes."""
        return self.classes[0] if self.classes else ()

    @property
    def outputs(self) -> tuple[str, ...]:
        """The name of each column of a prediction."""
        return self.class_labels if self.has_exclusive_classes else self.targets

    @property
    def default_loss(self) -> str:
        return _DEFAULT_LOSSES[self.link]

    def normalize_scores(self, scores: np.ndarray) -> np.ndarray:
        """Clip probabilities, such as a weighted sum of predictions, and rescale exclusive classes to sum to 1."""
        if not self.outputs_probabilities:
            return scores
        scores = scores.clip(1e-7, 1 - 1e-7)
        return scores / scores.sum(axis=1, keepdims=True) if self.has_exclusive_classes else scores

    def validate_scores(self, scores: np.ndarray, path: str) -> None:
        """Raise if the external `scores` read from `path` are outside the task's range. NaN is allowed."""
        if self.outputs_probabilities and (is_invalid := (scores < 0) | (scores > 1)).any():
            raise FoldstackError(
                f"{path} has scores outside 0 to 1, such as {scores[is_invalid][0]:g}. "
                f"For task: {self.name} they must be probabilities."
            )
