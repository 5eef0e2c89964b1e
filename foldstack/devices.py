"""The CPUs, memory and GPUs that this process may use."""

import itertools
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

lazy import psutil

from foldstack.nn.allocator import retain_freed_memory

_CGROUP_ROOT, _CGROUP_MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_GPU_FIELDS = ("index", "uuid", "driver_version", "memory.free", "compute_mode", "name")
_RECENT_GPU_FIELDS = ("compute_cap", "mig.mode.current")
"""An old driver rejects a query with these fields."""


@dataclass(frozen=True)
class GPU:
    """A visible GPU. One that `nvidia-smi` does not list, such as a MIG instance, has only a `name`."""

    name: str
    """What CUDA_VISIBLE_DEVICES accepts: the UUID, if `nvidia-smi` lists the GPU."""
    product_name: str | None = None
    driver_version: str | None = None
    architecture: int | None = None
    """The compute capability, such as 86 for 8.6."""
    shareable_memory_mb: int = 0
    """The free memory, or 0 if it is unknown or several processes cannot share it."""

    @property
    def description(self) -> str:
        return f"the {self.product_name}" if self.product_name else f'GPU "{self.name}"'


def get_cpu_count() -> int:
    quotas = (max(1, round(quota / period)) for quota, period in _iter_cgroup_limits("cpu.max"))
    return min([os.process_cpu_count() or 1, *quotas])


def get_available_memory_mb() -> int:
    """Return 90% of the memory that is available now."""
    limits = (byte_count for (byte_count,) in _iter_cgroup_limits("memory.max"))
    return int(min([psutil.virtual_memory().available, *limits]) * 0.9e-6)


def get_peak_memory_mb() -> int:
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e6)


def _iter_cgroup_limits(file_name: str) -> Iterator[list[int]]:
    """Yield the limits in `file_name` of this process's control group and of its ancestors."""
    lines = _CGROUP_MEMBERSHIP.read_text().splitlines() if _CGROUP_MEMBERSHIP.exists() else []
    for cgroup in (Path(line.removeprefix("0::/")) for line in lines if line.startswith("0::/")):
        for path in filter(Path.exists, (_CGROUP_ROOT / group / file_name for group in (cgroup, *cgroup.parents))):
            if "max" not in (fields := path.read_text().split()):
                yield [int(field) for field in fields]


def list_requested_gpus() -> list[str] | None:
    """Return the entries of CUDA_VISIBLE_DEVICES that CUDA reads, or None if it is not set."""
    if (visible_devices := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return None
    names = map(str.strip, visible_devices.split(","))
    return list(itertools.takewhile(lambda name: name and name != "-1", names))


def list_gpus() -> list[str]:
    """Return the names of the visible GPUs. A GPU has the same name however CUDA_VISIBLE_DEVICES refers to it."""
    return [gpu.name for gpu in query_gpus()]


def query_gpus() -> list[GPU]:
    """Return the visible GPUs. An index in CUDA_VISIBLE_DEVICES is an index of `nvidia-smi`."""
    requested_names, records = list_requested_gpus(), []
    if requested_names != [] and has_nvidia_smi():
        records = _query_nvidia_smi((*_RECENT_GPU_FIELDS, *_GPU_FIELDS)) or _query_nvidia_smi(_GPU_FIELDS)
    if requested_names is None:
        return list(map(_parse_gpu, records))

    def find_gpu(name: str) -> GPU:
        matches = [record for record in records if name == record["index"] or record["uuid"].startswith(name)]
        return _parse_gpu(matches[0]) if len(matches) == 1 else GPU(name)

    return list(dict.fromkeys(map(find_gpu, requested_names)))


def has_nvidia_smi() -> bool:
    return shutil.which("nvidia-smi") is not None


def _query_nvidia_smi(fields: Sequence[str]) -> list[dict[str, str]]:
    """Return a record for each GPU, or none if the query fails. Only the last of `fields` may contain a comma."""
    command = ["nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
    query = subprocess.run(command, capture_output=True, text=True)
    rows = [] if query.returncode else [line.split(", ", len(fields) - 1) for line in query.stdout.splitlines()]
    return [dict(zip(fields, row, strict=True)) for row in rows if len(row) == len(fields)]


def _parse_gpu(record: Mapping[str, str]) -> GPU:
    """Any number in `record` can be a placeholder such as `[N/A]`."""
    architecture, free_mib = record.get("compute_cap", "").replace(".", ""), record["memory.free"]
    is_shareable = record["compute_mode"] == "Default" and record.get("mig.mode.current") != "Enabled"
    return GPU(
        name=record["uuid"],
        product_name=record["name"],
        driver_version=record["driver_version"],
        architecture=int(architecture) if architecture.isdigit() else None,
        shareable_memory_mb=int(free_mib) * 2**20 // 10**6 if is_shareable and free_mib.isdigit() else 0,
    )


def get_gpu_state_directory() -> Path:
    """Return the directory for what this user's runs on this machine share: slot locks and cached probes."""
    return Path(tempfile.gettempdir(), f"foldstack-gpus-{os.getuid()}")


def hide_gpus() -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def configure_process(thread_count: int) -> None:
    """Size the thread pools and set up the allocator. Call it before the numerical libraries start their pools."""
    os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "RAYON_NUM_THREADS"), str(thread_count))
    retain_freed_memory()
