"""The two interfaces of `models/`, `Model` and `FeatureExtractor`, and their factory functions."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from foldstack.data.rows import Examples, Rows
from foldstack.models.registry import FEATURE_EXTRACTORS, MODEL_CLASSES, PREPARATIONS
from foldstack.plugins import load_plugin

# Feature jobs need no settings classes, and so skip the import of pydantic.
lazy from foldstack.config.base import is_plugin_reference
lazy from foldstack.config.kind import ModelSettings
lazy from foldstack.config.models import get_settings_class
lazy from foldstack.tasks.task import Task

LOSS_CURVE_FILE = "curve.json"
"""Where a model that trains in steps saves its loss curve."""


@dataclass(frozen=True)
class RuntimeOptions:
    """The execution environment of a job. No option changes what a model learns."""

    threads: int = 1
    device: str = "cpu"
    scratch_directory: Path | None = None
    """Where one fit writes its checkpoints. It persists after a job is killed, and two fits must not share it."""
    int8: bool = False
    """Whether encoders are quantized to 8-bit integers for prediction."""
    fit_count: int = 1
    """The number of fits of this model that the process runs. They share the cost of compiling layers on a GPU."""
    compile_cache_directory: Path | None = None
    """Where compiled layers are cached between processes. By default, torch uses the temporary directory."""


class Model[S: ModelSettings](ABC):
    """A model kind. One process may run several fits, so an implementation keeps all state on the instance."""

    supports_weight_averaging: ClassVar[bool] = False
    """Whether the fits of one seed stay close enough in weight space that their mean is a good model."""

    def __init__(self, settings: S, task: Task, run: RuntimeOptions) -> None:
        self.settings, self.task, self.run = settings, task, run

    @abstractmethod
    def fit(self, stages: Sequence[Examples], seed: int) -> None:
        """Train on `stages` in order. There is one stage, or two if pseudo-labeled rows come first."""

    @abstractmethod
    def predict(self, rows: Rows) -> np.ndarray:
        """Return scores of shape (units, outputs) for non-empty `rows`. No row's scores depend on another row."""

    @abstractmethod
    def save(self, directory: Path, /) -> None:
        """Write the fitted state to the empty `directory`."""

    @abstractmethod
    def load(self, directory: Path, /) -> None:
        """Restore the state that `save` wrote to `directory`. It may be called again for another fold or seed."""

    def load_averaged(self, directories: Sequence[Path]) -> None:
        """Load the mean of the weights in `directories`, whose length is 1 unless `supports_weight_averaging`."""
        (directory,) = directories
        self.load(directory)


class FeatureExtractor(ABC):
    """Computes the columns of one feature from each row alone, without labels.

    Bundles store `options`, so the keys that a subclass reads from it must not change.
    """

    def __init__(self, run: RuntimeOptions, options: Mapping[str, Any]) -> None:
        self.run = run

    @abstractmethod
    def extract_columns(self, rows: Rows) -> dict[str, pa.Array]:
        """Return columns with one entry per row. Their types are the same for every chunk of a table."""

    def should_precompute(self, rows: Rows) -> bool:
        """Return False if the feature is an optional cache that would not save time on `rows`."""
        return True

    def get_warning(self, rows: Rows, columns: pa.Table) -> str | None:
        """Return a message for the user about the `columns` extracted from a complete table, or None."""
        return None


def create_model(settings: dict[str, Any], task: Task, run: RuntimeOptions) -> Model:
    """Create an unfitted model from `settings`, whose references are resolved to local paths."""
    kind = settings["kind"]
    model_class = load_plugin(kind) if is_plugin_reference(kind) else resolve_name(MODEL_CLASSES[kind])
    return model_class(get_settings_class(kind).model_validate(settings), task, run)


def create_feature_extractor(name: str, options: Mapping[str, Any], run: RuntimeOptions) -> FeatureExtractor:
    return resolve_name(FEATURE_EXTRACTORS[name])(run, options)


def prepare_asset(
    name: str, options: Mapping[str, Any], rows: Rows, output_directory: Path, run: RuntimeOptions
) -> None:
    """Run the preparation `name` on the texts of `rows`, and write its files to `output_directory`."""
    resolve_name(PREPARATIONS[name])(rows, output_directory, run, **options)
