"""Answers `nvidia-smi --query-gpu` from MOCK_GPUS. A field that is null is unknown to the driver."""

import json
import os
import sys

assert sys.argv[2] == "--format=csv,noheader,nounits"
fields = sys.argv[1].removeprefix("--query-gpu=").split(",")
if not (gpus := json.loads(os.environ["MOCK_GPUS"])):
    print("NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.")
    sys.exit(9)
for gpu in gpus:
    if unknown_fields := [field for field in fields if gpu[field] is None]:
        print(f'Field "{unknown_fields[0]}" is not a valid field to query.')
        sys.exit(2)
    print(", ".join(gpu[field] for field in fields))
