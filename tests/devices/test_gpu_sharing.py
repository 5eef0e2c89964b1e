"""Which jobs share a GPU, on a mock of `nvidia-smi`."""

import os
import sys
import threading
from contextlib import ExitStack

import pytest

from foldstack.config.estimates import ResourceEstimate
from foldstack.devices import list_gpus
from foldstack.execution.gpu_slots import acquire_gpu_slot
from foldstack.workflow.jobs import Job
from foldstack.workflow.resources import ResourceAllocator, detect_resource_limits


def create_job(memory_mb):
    return Job("train", {}, "train", {}, (), {}, ResourceEstimate(uses_gpu=True, memory_mb=memory_mb))


def create_allocator(jobs_per_gpu=None, **requested):
    limits = detect_resource_limits({"_cores": 16, "mem_mb": 10**6} | requested, jobs_per_gpu, is_cluster=False)
    return ResourceAllocator([], limits)


@pytest.fixture
def acquire_slots(monkeypatch):
    """A function that takes slots until the test ends or `stack` closes, and returns their GPU."""
    with ExitStack() as default_stack:

        def acquire_with_visibility(visible_devices, slot_count, stack=default_stack):
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices or "")
            if visible_devices is None:
                del os.environ["CUDA_VISIBLE_DEVICES"]
            stack.enter_context(acquire_gpu_slot(4, slot_count))
            return os.environ["CUDA_VISIBLE_DEVICES"]

        yield acquire_with_visibility


@pytest.mark.parametrize(
    ("visible_devices", "expected"),
    [
        ("1, 0", ["GPU-1111-a", "GPU-0000-a"]),
        ("GPU-11", ["GPU-1111-a"]),
        ("1,GPU-1111-a,-1,0", ["GPU-1111-a"]),
        ("MIG-2222-b", ["MIG-2222-b"]),
    ],
)
def test_a_gpu_is_named_by_its_uuid(install_gpus, monkeypatch, visible_devices, expected):
    install_gpus({}, {})
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    assert list_gpus() == expected


def test_runs_with_and_without_cuda_visible_devices_use_the_same_locks(install_gpus, acquire_slots):
    install_gpus({}, {})
    assert [acquire_slots("0", 4), acquire_slots(None, 4)] == ["GPU-0000-a", "GPU-1111-a"]


def test_a_job_gets_the_emptiest_gpu_and_waits_until_enough_slots_are_free(install_gpus, acquire_slots):
    install_gpus({}, {})
    first_job = ExitStack()
    gpus = [acquire_slots(None, 3, first_job), acquire_slots(None, 1), acquire_slots(None, 2)]
    waiting_job = threading.Thread(target=lambda: gpus.append(acquire_slots(None, 2)), daemon=True)
    waiting_job.start()
    waiting_job.join(0.5)
    assert gpus == ["GPU-0000-a", "GPU-1111-a", "GPU-1111-a"]
    first_job.close()
    waiting_job.join(60)
    assert gpus[3:] == ["GPU-0000-a"]


@pytest.mark.parametrize(
    ("gpu", "jobs_per_gpu", "expected_counts"),
    [
        # The jobs reserve 6, 14 and 62 GB.
        ({"memory.free": "81000"}, None, [4, 4, 1]),
        ({"memory.free": "40000"}, None, [4, 2, 1]),
        ({"memory.free": "15000"}, None, [2, 1, 1]),
        ({"memory.free": "[N/A]"}, None, [1, 1, 1]),
        ({"compute_mode": "Exclusive_Process"}, None, [1, 1, 1]),
        ({"mig.mode.current": "Enabled"}, None, [1, 1, 1]),
        *(({"memory.free": "15000"}, count, [count] * 3) for count in (1, 2, 3, 6)),
    ],
)
def test_memory_decides_how_many_jobs_share_a_gpu_unless_jobs_per_gpu_is_set(
    install_gpus, gpu, jobs_per_gpu, expected_counts
):
    install_gpus(gpu)
    allocator = create_allocator(jobs_per_gpu)
    slot_counts = [allocator.get_gpu_slot_count(create_job(memory_mb)) for memory_mb in (2000, 6000, 30000)]
    assert [allocator.limits.slots_per_gpu // count for count in slot_counts] == expected_counts
    assert allocator.limits.gpu_job_count >= max(expected_counts)


@pytest.mark.parametrize(
    ("jobs_per_gpu", "requested", "expected_count"), [(None, {}, 2), (3, {}, 6), (None, {"gpu": 1}, 1)]
)
def test_a_model_has_one_process_on_each_gpu_by_default(
    install_gpus, monkeypatch, jobs_per_gpu, requested, expected_count
):
    install_gpus({}, {})
    monkeypatch.setattr("foldstack.devices.get_cpu_count", lambda: 16)
    assert create_allocator(jobs_per_gpu, **requested).count_concurrent_jobs(create_job(2000)) == expected_count


@pytest.mark.skipif(sys.platform != "linux", reason="Reads /proc.")
def test_a_small_fit_holds_one_slot_by_default(install_gpus, mock_torch_log, run_snakemake):
    install_gpus({})
    run = run_snakemake()  # Training fails, after the job has imported the mock of torch.
    assert mock_torch_log.with_name("locks.log").read_text().split() == ["GPU-0000-a.0"], run.stderr
