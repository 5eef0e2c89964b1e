"""Converts the jobs' estimates to threads, memory, time and GPUs, on this machine or on a cluster."""

import math
import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from foldstack import devices
from foldstack.workflow.jobs import Job

_CLUSTER_THREAD_COUNT = 4
_MAX_THREAD_COUNT = 16
_MAX_PEER_SIZE_RATIO = 2.5
_DEFAULT_SLOTS_PER_GPU = 4
# Operations per second on slow hardware: a job that exceeds its time limit has to queue again.
_CPU_THROUGHPUT, _GPU_THROUGHPUT = 2e10, 3e12


@dataclass(frozen=True)
class ResourceLimits:
    cpu_count: int | None
    """None on a cluster."""
    memory_mb: int | None
    gpu_job_count: int
    """How many jobs may use a GPU at once."""
    gpu_count: int = 0
    """This machine's visible GPUs. 0 on a cluster."""
    jobs_per_gpu: int | None = 1
    """None if each job's estimated memory decides."""
    gpu_memory_mb: int = 0
    """The memory that jobs can share on the GPU that has the least."""

    @property
    def is_cluster(self) -> bool:
        return self.cpu_count is None

    @property
    def slots_per_gpu(self) -> int:
        """A multiple of `jobs_per_gpu`. With 1 or 2, its jobs can fill every slot that another run would use."""
        job_count = self.jobs_per_gpu or 1
        return job_count * max(1, _DEFAULT_SLOTS_PER_GPU // job_count)


def detect_resource_limits(
    requested: Mapping[str, int | None], jobs_per_gpu: int | None, is_cluster: bool
) -> ResourceLimits:
    """Return the `requested` `_cores`, `mem_mb` and `gpu`, but locally no more cores and GPUs than this machine has."""
    gpu_job_count = sys.maxsize if (requested_gpu_count := requested.get("gpu")) is None else requested_gpu_count
    if is_cluster:
        return ResourceLimits(None, None, gpu_job_count)
    gpus = devices.query_gpus() if gpu_job_count else []
    return ResourceLimits(
        min(requested.get("_cores") or 1, devices.get_cpu_count()),
        requested.get("mem_mb") or devices.get_available_memory_mb(),
        min(gpu_job_count, len(gpus) * (jobs_per_gpu or _DEFAULT_SLOTS_PER_GPU)),
        len(gpus),
        jobs_per_gpu,
        min((gpu.shareable_memory_mb for gpu in gpus), default=0),
    )


class ResourceAllocator:
    def __init__(self, jobs: Iterable[Job], limits: ResourceLimits) -> None:
        """`jobs` are all planned jobs, not only the pending ones, so that a resumed run computes the same bytes."""
        self.limits = limits
        self._operation_counts: dict[tuple[str, bool], list[float]] = defaultdict(list)
        for job in sorted(jobs, key=lambda job: job.estimate.operation_count):
            if job.estimate.is_parallel:
                self._operation_counts[job.script, job.estimate.uses_gpu].append(job.estimate.operation_count)

    def get_thread_count(self, job: Job) -> int:
        if not job.estimate.is_parallel:
            return 1
        if self.limits.cpu_count is None:
            return _CLUSTER_THREAD_COUNT
        # Much smaller jobs finish early, so cores that were reserved for them would be idle.
        counts = self._operation_counts[job.script, job.estimate.uses_gpu]
        peer_count = len(counts) - bisect_left(counts, job.estimate.operation_count / _MAX_PEER_SIZE_RATIO)
        return min(_MAX_THREAD_COUNT, max(1, self.limits.cpu_count // peer_count))

    def uses_gpu(self, job: Job) -> bool:
        return self.limits.gpu_job_count > 0 and job.estimate.uses_gpu

    def get_gpu_slot_count(self, job: Job) -> int | None:
        """Return how many of one GPU's slots `job` holds, or None if it runs on no GPU of this machine."""
        limits = self.limits
        if limits.is_cluster or not self.uses_gpu(job):
            return None
        if limits.jobs_per_gpu:
            return limits.slots_per_gpu // limits.jobs_per_gpu
        memory_fraction = job.estimate.gpu_memory_mb / max(limits.gpu_memory_mb, job.estimate.gpu_memory_mb)
        return math.ceil(memory_fraction * limits.slots_per_gpu)

    def count_concurrent_jobs(self, job: Job) -> int:
        """Return how many processes train the fits of the model of `job` at once.

        By default a model has one on each GPU, which loads its backbone once, and shares the GPU with other models.
        """
        limits = self.limits
        assert limits.cpu_count is not None
        assert limits.memory_mb is not None
        counts = [limits.cpu_count // self.get_thread_count(job), limits.memory_mb // job.estimate.memory_mb]
        if self.uses_gpu(job):
            counts += [limits.gpu_job_count] if limits.jobs_per_gpu else [limits.gpu_job_count, limits.gpu_count]
        return max(1, min(counts))

    def estimate_memory_mb(self, job: Job, attempt: int) -> int:
        memory_mb = job.estimate.memory_mb * 2 ** (attempt - 1)
        return min(memory_mb, self.limits.memory_mb) if self.limits.memory_mb else 2 * memory_mb

    def estimate_runtime_minutes(self, job: Job, attempt: int) -> int:
        throughput = _GPU_THROUGHPUT if self.uses_gpu(job) else _CPU_THROUGHPUT * math.sqrt(self.get_thread_count(job))
        return math.ceil(10 + job.estimate.operation_count / throughput / 60) * 2 ** (attempt - 1)
