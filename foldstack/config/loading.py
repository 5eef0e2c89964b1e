"""Loads a config: reads the files, expands sweeps and validates the experiment."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from foldstack.config.checks import iter_conflicts
from foldstack.config.dependencies import ModelDependencies
from foldstack.config.experiment import ExperimentSettings
from foldstack.config.files import merge_settings, read_config_files
from foldstack.config.sweeps import expand_models, validate_name
from foldstack.config.validation import validate_settings
from foldstack.errors import FoldstackError

DEFAULT_CONFIG_PATH = Path("config.yaml")


def load_config(paths: Sequence[Path], overrides: Mapping[str, Any] = frozendict()) -> ModelDependencies:
    """Merge the files at `paths` and then `overrides`, and validate the result. An error names the last file."""
    settings = merge_settings(read_config_files(paths), overrides)
    try:
        return parse_config(settings)
    except FoldstackError as error:
        raise FoldstackError(f"{paths[-1]}: {error}") from None


def parse_config(settings: Mapping[str, Any]) -> ModelDependencies:
    """Validate `settings`, and return the experiment with its dependency graph. Raises on the first error."""
    sweeps: dict[str, tuple[str, ...]] = {}
    if isinstance(settings.get("models"), Mapping):
        models, sweeps = expand_models(settings["models"])
        settings = {**settings, "models": models}
    dependencies = ModelDependencies(validate_settings(ExperimentSettings, settings), sweeps)
    for name in dependencies.experiment.translations:
        validate_name(name, "translations")
    dependencies.validate_graph()
    if message := next(iter_conflicts(dependencies), None):
        raise FoldstackError(message)
    return dependencies
