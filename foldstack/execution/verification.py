"""Stops a job whose code or files were edited after planning, so that no new result is stored under an old key."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from foldstack.cache.code_digest import has_code_digest
from foldstack.cache.references import FILE_KIND
from foldstack.errors import FoldstackError
from foldstack.execution.run_state import RunState
from foldstack.workflow.jobs import Job, Plan

_CHANGED = "changed after the run was planned. Run the same command again: finished jobs are kept."

_verified_names: set[str] = set()


@contextmanager
def guard_code(state: RunState, job: Job) -> Iterator[None]:
    """Verify the job's code before the block, and afterwards the modules that the block imported lazily.

    An edit to a module that is already imported and verified cannot affect this process.
    """
    _verify_sources(state, job, job.code_digests)
    _verified_names.update(filter(_is_loaded, job.code_digests))
    yield
    _verify_sources(state, job, filter(_is_loaded, job.code_digests))
    _verified_names.update(filter(_is_loaded, job.code_digests))


def verify_user_files(plan: Plan, job: Job) -> None:
    for kind, key in job.inputs:
        if kind == FILE_KIND and plan.store.get_file_key(plan.paths[key]) != key:
            raise FoldstackError(f"{plan.paths[key]} {_CHANGED}")


def _verify_sources(state: RunState, job: Job, names: Iterable[str]) -> None:
    for name in sorted(set(names) - _verified_names):
        if not has_code_digest(name, job.code_digests[name], state.content_digests[name]):
            raise FoldstackError(f"{name} {_CHANGED}")


def _is_loaded(name: str) -> bool:
    return name.startswith("scripts/") or name.removesuffix(".py").replace("/", ".") in sys.modules
