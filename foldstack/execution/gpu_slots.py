"""Assigns this machine's GPUs to jobs, with one file lock for each slot."""

import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from filelock import BaseFileLock, FileLock, Timeout

from foldstack.devices import get_gpu_state_directory, list_gpus

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
_SILENT_ATTEMPT_COUNT = 10


@contextmanager
def acquire_gpu_slot(slots_per_gpu: int, slot_count: int = 1) -> Iterator[None]:
    """Wait for `slot_count` slots on one GPU, and make only that GPU visible."""
    gpus, attempt_count = list_gpus(), 0
    with ExitStack() as job_locks:
        while not (gpu := _try_acquire_slots(gpus, slots_per_gpu, min(slot_count, slots_per_gpu), job_locks)):
            if (attempt_count := attempt_count + 1) == _SILENT_ATTEMPT_COUNT:
                log.info("Waiting for a GPU slot: your other jobs hold too many of them.")
            time.sleep(_POLL_SECONDS)
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
        yield


def _try_acquire_slots(gpus: Sequence[str], slots_per_gpu: int, slot_count: int, job_locks: ExitStack) -> str | None:
    """Add slots of the GPU with the most free ones to `job_locks`, and return it. Return None if it has too few."""
    with FileLock(get_gpu_state_directory() / "allocation.lock"), ExitStack() as free_locks:
        locks_by_gpu = {gpu: list(_iter_free_slots(gpu, slots_per_gpu, free_locks)) for gpu in gpus}
        gpu, locks = max(locks_by_gpu.items(), key=lambda item: len(item[1]))
        if len(locks) < slot_count:
            return None
        for lock in locks[:slot_count]:
            job_locks.enter_context(lock)  # The lock is reentrant, so it stays held when `free_locks` closes.
        return gpu


def _iter_free_slots(gpu: str, slots_per_gpu: int, stack: ExitStack) -> Iterator[BaseFileLock]:
    """Acquire each free slot of `gpu` in `stack`, and yield its lock."""
    for slot_index in range(slots_per_gpu):
        lock = FileLock(get_gpu_state_directory() / f"{gpu.replace('/', '_')}.{slot_index}", thread_local=False)
        with suppress(Timeout):
            stack.enter_context(lock.acquire(blocking=False))
            yield lock
