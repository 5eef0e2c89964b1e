"""Generates the settings reference and the JSON schema: `python -m foldstack.config.reference docs`."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeAliasType, get_args, get_origin

from pydantic import BaseModel, create_model
from pydantic.fields import FieldInfo

from foldstack.config import experiment, models, networks
from foldstack.config.base import OneOrMany, PluginReference
from foldstack.config.kind import ModelSettings, PseudoLabelSettings

_SECTIONS: list[tuple[str, type[BaseModel]]] = [
    ("Top level", experiment.ExperimentSettings),
    ("`data`", experiment.DataSettings),
    ("`data.join`", experiment.JoinSettings),
    ("`decision`", experiment.DecisionSettings),
    ("`ensemble`", experiment.EnsembleSettings),
    ("`translations.<name>`", experiment.TranslationSettings),
    ("`forward` and `backward`", experiment.TranslatorSettings),
    ("Every model", ModelSettings),
    ("`pseudo`", PseudoLabelSettings),
    ("`transformer` and `bilstm`", networks.NetworkSettings),
    *((f"`kind: {kind}`", settings_class) for kind, settings_class in models.MODEL_KINDS.items()),
    ("`pretraining`", networks.PretrainingSettings),
]
_TYPE_NAMES = {str: "string", int: "integer", float: "number", bool: "boolean", Any: "any value"}


class _ExpansionKeys(BaseModel, use_attribute_docstrings=True):
    like: str | None = None
    """Inherit this model's settings, except its `sweep`."""
    sweep: dict[str, list[Any]] | None = None
    """Maps settings to lists of values. Each combination of values becomes a model."""


def render_settings_page() -> str:
    lines = [
        "# Settings",
        "",
        "Generated from `foldstack/config/` by `make docs`. Paths are relative to the working directory.",
        "A list of one item may be written without brackets. Editors can validate a config against",
        "[schema.json](schema.json).",
    ]
    for title, settings_class in _SECTIONS:
        lines += [
            "",
            f"## {title}",
            "",
            str(settings_class.__doc__),
            "",
            "| Setting | Values | Default | Meaning |",
            "| --- | --- | --- | --- |",
        ]
        lines += (
            f"| `{name}` | {_format_type(field.annotation)} | {_format_default(field)} | {_format_description(field)} |"
            for name, field in _iter_section_fields(settings_class)
        )
    return "\n".join(lines) + "\n"


def build_schema() -> dict[str, Any]:
    """Return the JSON schema for editors. It requires no key of a built-in kind, since `like` may supply them."""
    model_union: Any = NoneType
    settings_classes: list[type[BaseModel]] = [*models.MODEL_KINDS.values(), models.PluginSettings]
    for settings_class in settings_classes:
        model_union |= create_model(settings_class.__name__, __base__=(settings_class, _ExpansionKeys))
    root_class = create_model("foldstack", __base__=experiment.ExperimentSettings, models=(dict[str, model_union], ...))
    schema = root_class.model_json_schema()
    kinds_by_class_name = {settings_class.__name__: kind for kind, settings_class in models.MODEL_KINDS.items()}
    for name, definition in schema["$defs"].items():
        if name in kinds_by_class_name:
            del definition["required"]
            definition["properties"]["kind"]["const"] = kinds_by_class_name[name]
        elif name == models.PluginSettings.__name__:
            definition["properties"]["kind"]["pattern"] = r"\.py:"
        elif name.startswith(OneOrMany.__name__):
            schema["$defs"][name] = {"anyOf": [definition, definition["items"]]}
        elif name == experiment.TranslatorSettings.__name__:
            definition["type"] = ["object", "string"]
    return schema


def _iter_section_fields(settings_class: type[BaseModel]) -> Iterator[tuple[str, FieldInfo]]:
    """Yield the fields of `settings_class`, except those that a base class's section lists with the same default."""
    documented_bases = [
        base for _, base in _SECTIONS if base is not settings_class and issubclass(settings_class, base)
    ]
    for name, field in settings_class.model_fields.items():
        base_fields = (base.model_fields[name] for base in documented_bases if name in base.model_fields)
        if all(base_field.default != field.default for base_field in base_fields):
            yield name, field
    if settings_class is ModelSettings:
        yield from _ExpansionKeys.model_fields.items()


def _format_type(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation is PluginReference:
        return "`my_file.py:Name`"
    if isinstance(annotation, TypeAliasType):
        return _format_type(annotation.__value__)
    if origin is Annotated:
        return _format_type(arguments[0])
    if origin is Literal:
        return ", ".join(f"`{value}`" for value in arguments)
    if origin is UnionType:
        return " or ".join(_format_type(member) for member in arguments if member is not NoneType)
    if origin in (OneOrMany, tuple, list):
        return f"list: {_format_type(arguments[0])}"
    return _TYPE_NAMES.get(annotation, "mapping")


def _format_default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if isinstance(field.default, BaseModel):
        return f"`{field.default.model}`" if isinstance(field.default, experiment.TranslatorSettings) else ""
    return "" if field.default in (None, (), {}, "") else f"`{json.dumps(field.default).replace('"', '')}`"


def _format_description(field: FieldInfo) -> str:
    return " ".join(str(field.description).split())


def generate_files() -> dict[str, str]:
    """Return the contents of the generated files, by file name."""
    return {"settings.md": render_settings_page(), "schema.json": json.dumps(build_schema(), indent=1) + "\n"}


if __name__ == "__main__":
    for file_name, contents in generate_files().items():
        Path(sys.argv[1], file_name).write_text(contents)
