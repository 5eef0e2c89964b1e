"""Which stored outputs are no longer valid, and which jobs a target still needs."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from foldstack.atomic import remove_path
from foldstack.cache.metadata import JobMetadata, is_entry_valid, is_marked_stale, mark_stale, read_metadata
from foldstack.report.directory import is_published
from foldstack.workflow.jobs import Job, Plan

_BUNDLE_MANIFEST = "manifest.json"


def read_stored_metadata(plan: Plan) -> dict[str, JobMetadata | None]:
    return {key: read_metadata(Path(plan.paths[key])) for key in plan.jobs if key in plan.stored_keys}


def find_stale_keys(plan: Plan, stored_metadata: Mapping[str, JobMetadata | None]) -> set[str]:
    """Return the stored jobs that are incomplete, marked stale, or not published."""
    return {
        key
        for key, metadata in stored_metadata.items()
        if not (is_entry_valid(Path(plan.paths[key]), metadata) and is_target_published(plan, plan.jobs[key]))
    }


def mark_replaced_outputs(plan: Plan, pending_jobs: Iterable[Job], invalid_keys: Collection[str]) -> None:
    """Mark the outputs that a run is about to replace as stale, with everything in the store that was built on them.

    If the run is interrupted, the next one then finishes the work, and so does another config that shares the store.
    """
    replaced_keys = {job.key for job in pending_jobs if job.key in invalid_keys}
    if not (keys := include_dependents(plan, replaced_keys)):
        return
    # Checkpoints were built on the outputs too. Those of an interrupted forced run, which marked them, are resumed.
    unmarked_keys = (key for key in replaced_keys & plan.stored_keys if not is_marked_stale(Path(plan.paths[key])))
    for key in include_dependents(plan, unmarked_keys):
        remove_path(plan.store.get_scratch_directory(key))
    for directory in plan.store.iter_entries():
        if (metadata := read_metadata(directory)) and not keys.isdisjoint(metadata.usage):
            mark_stale(directory)


def is_target_published(plan: Plan, job: Job) -> bool:
    """Return whether `results/` or `bundles/latest` holds what a target's `job` produces. True for other jobs."""
    if job.rule == "ensemble":
        return is_published(Path(job.params["results_directory"]), job.key)
    if job.rule == "bundle":
        manifests = (
            Path(plan.paths[job.key], _BUNDLE_MANIFEST),
            Path(job.params["bundles_directory"], "latest", _BUNDLE_MANIFEST),
        )
        return all(map(Path.is_file, manifests)) and manifests[0].read_bytes() == manifests[1].read_bytes()
    return True


def include_dependents(plan: Plan, keys: Iterable[str]) -> set[str]:
    """Return the job `keys`, and the keys of all jobs downstream of them."""
    closure = set(keys)
    for job in plan.jobs.values() if closure else ():
        if any(plan.producers[key].key in closure for _, key in job.inputs if key in plan.producers):
            closure.add(job.key)
    return closure


def list_pending_jobs(plan: Plan, targets: Iterable[Job], invalid_keys: Collection[str]) -> list[Job]:
    """Return the jobs that must run for `targets`, in topological order."""

    def is_available(key: str) -> bool:
        return key in plan.stored_keys and plan.producers[key].key not in invalid_keys

    pending_keys = {job.key for job in targets if not is_available(job.key)}
    for job in reversed(plan.jobs.values()):
        if job.key in pending_keys:
            input_keys = (key for _, key in job.inputs if key in plan.producers)
            pending_keys |= {plan.producers[key].key for key in input_keys if not is_available(key)}
    return [job for job in plan.jobs.values() if job.key in pending_keys]
