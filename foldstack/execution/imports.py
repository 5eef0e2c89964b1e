"""Imports a job's code. Each job is a new process, and a short one spends most of its time importing."""

import gc
import importlib
import sys
from functools import cache

# Each of these libraries imports others that foldstack never calls through it, such as scipy.stats.
_DEFERRED_IMPORTS = frozendict(
    lightgbm=("sklearn", "scipy"),
    nltk=("sklearn", "scipy"),
    sklearn=("scipy",),
    transformers=("accelerate", "pandas", "sklearn", "scipy"),
)
_FULL_COLLECTION_THRESHOLD = 100


@cache
def import_job_modules(modules: tuple[str, ...]) -> None:
    gc.disable()  # Imports allocate many objects and free few.
    for module in modules:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    # A full collection scans every imported object, and lazy imports would trigger several.
    gc.set_threshold(*gc.get_threshold()[:2], _FULL_COLLECTION_THRESHOLD)


def defer_library_imports() -> None:
    """Make the imports in `_DEFERRED_IMPORTS` lazy, in the libraries that have yet to be imported."""
    sys.set_lazy_imports_filter(_should_defer_import)
    sys.set_lazy_imports("all")


def _should_defer_import(importer: str | None, module: str, _: tuple[str, ...] | None) -> bool:
    importing_package, package = (importer or "").partition(".")[0], module.partition(".")[0]
    if importing_package == "foldstack":  # The filter applies to `lazy import` statements too.
        return package != "foldstack"
    return package in _DEFERRED_IMPORTS.get(importing_package, ())
