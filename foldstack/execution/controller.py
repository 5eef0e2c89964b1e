"""What Snakemake's main process does when a run starts and when it ends."""

import logging
import os
import shlex
import signal
import sys
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
lazy import importlib.metadata

from filelock import Timeout
from pydantic import validate_call

from foldstack.atomic import remove_path
from foldstack.cache.code_digest import get_parsed_content_digest
from foldstack.config.loading import DEFAULT_CONFIG_PATH, load_config
from foldstack.errors import FoldstackError
from foldstack.execution.fork_server import run_fork_server
from foldstack.execution.run_state import RunState, get_failure_directory, get_run_directory
from foldstack.execution.slurm_status import install_status_wrappers
from foldstack.messages import format_full_disk_error, format_user_error, is_disk_full
from foldstack.report.file_names import LEADERBOARD_FILE
from foldstack.workflow.jobs import Plan
from foldstack.workflow.plan import create_plan
from foldstack.workflow.resources import ResourceLimits
from foldstack.workflow.schedule import Schedule
from foldstack.workflow.staleness import is_target_published, mark_replaced_outputs
lazy from foldstack.report.publishing import publish_results

_QUIET_LIBRARIES = {"TRANSFORMERS_VERBOSITY": "error", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
_RECORDED_LIBRARIES = ("foldstack", "numpy", "torch", "transformers", "lightgbm", "scikit-learn", "ctranslate2")


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """Exit with one message. Snakemake would wrap an exception in a traceback."""
    try:
        yield
    except Exception as error:
        if (message := format_user_error(error, Path.cwd())) is None:
            raise
        print(message, file=sys.stderr, flush=True)
        raise SystemExit(1) from None


class Controller:
    latest: Controller | None = None
    """The controller of the Snakefile that this process parsed last, for a program that calls Snakemake."""

    def __init__(self, config_paths: Sequence[Path], overrides: Mapping[str, Any]) -> None:
        logging.raiseExceptions = False  # On a full disk, each line of Snakemake's log would print a traceback.
        paths = [Path(os.path.relpath(path)) for path in config_paths or [DEFAULT_CONFIG_PATH]]
        self.plan: Plan = create_plan(load_config(paths, overrides), paths[-1])
        self.has_started = False
        self._caller_sigterm_handler = signal.getsignal(signal.SIGTERM)
        self._run_resources = ExitStack()
        self._reported_failures: set[str] = set()
        get_run_directory(self.plan.store).mkdir(exist_ok=True)
        # Outputs are never incomplete, and these records of a killed run would make `--delete-all-output` fail.
        for path in Path(".snakemake/incomplete").glob("*"):
            remove_path(path)
        Controller.latest = self

    def start_run(self, schedule: Schedule) -> None:
        store, limits = self.plan.store, schedule.allocator.limits
        try:
            self._run_resources.enter_context(store.run_lock)
        except Timeout:
            lock_file = store.run_lock.lock_file
            raise FoldstackError(
                f"Another run holds the lock `{lock_file}`. Wait for it to exit, or stop it."
            ) from None
        for path in get_run_directory(store).iterdir():
            remove_path(path)
        get_failure_directory(store).mkdir()
        mark_replaced_outputs(self.plan, schedule.pending_jobs, schedule.invalid_keys)
        source_names = {*job.code_digests for job in self.plan.jobs.values()}
        content_digests = {name: get_parsed_content_digest(name) for name in source_names}
        forked_keys = schedule.list_short_torch_jobs()
        state = RunState(uuid.uuid4().hex, self.plan, limits, content_digests, _get_library_versions(), forked_keys)
        self._run_resources.enter_context(state.get_liveness_lock())
        state.save()
        if is_disk_full(store.root):
            raise FoldstackError(format_full_disk_error(store.root))
        os.environ |= _QUIET_LIBRARIES | dict(os.environ)
        if limits.is_cluster:
            install_status_wrappers(get_run_directory(store) / "bin")
        if len(forked_keys) > 1:
            self._run_resources.enter_context(run_fork_server())
        _make_interpreter_path_shell_safe()
        if callable(self._caller_sigterm_handler):  # Snakemake's scheduler has replaced it.
            signal.signal(signal.SIGTERM, self._caller_sigterm_handler)
        self.has_started = True

    def finish_run(self) -> None:
        """Stop the fork server, and release the locks."""
        self._run_resources.close()

    def has_failed_permanently(self, key: str) -> bool:
        """Return whether the job `key` has failed with an error that the user must fix. Print that error once."""
        if not (path := get_failure_directory(self.plan.store) / key).exists():
            return False
        if key not in self._reported_failures:
            self._reported_failures.add(key)
            print(f"{path.read_text()}\nIt would fail again, so sbatch is made to reject its retries.", file=sys.stderr)
        return True

    def print_leaderboard(self) -> None:
        if is_target_published(self.plan, job := self.plan.get_job("ensemble")):
            print(Path(job.params["results_directory"], LEADERBOARD_FILE).read_text(), flush=True)

    def report_failure(self, limits: ResourceLimits) -> None:
        """Publish the models that did finish, and repeat the errors of queued jobs, which only their logs have."""
        job, paths = self.plan.get_job("ensemble"), self.plan.paths
        missing_keys = {key for _, key in job.inputs if not Path(paths[key]).exists()}
        if missing_keys and missing_keys <= self.plan.jobs.keys():
            with suppress(SystemExit), exit_on_user_error():
                validate_call(publish_results)(key=job.key, **self.plan.resolve_references(job.params))
        for path in sorted(get_failure_directory(self.plan.store).iterdir()) if limits.is_cluster else ():
            print(path.read_text(), file=sys.stderr)
        if is_disk_full(Path.cwd()):  # Snakemake then fails to write a job's script, so no job can report it.
            print(format_full_disk_error(Path.cwd()), file=sys.stderr)


def _get_library_versions() -> dict[str, str]:
    versions = {}
    for library in _RECORDED_LIBRARIES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[library] = importlib.metadata.version(library)
    return versions


def _make_interpreter_path_shell_safe() -> None:
    """Snakemake puts `sys.executable` in commands unquoted, so reach one with spaces through a relative link."""
    if shlex.quote(sys.executable) != sys.executable:
        link, interpreter = Path(".snakemake/environment"), Path(sys.executable)
        link.unlink(missing_ok=True)
        link.symlink_to(interpreter.parents[1])
        sys.executable = str(link / interpreter.parent.name / interpreter.name)
