"""Each job is a new process, so a module imports a slow library only when it uses it."""

import subprocess
import sys

import pytest

SLOW_LIBRARIES = {"nltk", "pandas", "scipy", "sklearn", "torch", "transformers"}


@pytest.mark.parametrize(
    ("modules", "allowed_libraries"),
    [
        ("base, frozen, linear, prediction, training_rows, preparations.vectors", set()),
        ("features.overlap, features.states, features.tokens, features.word_ids", set()),
        ("tfidf, features.ngrams", {"scipy"}),
        ("features.statistics", {"pandas"}),
        ("lightgbm", {"pandas", "scipy", "sklearn"}),  # The lightgbm package imports all three.
        ("bilstm", {"torch"}),
    ],
)
def test_modules_import_only_the_slow_libraries_that_they_need(modules, allowed_libraries):
    imports = "; ".join(f"import foldstack.models.{module}" for module in modules.split(", "))
    script = f"{imports}; import sys; print(*sys.modules)"
    imported_modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert SLOW_LIBRARIES.intersection(imported_modules) <= allowed_libraries
