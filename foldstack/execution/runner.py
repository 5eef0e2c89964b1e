"""Calls a script's `main` with its rule's params, and commits the output with its metadata."""

import gc
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

lazy from pydantic import ConfigDict, validate_call

from foldstack import devices
from foldstack.cache.metadata import JobMetadata, JobUsage, measure_file_sizes, read_metadata, write_metadata
from foldstack.cache.store import Store
from foldstack.errors import FoldstackError
from foldstack.execution.imports import defer_library_imports, import_job_modules
from foldstack.execution.run_state import RunState
from foldstack.execution.supervision import set_log_title, supervise_job
from foldstack.execution.verification import guard_code, verify_user_files
from foldstack.gpu_support import select_device
from foldstack.messages import collect_warnings, format_user_error
from foldstack.workflow.jobs import BATCH_SUFFIX, Job
lazy from foldstack.models.base import RuntimeOptions

log = logging.getLogger(__name__)

type ScriptMain = Callable[..., None]
"""`main(output_directory, runtime, **params)`, which writes its files into an empty directory."""

_FINISHED_FIT = "fit"


def run_job(snakemake: Any, main: ScriptMain) -> None:
    """Run the job that the `snakemake` object describes. For a batch rule, call `main` for each fit."""
    output_directory, params = Path(snakemake.output[0]), dict(snakemake.params.items())
    with supervise_job(snakemake) as state:
        runner, store = _JobRunner(state, main, snakemake.threads), state.plan.store
        if snakemake.rule.endswith(BATCH_SUFFIX):
            replace(runner, fit_count=len(params["fits"])).run_batch(output_directory, params["fits"])
            return
        job = state.plan.jobs[output_directory.name]
        set_log_title(job.title)
        if job.script == "train" and (finished_fit := _find_finished_fit(store, job.key)):
            log.debug(f"A batch has trained this fit: moving {finished_fit} into place.")
            store.write_entry(output_directory, finished_fit.replace)
        else:
            store.write_entry(output_directory, partial(runner.write_output, job, params))


def _find_finished_fit(store: Store, key: str) -> Path | None:
    """A batch leaves the fit `key` in its output, or in the fit's scratch directory if it was interrupted."""
    candidates = (*store.root.glob(f"*{BATCH_SUFFIX}/*/*/*/{key}"), store.get_scratch_directory(key) / _FINISHED_FIT)
    return next(filter(Path.is_dir, candidates), None)


@dataclass(frozen=True)
class _JobRunner:
    state: RunState
    main: ScriptMain
    thread_count: int
    fit_count: int = 1

    def run_batch(self, output_directory: Path, fit_params: dict[str, dict[str, Any]]) -> None:
        """Finish each fit under its own key, so that a retry skips it, and then gather them in `output_directory`."""
        store, finished_fits = self.state.plan.store, {}
        failures: list[tuple[Job, Exception]] = []
        batch = output_directory.relative_to(store.root).as_posix()
        for key, params in fit_params.items():
            job = self.state.plan.jobs[key]
            set_log_title(job.title)
            log.debug(job.title)
            finished_fits[key] = _find_finished_fit(store, key) or store.get_scratch_directory(key) / _FINISHED_FIT
            try:
                store.write_entry(finished_fits[key], partial(self.write_output, job, params, batch=batch), key)
            except Exception as error:  # As with single jobs, the other fits still train.
                log.debug("", exc_info=True)
                failures.append((job, error.with_traceback(None)))
            gc.collect()
        if failures:
            set_log_title(failures[0][0].title)
            raise failures[0][1]

        def gather_fits(directory: Path) -> None:
            for key, fit_directory in finished_fits.items():
                fit_directory.rename(directory / key)

        store.write_entry(output_directory, gather_fits)

    def write_output(self, job: Job, params: dict[str, Any], directory: Path, batch: str | None = None) -> None:
        plan = self.state.plan
        import_job_modules(job.modules)
        if not job.uses_plugin:  # The import filter would override a plugin's own `lazy import`.
            defer_library_imports()
        main = validate_call(config=ConfigDict(arbitrary_types_allowed=True))(self.main)
        checkpoint_directory = plan.store.get_scratch_directory(job.key) / "state"
        checkpoint_directory.mkdir(exist_ok=True)
        device = select_device() if job.estimate.uses_gpu else "cpu"
        runtime = RuntimeOptions(
            threads=self.thread_count,
            device=device,
            scratch_directory=checkpoint_directory,
            fit_count=self.fit_count,
            compile_cache_directory=plan.store.compile_cache_directory,
        )
        with guard_code(self.state, job), collect_warnings() as warnings:
            verify_user_files(plan, job)
            start_time, start_cpu_time = time.monotonic(), time.process_time()
            try:
                main(directory, runtime, **params)
            except Exception as error:
                # Look now: once the partial output is removed, the disk is no longer full.
                if isinstance(error, MemoryError) or (message := format_user_error(error, plan.store.root)) is None:
                    raise
                raise FoldstackError(message) from error
            usage = JobUsage(time.monotonic() - start_time, time.process_time() - start_cpu_time, warnings)
            verify_user_files(plan, job)

        inputs = {key: read_metadata(Path(plan.paths[key])) for _, key in job.inputs if key in plan.jobs}
        metadata = JobMetadata(
            rule=job.rule,
            wildcards=job.wildcards,
            finish_time=datetime.now(UTC).isoformat(),
            params=job.params,
            code_digests=job.code_digests,
            thread_count=self.thread_count,
            device=device,
            library_versions=self.state.library_versions,
            peak_memory_mb=devices.get_peak_memory_mb(),
            usage={**metadata.usage for metadata in inputs.values() if metadata} | {job.key: usage},
            file_sizes=measure_file_sizes(directory),
            batch=batch,
        )
        write_metadata(directory, metadata)
