"""Plugins that record how a job was run. They are copied into the experiments' directories."""

import itertools
import json
import os
import signal
import time
from pathlib import Path

import numpy as np
import threadpoolctl

from foldstack.errors import FoldstackError
from foldstack.models.base import Model

_steps = itertools.count()


def compute_loss(outputs, labels):
    """Record the job's GPU. If the file `pause` exists, one job renames it `paused` at step 3, and awaits a signal."""
    step = next(_steps)
    if step == 0:
        with Path("gpus").open("a") as file:
            print(repr(os.environ.get("CUDA_VISIBLE_DEVICES")), file=file)
        # With a file `barrier`, wait until two jobs are training.
        deadline = time.monotonic() + 200
        while Path("barrier").exists() and len(Path("gpus").read_text().split()) < 2:
            assert time.monotonic() < deadline
            time.sleep(0.05)
    if step == 2:
        _wait_for_signal()
    return (outputs - labels) ** 2


def _wait_for_signal():
    try:
        claimed_path = Path("pause").rename(f"pause.{os.getpid()}")
    except FileNotFoundError:
        return
    read_descriptor, write_descriptor = os.pipe()
    os.set_blocking(write_descriptor, False)
    signal.set_wakeup_fd(write_descriptor)
    claimed_path.write_text(os.environ.get("SLURM_JOB_ID", ""))
    claimed_path.rename("paused")
    os.read(read_descriptor, 1)


class RecordingModel(Model):
    """Records when it trained, and with how many threads. Its file has `byte_count` bytes."""

    def fit(self, stages, seed):
        start_time = time.time()
        time.sleep(0.4)
        pool_sizes = sorted({pool["num_threads"] for pool in threadpoolctl.threadpool_info()})
        with Path("fits").open("a") as file:
            print(json.dumps({"start_time": start_time, "end_time": time.time(), "pool_sizes": pool_sizes}), file=file)

    def predict(self, rows):
        return np.zeros((rows.units, len(self.task.outputs)))

    def save(self, directory):
        np.save(directory / "weights.npy", np.zeros(getattr(self.settings, "byte_count", 1), np.uint8))

    def load(self, directory):
        pass


class FailingModel(RecordingModel):
    def fit(self, stages, seed):
        raise FoldstackError("Only you can fix this.")
