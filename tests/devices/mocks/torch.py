"""What a GPU probe uses of a CUDA 13 build of torch. A kernel launches on the MOCK_GPUS that have no `launch_error`."""

import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

with Path(__file__).with_name("imports.log").open("a") as log:
    print(*sys.orig_argv[1:], file=log)
with Path(__file__).with_name("locks.log").open("a") as log:  # The GPU slots that this process holds.
    open_names = [Path(os.path.realpath(path)).name for path in Path("/proc/self/fd").glob("*")]
    print(*(name for name in open_names if name.startswith("GPU-")), file=log)

__version__ = "2.16.0"
version = SimpleNamespace(cuda=os.environ.get("MOCK_CUDA_VERSION", "13.2") or None)
cuda = SimpleNamespace(get_arch_list=lambda: ["sm_75", "sm_80", "sm_90", "compute_120"] if version.cuda else [])


def ones(size, device):
    if version.cuda is None:
        raise AssertionError("Torch not compiled with CUDA enabled")
    errors = {gpu["uuid"]: gpu.get("launch_error") for gpu in json.loads(os.environ["MOCK_GPUS"])}
    if error := errors.get(os.environ["CUDA_VISIBLE_DEVICES"], "No CUDA GPUs are available"):
        raise RuntimeError(error)
    return SimpleNamespace(add=lambda value: SimpleNamespace(item=lambda: 1 + value))
