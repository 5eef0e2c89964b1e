"""The base class and shared types of all settings, and the interface between a model kind and the planner."""

import os
from dataclasses import dataclass, field
from typing import Annotated, Any, Protocol

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, StringConstraints


class Settings(BaseModel):
    """Field names are config keys and are stored in bundles, so renaming one changes both formats."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )


def _wrap_scalar(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


type OneOrMany[T] = Annotated[tuple[T, ...], BeforeValidator(_wrap_scalar)]
"""A list. A single item may be written without brackets."""

type PluginReference = Annotated[str, StringConstraints(pattern=r"^.+\.py:[A-Za-z_]\w*$")]
"""An object in the user's code: `my_file.py:Name`."""

type ExpandedPath = Annotated[str, AfterValidator(os.path.expanduser)]
"""A path in which `~` is expanded to the home directory."""

type BackboneConfig = dict[str, Any]
"""The contents of a Hugging Face model's `config.json`."""


def is_plugin_reference(name: str) -> bool:
    return ".py:" in name


@dataclass(frozen=True)
class Feature:
    """Columns computed from each row alone, without labels: once per table, for all folds, seeds and models.

    `name` selects an extractor in `foldstack.models.features`, and `options` are its keyword arguments. The extractor
    reads the text, those of `columns` that the table has, and the features in `needs`, which is keyed by role.
    Feature names, option keys and roles are stored in bundles.
    """

    name: str
    options: dict[str, Any] = field(default_factory=dict)
    columns: tuple[str, ...] = ()
    needs: dict[str, Feature] = field(default_factory=dict)


class Assets(Protocol):
    """Resolves names in a config to references, which a job receives as local paths."""

    has_grouped_folds: bool
    """Whether the folds come from `data.group` or `data.fold`, so that their distributions may differ."""

    def resolve_backbone(self, name: str, revision: str | None = None) -> str:
        """Return a reference to the directory of the Hugging Face model `name`, at `revision` if it is set."""

    def resolve_file(self, path: str) -> str:
        """Return a reference to the large file `path`, which is read without being copied."""

    def resolve_code(self, name: str) -> str:
        """Return a reference to the plugin `my_file.py:Name`. A built-in `name` is returned unchanged."""

    def resolve_tagger(self) -> str:
        """Return a reference to the directory of NLTK's part-of-speech tagger."""

    def resolve_preparation(self, name: str, **options: Any) -> str:
        """Return a reference to the directory that the preparation `name` builds from the training texts."""

    def get_backbone_config(self, reference: str) -> BackboneConfig | None:
        """Return the `config.json` of a resolved or pretrained backbone, or None if `reference` is not a backbone."""
