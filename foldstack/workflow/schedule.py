"""Answers Snakemake's questions about each job of a plan, for one invocation.

Keys decide what is up to date, so file times must trigger nothing: an input counts as ancient unless the job that
produces it is forced or stale. `rules/common.smk` wraps these answers in input, param and resource functions.
"""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from foldstack.cache.metadata import TIMESTAMP_FILE
from foldstack.cache.references import SENTENCE_CACHE_KIND, find_references
from foldstack.config.estimates import ResourceEstimate
from foldstack.workflow.batches import FitBatch, create_batches, restore_batches
from foldstack.workflow.jobs import BATCH_SUFFIX, Job, Plan
from foldstack.workflow.resources import ResourceAllocator, ResourceLimits
from foldstack.workflow.staleness import find_stale_keys, include_dependents, list_pending_jobs, read_stored_metadata

_RENAME_ESTIMATE = ResourceEstimate(memory_mb=100)
_MAX_SHORT_JOB_OPERATIONS = 3e13  # At most a few minutes on one core.


@dataclass(frozen=True)
class Invocation:
    """What Snakemake was asked to do. Targets and forced items are rule names or paths."""

    targets: Collection[str] = ("ensemble",)
    forced: Collection[str] = ()
    forces_all: bool = False
    executes_jobs: bool = True
    """True for a dry run too. False for `--dag`, `--summary`, `--report` and `--delete-all-output`."""
    compares_inputs: bool = False
    """Whether `--rerun-triggers` has `input`, so that a job must declare the inputs with which it last ran."""
    selects_jobs: bool = False
    """Whether an option such as `--until` excludes some of the jobs that the targets need."""
    customized_rules: Collection[str] = ()
    """The rules whose threads or resources the user has set."""


@dataclass(frozen=True)
class InputPath:
    path: str
    is_updated: bool
    """Whether it makes an existing output rerun."""


@dataclass(frozen=True)
class Schedule:
    plan: Plan
    allocator: ResourceAllocator
    stale_keys: Collection[str] = ()
    """The jobs that must rerun for a reason that Snakemake cannot see."""
    invalid_keys: Collection[str] = ()
    """The stale and forced jobs, and all jobs downstream of them."""
    pruned_keys: Collection[str] = ()
    """The up-to-date jobs that declare no inputs: a missing input must not rerun them, and the DAG stays small."""
    batches: Mapping[str, FitBatch] = field(default_factory=dict)
    """By the key of the batch, and by the key of each of its fits."""
    pending_jobs: Sequence[Job] = ()
    """The jobs that are going to run for the targets, without the batches."""

    @property
    def uses_local_gpu(self) -> bool:
        return any(map(self.allocator.get_gpu_slot_count, self.pending_jobs))

    def list_short_torch_jobs(self) -> list[str]:
        """Return the keys of the pending local CPU jobs and batches whose time importing torch would dominate."""
        keys = {self.batches.get(job.key, job).key for job in self.pending_jobs}
        return [
            key
            for key in sorted(keys)
            if (job := self.get_job(key)).estimate.uses_torch
            and not (self.allocator.limits.is_cluster or self.allocator.uses_gpu(job))
            and job.estimate.operation_count * self.count_fits(key) <= _MAX_SHORT_JOB_OPERATIONS
        ]

    def backdate_stale_outputs(self) -> None:
        """Make each stale output older than any input, which is how Snakemake can be told to rerun its job."""
        for key in self.stale_keys:
            directory = Path(self.plan.paths[key] if key in self.plan.jobs else self.batches[key].path)
            for path in filter(Path.exists, (directory / TIMESTAMP_FILE, directory)):
                os.utime(path, (1, 1))

    def get_job(self, key: str) -> Job:
        return self.plan.jobs[key] if key in self.plan.jobs else self.batches[key].job

    def list_inputs(self, key: str, kinds: Collection[str]) -> list[InputPath]:
        if key in self.pruned_keys:
            return []
        producers = self.plan.producers
        return [
            InputPath(path, input_key in producers and producers[input_key].key in self.invalid_keys)
            for kind, input_key in self.get_job(key).inputs
            if kind in kinds and is_valid_input_path(path := self.plan.paths[input_key])
        ]

    def list_batch_inputs(self, key: str) -> list[InputPath]:
        return [InputPath(self.batches[key].path, False)] if key in self.batches else []

    def resolve_param(self, key: str, name: str, declared_inputs: Iterable[str]) -> Any:
        """Return the job's parameter `name`. A path in it that is not in `declared_inputs` is a bug in the rule."""
        job = self.get_job(key)
        value = job.params.get(name)
        paths = {
            self.plan.paths[input_key] for kind, input_key in find_references(value) if kind != SENTENCE_CACHE_KIND
        }
        undeclared_paths = set(filter(is_valid_input_path, paths)) - set(map(str, declared_inputs))
        if undeclared_paths and key not in self.pruned_keys:
            raise ValueError(f"params.{name} of rule {job.rule} reads {min(undeclared_paths)}, which is not an input.")
        return self.plan.resolve_references(value)

    def get_resource_job(self, key: str) -> Job:
        """Return the job whose estimate applies to `key`. A fit that a batch has trained is only moved into place."""
        job = self.get_job(key)
        return replace(job, estimate=_RENAME_ESTIMATE) if key in self.batches and key in self.plan.jobs else job

    def count_fits(self, key: str) -> int:
        return 1 if key in self.plan.jobs else len(self.batches[key].fits)


