import json
import os
import threading
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from foldstack import devices
from foldstack.config.estimates import ResourceEstimate
from foldstack.execution import gpu_slots
from foldstack.workflow.resources import ResourceAllocator, ResourceLimits


@pytest.fixture
def two_cores():
    if not hasattr(os, "sched_setaffinity") or devices.get_cpu_count() < 2:
        pytest.skip("Needs two cores, and CPU affinity.")
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:2])
    yield
    os.sched_setaffinity(0, cores)


def record_fits(experiment, *arguments, **settings):
    experiment.run(*arguments, "--until", "train", models={"mine": {"kind": "probes.py:RecordingModel"} | settings})
    return [json.loads(line) for line in (experiment.directory / "fits").read_text().splitlines()]


def get_max_concurrency(fits):
    return max(sum(other["start_time"] <= fit["start_time"] < other["end_time"] for other in fits) for fit in fits)


@pytest.mark.usefixtures("two_cores")
def test_requesting_eight_cores_of_two_runs_two_jobs_of_one_thread(experiment):
    fits = record_fits(experiment, "--cores", "8", "--jobs", "8", seeds=[0, 1, 2])
    assert len(fits) == 6
    assert get_max_concurrency(fits) <= 2
    assert all(fit["pool_sizes"] == [1] for fit in fits)


@pytest.mark.usefixtures("two_cores")
def test_a_single_job_gets_every_core(experiment):
    assert [fit["pool_sizes"] for fit in record_fits(experiment, "--cores", "8", only_folds=[0])] == [[2]]


def test_much_smaller_jobs_take_no_threads_from_large_ones():
    estimates = [ResourceEstimate(is_parallel=True, operation_count=count) for count in (90, 100, 1, 1)]
    jobs = [SimpleNamespace(script="train", estimate=estimate) for estimate in estimates]
    allocator = ResourceAllocator(jobs, ResourceLimits(cpu_count=8, memory_mb=None, gpu_job_count=0))
    assert list(map(allocator.get_thread_count, jobs)) == [4, 4, 2, 2]


def test_jobs_that_need_more_than_the_memory_limit_run_one_at_a_time(experiment):
    assert get_max_concurrency(record_fits(experiment, "--resources", "mem_mb=100", seeds=[0, 1])) == 1


def test_the_tightest_control_group_limits_cores_and_memory(tmp_path, monkeypatch):
    (job := tmp_path / "slurm/job").mkdir(parents=True)
    (tmp_path / "membership").write_text("0::/slurm/job\n")
    (job / "memory.max").write_text("max\n")
    (job.parent / "memory.max").write_text("10000000\n")
    (job / "cpu.max").write_text("50000 100000\n")
    (tmp_path / "cpu.max").write_text("max 100000\n")
    monkeypatch.setattr(devices, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(devices, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    assert (devices.get_cpu_count(), devices.get_available_memory_mb()) == (1, 9)


@pytest.mark.parametrize(("visible", "gpus"), [("", []), ("-1", []), ("3, 1", ["3", "1"]), ("0,-1,2", ["0"])])
def test_visible_gpus_are_read_as_cuda_reads_them(monkeypatch, visible, gpus):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert devices.list_gpus() == gpus


def test_each_gpu_gets_a_job_before_any_gets_two_and_the_rest_wait(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assigned_gpus, slots = [], [ExitStack() for _ in range(5)]

    def acquire_slot(slot):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
        slot.enter_context(gpu_slots.acquire_gpu_slot(2))
        assigned_gpus.append(os.environ["CUDA_VISIBLE_DEVICES"])

    for slot in slots[:4]:
        acquire_slot(slot)
    waiting_thread = threading.Thread(target=acquire_slot, args=[slots[4]], daemon=True)
    waiting_thread.start()
    waiting_thread.join(0.3)
    assert assigned_gpus == ["4", "7", "4", "7"]
    slots[1].close()
    waiting_thread.join(60)
    assert assigned_gpus[4:] == ["7"]
    for slot in slots:
        slot.close()


@pytest.mark.usefixtures("two_cores")
@pytest.mark.parametrize(
    ("visible", "jobs_per_gpu", "expected_gpus"), [("4,7", 1, ["'4'", "'7'"]), ("4", 2, ["'4'", "'4'"])]
)
def test_two_jobs_train_at_once_each_on_its_gpu(
    experiment, net, monkeypatch, tmp_path, visible, jobs_per_gpu, expected_gpus
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (experiment.directory / "barrier").touch()
    experiment.run("--until", "train", "--resources", "mem_mb=10000", models={"net": net}, jobs_per_gpu=jobs_per_gpu)
    assert sorted((experiment.directory / "gpus").read_text().split()) == expected_gpus


def test_download_fetches_the_backbones_and_trains_nothing(experiment, net, encoder):
    assert experiment.run(target="download", models={"net": net}).jobs == [f"backbone {encoder.name}"]
