"""Validates settings with pydantic, and translates its errors into messages that name config keys."""

import difflib
from collections.abc import Iterable, Iterator
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from foldstack.errors import FoldstackError


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that suggests the closest match for `name`, or lists all `valid_names` if none is close."""
    candidates = list(valid_names)
    matches = difflib.get_close_matches(name.lower(), candidates, n=1)
    return f'Did you mean "{matches[0]}"?' if matches else f"Choose from: {', '.join(candidates)}."


def validate_settings[S: BaseModel](
    settings_class: type[S], value: Any, location: str = "", extra_keys: tuple[str, ...] = ()
) -> S:
    """Return `value` as an instance of `settings_class`, or raise `FoldstackError`.

    `location` is the dotted path of `value` in the config. `extra_keys` are valid keys that the caller has already
    removed from `value`, and are used only in suggestions.
    """
    try:
        return settings_class.model_validate(value)
    except ValidationError as error:
        # A misspelled key is also reported as a missing key, and a union fails once per member: put the cause first.
        errors = sorted(error.errors(), key=lambda details: details["type"] not in ("extra_forbidden", "value_error"))
        raise FoldstackError(_format_first_error(settings_class, errors, location, extra_keys)) from None


def _format_first_error(
    settings_class: type[BaseModel], errors: list[ErrorDetails], location: str, extra_keys: tuple[str, ...]
) -> str:
    first_error = errors[0]
    keys, owner_class = _locate_error(settings_class, first_error)
    dotted_key = ".".join(filter(None, (location, *keys)))
    match first_error["type"]:
        case "extra_forbidden":
            suggestion = format_suggestion(keys[-1], [*owner_class.model_fields, *extra_keys])
            return f"{dotted_key} is not a setting. {suggestion}"
        case "missing":
            return f"{dotted_key} is required."
        case "value_error":
            return f"{dotted_key} {first_error['ctx']['error']}."
    expectations = dict.fromkeys(
        _format_expectation(error) for error in errors if _locate_error(settings_class, error)[0] == keys
    )
    return f"{dotted_key} is {first_error['input']!r}, but should {', or '.join(expectations)}."


def _format_expectation(error: ErrorDetails) -> str:
    """Return the violated constraint as a phrase that follows "should"."""
    match error["type"]:
        case "string_pattern_mismatch":
            return "be a plugin reference (my_file.py:Name)"
        case "model_type":
            return "be a mapping of settings"
        case "too_short":
            return "not be empty"
    return error["msg"].partition("should ")[2].partition(", unable")[0] or "have a different value"


def _locate_error(settings_class: type[BaseModel], error: ErrorDetails) -> tuple[list[str], type[BaseModel]]:
    """Return the config keys that lead to `error`, and the innermost settings class on that path.

    pydantic's location also contains list indices and the names of union members, which are omitted.
    """
    keys, owner_class, is_mapping_key = [], settings_class, False
    for depth, segment in enumerate(map(str, error["loc"]), 1):
        if is_mapping_key or (error["type"] == "extra_forbidden" and depth == len(error["loc"])):
            keys.append(segment)
            is_mapping_key = False
        elif field := owner_class.model_fields.get(segment):
            keys.append(segment)
            is_mapping_key = getattr(field.annotation, "__origin__", None) is dict
            owner_class = next(_iter_settings_classes(field.annotation), owner_class)
    return keys, owner_class


def _iter_settings_classes(annotation: Any) -> Iterator[type[BaseModel]]:
    """Yield the settings classes that occur in the type `annotation`."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _iter_settings_classes(argument)
