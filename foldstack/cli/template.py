"""Renders the commented YAML that `foldstack init` writes."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from foldstack.cli.presets import ModelPreset

_PLAIN_SCALAR = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null)$)[A-Za-z_/][\w./-]*", re.ASCII)
_MAX_LINE_LENGTH = 120
_PATH_KEYS = ("train", "test", "file")
_DATA_COMMENTS = frozendict(
    test="predicted, and also scored if it has the targets",
    join="supplies the columns that train and test lack",
    context="read by encoders with the text",
    passage="the source that the text is about",
    group="a group never spans folds, so scores measure generalization to new groups",
    features="additional inputs of the lightgbm and linear models",
    slices="used in the report, never as an input",
)


def render_config(
    task: str,
    task_comments: Sequence[str],
    data: Mapping[str, Any],
    fold_count: int,
    seeds: list[int],
    models: Sequence[ModelPreset],
) -> str:
    """Return the config as YAML. `task_comments` are written as comment lines below `task`."""
    lines = [
        "# `foldstack run` trains what is missing. After an edit, `foldstack plan` lists the jobs that would rerun.",
        f"task: {task}",
        *(f"# {comment}" for comment in task_comments),
        "",
        "data:",
        *(
            _append_comment(f"  {key}: {_format_value(_unwrap_single_path(key, value))}", _DATA_COMMENTS.get(key))
            for key, value in data.items()
        ),
        "",
        f"folds: {fold_count}",
        f"seeds: {_format_value(seeds)}",
        "",
        "models:",
        *(line for model in models for line in _render_model(model)),
        "",
        "ensemble: {method: ridge, alpha: auto}",
    ]
    return "\n".join(lines) + "\n"


def _render_model(model: ModelPreset) -> list[str]:
    """Return the lines for `model`: in flow style if it fits on one line, otherwise in block style."""
    line = _append_comment(f"  {model.name}: {_format_value(model.settings)}", model.comment)
    if len(line) <= _MAX_LINE_LENGTH:
        return [line]
    setting_lines = (f"    {key}: {_format_value(value)}" for key, value in model.settings.items())
    return [_append_comment(f"  {model.name}:", model.comment), *setting_lines]


def _append_comment(line: str, comment: str | None) -> str:
    return f"{line} # {comment}" if comment else line


def _unwrap_single_path(key: str, value: Any) -> Any:
    """Replace each list of one path in `value` by the path."""
    if isinstance(value, Mapping):
        return {nested_key: _unwrap_single_path(nested_key, item) for nested_key, item in value.items()}
    return value[0] if key in _PATH_KEYS and len(value) == 1 else value


def _format_value(value: Any) -> str:
    """Format `value` in flow style. A string is quoted unless every YAML version parses it as that string."""
    match value:
        case Mapping():
            return f"{{{', '.join(f'{key}: {_format_value(item)}' for key, item in value.items())}}}"
        case list():
            return f"[{', '.join(map(_format_value, value))}]"
        case str() if not _PLAIN_SCALAR.fullmatch(value):
            return yaml.safe_dump(value, default_style='"', width=2**31, allow_unicode=True).strip()
        case bool():
            return str(value).lower()
        case float():
            return f"{value:.1e}".replace("e-0", "e-")
    return str(value)
