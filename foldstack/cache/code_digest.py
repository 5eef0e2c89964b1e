"""Digests of the code that a job runs: its script and what that imports, without comments or formatting."""

import ast
import symtable
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib.util import decode_source
from pathlib import Path

from foldstack.cache.digests import compute_content_digest, compute_digest
from foldstack.errors import FoldstackError

PACKAGE_DIRECTORY = Path(__file__).parents[1]
WORKFLOW_DIRECTORY = (
    PACKAGE_DIRECTORY / "_workflow" if (PACKAGE_DIRECTORY / "_workflow").is_dir() else PACKAGE_DIRECTORY.parent
)
"""The directory of the Snakefile: inside the package once installed, beside it in a checkout."""

# Settings enter a key by their values, and how a job is executed does not change what it computes.
_UNKEYED_DIRECTORIES = (PACKAGE_DIRECTORY / "config", PACKAGE_DIRECTORY / "execution")


@dataclass(frozen=True)
class _SourceFile:
    digest: str
    content_digest: str
    imports: tuple[str, ...]


@cache
def compute_job_code_digests(script: str, modules: tuple[str, ...] = ()) -> dict[str, str]:
    """Return a digest for each file that `script` runs, including the `modules` that it loads by name."""
    source = _parse_source(get_source_path(name := f"scripts/{script}.py"))
    return {name: source.digest} | compute_package_digests((*source.imports, *modules))


def compute_package_digests(modules: Iterable[str]) -> dict[str, str]:
    """Return a digest for each foldstack file that importing `modules` runs, and for the templates beside them."""
    paths = _find_imported_files(modules, PACKAGE_DIRECTORY.parent, in_package=True)
    paths |= {*(directory / "templates").glob("*") for directory in {path.parent for path in paths}}
    return {path.relative_to(PACKAGE_DIRECTORY.parent).as_posix(): _parse_source(path).digest for path in sorted(paths)}


def compute_plugin_digest(path: Path) -> tuple[list[Path], str]:
    """Return the plugin `path` with the siblings that it imports, and a digest of these and their foldstack imports."""
    files = sorted({path, *_find_imported_files(_parse_source(path).imports, path.parent, in_package=False)})
    file_digests = {file.relative_to(path.parent).as_posix(): _parse_source(file).digest for file in files}
    return files, compute_digest(
        [file_digests, compute_package_digests(*_parse_source(file).imports for file in files)]
    )


def get_source_path(name: str) -> Path:
    """Return the path of `name`, a key of the mapping from `compute_job_code_digests`."""
    return (WORKFLOW_DIRECTORY if name.startswith("scripts/") else PACKAGE_DIRECTORY.parent) / name


def get_parsed_content_digest(name: str) -> str:
    """Return the digest of the bytes from which this process computed the code digest of `name`."""
    return _parse_source(get_source_path(name)).content_digest


def has_code_digest(name: str, digest: str, content_digest: str) -> bool:
    """Return whether `name` has the code digest `digest`. A match of `content_digest` saves parsing the file."""
    path = get_source_path(name)
    return path.exists() and (compute_content_digest(path) == content_digest or _parse_source(path).digest == digest)


def has_top_level_name(path: Path, name: str) -> bool:
    """Return whether the module `path` defines or imports `name`, by static analysis."""
    return name in symtable.symtable(decode_source(path.read_bytes()), str(path), "exec").get_identifiers()


def _find_imported_files(modules: Iterable[str], root: Path, *, in_package: bool) -> set[Path]:
    """Follow either foldstack's modules or all others: in an installation, every library is under `root` too."""
    paths: set[Path] = set()
    queue = list(modules)
    while queue:
        module = queue.pop()
        for path in _find_module_files(module, root) if (module.partition(".")[0] == "foldstack") == in_package else ():
            if path not in paths and path.parent not in _UNKEYED_DIRECTORIES:
                paths.add(path)
                package = path.parent.relative_to(root).parts
                queue += (_resolve_relative_import(name, package) for name in _parse_source(path).imports)
    return paths


def _resolve_relative_import(name: str, package: tuple[str, ...]) -> str:
    level = len(name) - len(name.lstrip("."))
    return ".".join((*package[: len(package) - level + 1], name[level:])) if level else name


@cache
def _find_module_files(module: str, root: Path) -> list[Path]:
    """Return the files under `root` that importing `module` runs. foldstack's `__init__` files compute nothing."""
    components = module.split(".")
    prefixes = [root.joinpath(*components[:length]) for length in range(1, len(components) + 1)]
    candidates = [prefix.with_name(f"{prefix.name}.py") for prefix in prefixes]
    candidates += [prefix / "__init__.py" for prefix in prefixes if not prefix.is_relative_to(PACKAGE_DIRECTORY)]
    # On a case-insensitive file system, only the listing keeps a class name from matching its module's file.
    return [path for path in candidates if path.is_file() and path.name in _list_file_names(path.parent)]


@cache
def _list_file_names(directory: Path) -> set[str]:
    return {path.name for path in directory.iterdir()}


@cache
def _parse_source(path: Path) -> _SourceFile:
    try:
        content_digest = compute_content_digest(path)
        if path.parent.name == "templates" and path.suffix != ".py":
            return _SourceFile(content_digest, content_digest, ())
        tree = ast.parse(path.read_bytes())
    except OSError as error:
        raise FoldstackError(f"{path}: {error.strerror}.") from None
    except SyntaxError as error:
        raise FoldstackError(f"{path}, line {error.lineno}: {error.msg}.") from None
    imports: list[str] = []
    for node in ast.walk(tree):
        imports += _iter_imported_names(node)
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [statement for statement in body if not _is_docstring(statement)]
    return _SourceFile(compute_digest(ast.dump(tree)), content_digest, tuple(imports))


def _iter_imported_names(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        origin = "." * node.level + (f"{node.module}." if node.module else "")
        yield from (origin + alias.name for alias in node.names)


def _is_docstring(statement: ast.AST) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
