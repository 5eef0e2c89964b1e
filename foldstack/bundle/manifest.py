"""The in-memory description of a bundle. `serialization` defines how it is stored."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from foldstack.config.base import Feature
from foldstack.ensemble.blend import Blend
from foldstack.scoring.decision_rule import DecisionRule
from foldstack.tasks.task import Task

type StringTransform = Callable[[str, str], str]
"""`transform(key, value)` returns the replacement for the string `value`, whose nearest enclosing key is `key`."""

FIT_DIRECTORIES_KEY = "fit_directories"
"""The `key` that a `StringTransform` receives with each of `BundledModel.fit_directories`."""


@dataclass(frozen=True)
class BundledModel:
    settings: dict[str, Any]
    fit_directories: tuple[str, ...]
    """One directory per fold and seed. The model predicts the mean of these fits."""
    columns: tuple[str, ...]
    features: dict[str, Feature]
    inputs: tuple[str, ...]
    """The names of the models whose scores it reads."""
    seed_count: int = 1
    """The number of seeds per fold. A fold's seeds are consecutive in `fit_directories`."""

    def map_strings(self, transform: StringTransform) -> Self:
        """Return a copy with `transform` applied to each string that can be a path."""
        return replace(
            self,
            settings=_map_strings(self.settings, transform),
            fit_directories=_map_strings(self.fit_directories, transform, FIT_DIRECTORIES_KEY),
            features=_map_strings(self.features, transform),
        )


@dataclass(frozen=True)
class BundleManifest:
    task: Task
    data_settings: dict[str, Any]
    """The config's `data` section, without its file paths."""
    join_key: str | None
    feature_types: dict[str, str]
    models: dict[str, BundledModel]
    """In topological order: a stacker follows its inputs."""
    members: tuple[str | None, ...]
    """Model names in the order of the blend's weights, with None for a member whose weights are all zero."""
    blend: Blend | None
    """None if a single model is deployed."""
    decision_rule: DecisionRule
    metric_name: str | None = None
    """The metric that ranked the models, or None if that is a plugin."""


def _map_strings(value: Any, transform: StringTransform, key: str = "") -> Any:
    match value:
        case Feature():
            options, dependencies = _map_strings(value.options, transform), _map_strings(value.needs, transform)
            return replace(value, options=options, needs=dependencies)
        case dict():
            return {item_key: _map_strings(item, transform, item_key) for item_key, item in value.items()}
        case list() | tuple():
            return type(value)(_map_strings(item, transform, key) for item in value)
        case str():
            return transform(key, value)
    return value
