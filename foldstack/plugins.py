"""Imports plugins: objects in the user's Python files, referenced as `my_file.py:Name`."""

import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from foldstack.errors import FoldstackError


def load_plugin(reference: str) -> Any:
    """Return the object that `reference`, of the form `my_file.py:Name`, identifies."""
    path, _, name = reference.rpartition(":")
    module = _import_file(Path(path).resolve())
    if not hasattr(module, name):
        raise FoldstackError(f'{Path(path).name} defines no "{name}". Define it at the top level, or correct the name.')
    return getattr(module, name)


@cache
def _import_file(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"foldstack_user_{len(sys.modules)}_{path.stem}", path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with _isolate_imports(path.parent):
        spec.loader.exec_module(module)
    return module


@contextmanager
def _isolate_imports(directory: Path) -> Iterator[None]:
    """Resolve imports to the modules in `directory`, even if the application or another bundle uses the same names."""
    local_names = {path.relative_to(directory).parts[0].removesuffix(".py") for path in directory.rglob("*.py")}

    def pop_modules() -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in local_names}

    shadowed_modules, previous_dont_write_bytecode = pop_modules(), sys.dont_write_bytecode
    sys.path.insert(0, str(directory))
    sys.dont_write_bytecode = True  # `directory` may be in a bundle, which is immutable.
    try:
        yield
    finally:
        sys.path.remove(str(directory))
        sys.dont_write_bytecode = previous_dont_write_bytecode
        pop_modules()
        sys.modules |= shadowed_modules
