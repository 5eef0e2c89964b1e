"""Finds the GPUs that the installed PyTorch cannot use, and explains why.

The test is a kernel launch, since version numbers miss cases such as CUDA's forward-compatibility libraries. The
versions only explain a failure. As a script, this module prints a `TorchProbe` as JSON.
"""

import hashlib
import json
import os
import subprocess
import sys
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
lazy import importlib.metadata

lazy import torch

from foldstack import devices
from foldstack.devices import GPU
from foldstack.errors import FoldstackError

_MIN_DRIVER_VERSIONS = frozendict({"11": 450, "12": 525, "13": 580})
"""By major version of CUDA."""
_CPU_HINT = "To run on the CPU, add `--resources gpu=0`."


@dataclass(frozen=True)
class TorchProbe:
    version: str
    cuda_version: str | None
    architectures: list[str]
    """Such as `sm_80` for machine code, and `compute_120` for PTX."""
    launch_error: str | None


def probe_torch(device: str = "cuda") -> TorchProbe:
    """Import torch in this process, and launch a kernel on `device`."""
    launch_error = None
    with warnings.catch_warnings(action="ignore"):
        try:
            torch.ones(1, device=device).add(1).item()
        except (AssertionError, RuntimeError) as error:  # A build without CUDA raises AssertionError.
            launch_error = str(error).strip().partition("\n")[0]
        return TorchProbe(str(torch.__version__), torch.version.cuda, torch.cuda.get_arch_list(), launch_error)


def select_device() -> str:
    """Return the device of a job. On a cluster, this is the first chance to reject its GPU."""
    if devices.list_requested_gpus() == []:
        return "cpu"
    if (probe := probe_torch()).launch_error is None:
        return "cuda"
    if devices.has_nvidia_smi() and (gpus := devices.query_gpus()):
        # A busy or faulty GPU is not a user error, so a cluster retries the job.
        error_class = FoldstackError if _find_incompatibility(gpus[0], probe) else RuntimeError
        raise error_class(f"{_explain_failure(gpus[0], probe)} {_CPU_HINT}")
    return "cpu"


def validate_gpus() -> None:
    """Raise FoldstackError if PyTorch cannot use one of the visible GPUs."""
    gpus = devices.query_gpus()
    if problems := find_gpu_problems(gpus):
        usable_names = ",".join(gpu.name for gpu in gpus if gpu not in problems)
        subset_hint = f" To use only the other GPUs, set CUDA_VISIBLE_DEVICES={usable_names}." if usable_names else ""
        raise FoldstackError(f"{next(iter(problems.values()))}{subset_hint} {_CPU_HINT}")


def find_gpu_problems(gpus: Sequence[GPU]) -> dict[GPU, str]:
    """Return a message for each of `gpus` that PyTorch cannot use. Without `nvidia-smi`, nothing is tested.

    Each GPU is probed in a subprocess, which takes seconds, so a success is cached.
    """
    unverified_gpus = [gpu for gpu in gpus if devices.has_nvidia_smi() and not _get_marker_path(gpu).exists()]
    processes = {gpu: _start_probe(gpu) for gpu in unverified_gpus}
    problems = {}
    for gpu, process in processes.items():
        output, errors = process.communicate()
        if process.returncode:
            reason = errors.strip().rpartition("\n")[2] or f"exit status {process.returncode}"
            problems[gpu] = f"PyTorch crashed while testing {gpu.description}: {reason.rstrip('.')}."
        elif (probe := TorchProbe(**json.loads(output.splitlines()[-1]))).launch_error is not None:
            problems[gpu] = _explain_failure(gpu, probe)
        else:
            _get_marker_path(gpu).parent.mkdir(exist_ok=True)
            _get_marker_path(gpu).touch()
    return problems


def _start_probe(gpu: GPU) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": gpu.name},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def _get_marker_path(gpu: GPU) -> Path:
    """Return the file that records a successful probe of `gpu`, with this driver and this installation of torch."""
    wheel_record = importlib.metadata.distribution("torch").read_text("RECORD")  # Builds can share a version.
    identity = [gpu.name, gpu.driver_version, sys.prefix, wheel_record, os.environ.get("LD_LIBRARY_PATH")]
    return devices.get_gpu_state_directory() / f"usable-{hashlib.sha256(json.dumps(identity).encode()).hexdigest()}"


def _explain_failure(gpu: GPU, probe: TorchProbe) -> str:
    driver = f"NVIDIA driver {gpu.driver_version}" if gpu.driver_version else "nvidia-smi does not list it"
    cause = _find_incompatibility(gpu, probe) or f"{str(probe.launch_error).rstrip('.')} ({driver})."
    return f"PyTorch {probe.version} cannot use {gpu.description}: {cause}"


def _find_incompatibility(gpu: GPU, probe: TorchProbe) -> str | None:
    if probe.cuda_version is None:
        return "it was built without CUDA. Install a CUDA build of PyTorch."
    # The architecture comes first, because a newer driver would not fix it.
    if gpu.architecture and not any(_is_compatible(target, gpu.architecture) for target in probe.architectures):
        return (
            f"the GPU's architecture is sm_{gpu.architecture}, and this build supports "
            f"{', '.join(probe.architectures)}. Install a build of PyTorch for sm_{gpu.architecture}."
        )
    min_driver_version = _MIN_DRIVER_VERSIONS.get(probe.cuda_version.partition(".")[0], 0)
    if gpu.driver_version and int(gpu.driver_version.partition(".")[0]) < min_driver_version:
        return (
            f"the NVIDIA driver is {gpu.driver_version}, and this build's CUDA {probe.cuda_version} requires "
            f"{min_driver_version} or later. Update the driver, or install a build of PyTorch for an older CUDA."
        )
    return None


def _is_compatible(target: str, architecture: int) -> bool:
    """Machine code runs on later GPUs of the same major version, and PTX on all later GPUs."""
    kind, _, version = target.partition("_")
    target_architecture = int(version.rstrip("af"))
    return target_architecture <= architecture and (
        kind == "compute" or target_architecture // 10 == architecture // 10
    )


if __name__ == "__main__":
    print(json.dumps(asdict(probe_torch())))
