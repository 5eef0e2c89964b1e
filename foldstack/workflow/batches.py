"""Groups a model's fits, so that one process imports the libraries and loads the backbone for all of them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from foldstack.cache.metadata import JobMetadata
from foldstack.workflow.jobs import BATCH_SUFFIX, Job, Plan
from foldstack.workflow.resources import ResourceAllocator


@dataclass(frozen=True)
class FitBatch:
    path: str
    job: Job
    fits: Sequence[Job]

    @property
    def key(self) -> str:
        """For a restored batch this differs from `job.key`, if some of its fits are no longer planned."""
        return Path(self.path).name

    def is_consumed(self) -> bool:
        """Return whether the output of an earlier run remains, without a fit that has been moved out of it."""
        return Path(self.path).exists() and not all(Path(self.path, fit.key).exists() for fit in self.fits)


def create_batches(plan: Plan, pending_jobs: Iterable[Job], allocator: ResourceAllocator) -> Iterator[FitBatch]:
    """Split each model's pending fits into as many batches as can run at once. A single fit needs no batch.

    A model with a plugin is never batched, because the plugin's module-level state would carry over between fits.
    """
    fits_by_model = defaultdict(list)
    for job in pending_jobs:
        if job.script == "train" and not job.uses_plugin:
            fits_by_model[job.rule, job.wildcards["model"]].append(job)
    for fits in fits_by_model.values():
        batch_count = allocator.count_concurrent_jobs(fits[0])
        for index in range(batch_count):
            if len(batch_fits := fits[index::batch_count]) > 1:
                job = _create_batch_job(batch_fits, index)
                yield FitBatch(str(plan.store.root / job.default_path), job, batch_fits)


def restore_batches(plan: Plan, stored_metadata: Mapping[str, JobMetadata | None]) -> Iterator[FitBatch]:
    """Yield the batches that trained the stored fits, so that graphs and reports show the jobs that ran."""
    fits_by_path = defaultdict(list)
    for key, metadata in stored_metadata.items():
        if metadata and metadata.batch:
            fits_by_path[Path(metadata.batch)].append(plan.jobs[key])
    for path, fits in fits_by_path.items():
        index = int(path.parent.name.removeprefix("batch="))
        yield FitBatch(str(plan.store.root / path), _create_batch_job(fits, index), fits)


def _create_batch_job(fits: Sequence[Job], index: int) -> Job:
    return replace(
        fits[0],
        rule=fits[0].rule + BATCH_SUFFIX,
        wildcards={"model": fits[0].wildcards["model"], "batch": str(index)},
        params={"fits": {fit.key: fit.params for fit in fits}},
    )