def is_valid_input_path(path: str) -> bool:
    """Snakemake has no escape for braces, so a user's file with one in its path is keyed but cannot be declared."""
    return "{" not in path and "}" not in path


def create_schedule(plan: Plan, invocation: Invocation, limits: ResourceLimits) -> Schedule:
    allocator, stored_metadata = ResourceAllocator(plan.jobs.values(), limits), read_stored_metadata(plan)
    stale_keys = find_stale_keys(plan, stored_metadata)
    stale_keys |= {key for key, job in plan.jobs.items() if job.rule + BATCH_SUFFIX in invocation.forced}
    invalid_keys = include_dependents(plan, stale_keys | _find_forced_keys(plan, invocation))
    valid_keys = stored_metadata.keys() - invalid_keys
    pending_jobs = list_pending_jobs(plan, _find_target_jobs(plan, invocation), invalid_keys)

    batches: list[FitBatch] = []
    declares_all_inputs = invocation.compares_inputs or not invocation.executes_jobs
    if declares_all_inputs:
        batches += restore_batches(plan, {key: stored_metadata[key] for key in sorted(valid_keys)})
    # A queue runs single fits in parallel, and a batch must hold only fits that Snakemake is going to ask for.
    if not (limits.is_cluster or invocation.selects_jobs):
        batchable_jobs = [job for job in pending_jobs if job.rule not in invocation.customized_rules]
        batches += (new_batches := list(create_batches(plan, batchable_jobs, allocator)))
        stale_keys |= {batch.key for batch in new_batches if batch.is_consumed()}
    batches_by_key = {key: batch for batch in batches for key in (batch.key, *(fit.key for fit in batch.fits))}
    pruned_keys = () if declares_all_inputs else valid_keys
    pending_jobs = pending_jobs if invocation.executes_jobs else []
    return Schedule(plan, allocator, stale_keys, invalid_keys, pruned_keys, batches_by_key, pending_jobs)


def _find_target_jobs(plan: Plan, invocation: Invocation) -> list[Job]:
    target_keys = {Path(target).name for target in invocation.targets}
    return [job for key, job in plan.jobs.items() if job.rule in invocation.targets or key in target_keys]


def _find_forced_keys(plan: Plan, invocation: Invocation) -> set[str]:
    if invocation.forces_all:
        return set(plan.jobs)
    keys = {plan.producers[key].key for item in invocation.forced if (key := Path(item).name) in plan.producers}
    # A stored key can be under another rule than the planned one, if the two share a script.
    rules = {key: Path(plan.paths[key]).relative_to(plan.store.root).parts[0] for key in plan.jobs if invocation.forced}
    return keys | {key for key, rule in rules.items() if rule in invocation.forced}
