"""Expands `like` (inheritance) and `sweep` (a parameter grid) into individual models."""

import itertools
import math
import re
from collections.abc import Mapping
from functools import reduce
from typing import Any

from foldstack.config.base import is_plugin_reference
from foldstack.config.files import merge_settings
from foldstack.config.kind import ModelSettings
from foldstack.config.models import MODEL_KINDS, get_settings_class
from foldstack.config.validation import format_suggestion, validate_settings
from foldstack.errors import FoldstackError

MAX_VARIANT_COUNT = 1000
_EXPANSION_KEYS = ("like", "sweep")
_RESERVED_NAMES = ("ensemble", "test", "train")


def expand_models(definitions: Mapping[str, Any]) -> tuple[dict[str, ModelSettings], dict[str, tuple[str, ...]]]:
    """Expand the config's `models` section. Return each model's settings, and each sweep's variant names, by name."""
    models: dict[str, ModelSettings] = {}
    sweeps: dict[str, tuple[str, ...]] = {}
    for name in definitions:
        base_settings = _resolve_inheritance(name, definitions, ())
        sweep = definitions[name].get("sweep")
        variants = {name: base_settings} if sweep is None else _expand_sweep(name, base_settings, sweep)
        if sweep is not None:
            sweeps[name] = tuple(variants)
        for variant_name, settings in variants.items():
            validate_name(variant_name, "models")
            if variant_name.casefold() in map(str.casefold, models):
                raise FoldstackError(f'models: two models are named "{variant_name}", ignoring case. Rename one.')
            models[variant_name] = _validate_model(name, settings)
    return models, sweeps


def validate_name(name: str, section: str) -> None:
    """Raise `FoldstackError` if `name`, a key in the config's `section`, is reserved or is not a safe file name."""
    if name in _RESERVED_NAMES or not re.fullmatch(r"(?!\.)[^/\\\x00-\x1f]{1,150}", name):
        raise FoldstackError(
            f'{section}: "{name}" is not a valid name. A name must not be ensemble, train or test, start with a dot, '
            "contain a slash or exceed 150 characters."
        )


def _resolve_inheritance(name: str, definitions: Mapping[str, Any], descendants: tuple[str, ...]) -> dict[str, Any]:
    """Return the settings of `name` merged over those of its `like` ancestors. `descendants` detects cycles."""
    if name in descendants:
        raise FoldstackError(f"models: `like` has a cycle: {' → '.join((*descendants, name))}. Remove one `like`.")
    definition = definitions[name]
    if not isinstance(definition, Mapping):
        raise FoldstackError(f"models.{name} should be a mapping of settings, such as {{kind: lightgbm}}.")
    overrides = {key: value for key, value in definition.items() if key not in _EXPANSION_KEYS}
    if definition.get("like") is None:
        return overrides
    parent = str(definition["like"])
    if parent not in definitions:
        suggestion = format_suggestion(parent, definitions)
        raise FoldstackError(f'models.{name}.like: there is no model "{parent}". {suggestion}')
    inherited = _resolve_inheritance(parent, definitions, (*descendants, name))
    if overrides.get("backbone", inherited.get("backbone")) != inherited.get("backbone"):
        inherited.pop("revision", None)  # It names a commit of the parent's backbone.
    return merge_settings(inherited, overrides)


def _expand_sweep(name: str, base_settings: dict[str, Any], sweep: Any) -> dict[str, dict[str, Any]]:
    """Return the settings for each combination of the values in `sweep`, by variant name."""
    is_valid = isinstance(sweep, Mapping) and all(isinstance(values, list) and values for values in sweep.values())
    if not (sweep and is_valid):
        raise FoldstackError(
            f"models.{name}.sweep should map each setting to a non-empty list, such as {{epochs: [1, 2]}}."
        )
    if (variant_count := math.prod(map(len, sweep.values()))) > MAX_VARIANT_COUNT:
        raise FoldstackError(f"models.{name}.sweep has {variant_count:,} variants. The limit is {MAX_VARIANT_COUNT:,}.")
    variants = {}
    for combination in itertools.product(*([(key, value) for value in sweep[key]] for key in sorted(sweep))):
        variant_name = "-".join([name, *(f"{key}={_format_value(value)}" for key, value in combination)])
        if variant_name in variants:
            raise FoldstackError(f'models.{name}.sweep produces "{variant_name}" twice. Remove the duplicate value.')
        overrides = (_expand_dotted_key(key, value) for key, value in combination)
        variants[variant_name] = reduce(merge_settings, overrides, base_settings)
    return variants


def _expand_dotted_key(dotted_key: str, value: Any) -> dict[str, Any]:
    """Return `{"a": {"b": value}}` for the `dotted_key` "a.b"."""
    key, _, nested_key = dotted_key.partition(".")
    return {key: _expand_dotted_key(nested_key, value) if nested_key else value}


def _format_value(value: Any) -> str:
    """Format `value` for a variant's name, which is also used in file names."""
    match value:
        case list():
            return "+".join(map(_format_value, value))
        case Mapping():
            return "+".join(f"{key}={_format_value(value[key])}" for key in sorted(value))
        case bool() | None:
            return str(value).lower()
        case float():
            return f"{value:.12g}"
    return re.sub(r"[/\\:]", "_", str(value))


def _validate_model(name: str, settings: dict[str, Any]) -> ModelSettings:
    kind = str(settings.get("kind", ""))
    if kind not in MODEL_KINDS and not is_plugin_reference(kind):
        reason = f'is "{kind}", which is not a model kind' if kind else "is required"
        raise FoldstackError(f"models.{name}.kind {reason}. {format_suggestion(kind, MODEL_KINDS)}")
    return validate_settings(get_settings_class(kind), settings, f"models.{name}", extra_keys=_EXPANSION_KEYS)
