"""Reads and merges YAML config files."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from foldstack.errors import FoldstackError

_SCALAR_PATTERNS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}


class _ConfigLoader(yaml.SafeLoader):
    """Unlike YAML 1.1, reads `no` and `007` as strings and `2e-5` as a float, and rejects duplicate keys."""

    yaml_implicit_resolvers = {
        None: [(f"tag:yaml.org,2002:{tag}", re.compile(f"({pattern})$")) for tag, pattern in _SCALAR_PATTERNS.items()]
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen_keys = set()
        for key, _ in node.value:
            if str(key.value) in seen_keys:
                problem = f'duplicate key "{key.value}". Remove or rename one occurrence'
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen_keys.add(str(key.value))
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}


def merge_settings(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` updated with `overrides`. Nested mappings are merged recursively."""
    settings = dict(base)
    for key, value in overrides.items():
        is_nested = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        settings[key] = merge_settings(base[key], value) if is_nested else value
    return settings


def read_config_files(paths: Sequence[Path]) -> dict[str, Any]:
    """Return the merged, unvalidated settings of `paths`. A later file overrides an earlier one."""
    settings: dict[str, Any] = {}
    for path in paths:
        try:
            document = yaml.load(path.read_bytes(), _ConfigLoader)
        except OSError as error:
            raise FoldstackError(f"{path}: {error.strerror}. `foldstack init` writes a config.") from None
        except yaml.MarkedYAMLError as error:
            line_number = error.problem_mark.line + 1 if error.problem_mark else 1
            raise FoldstackError(f"{path}, line {line_number}: {error.problem}.") from None
        except yaml.YAMLError:
            raise FoldstackError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        if not isinstance(document, dict):
            raise FoldstackError(f"{path} is not a mapping of settings. A config requires task, data and models.")
        settings = merge_settings(settings, document)
    return settings
