"""Checkpoints a training run periodically and on SIGTERM, so that a resumed run gives an uninterrupted one's result."""

import logging
import os
import signal
import threading
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol, Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from foldstack.atomic import write_atomically
from foldstack.errors import FoldstackError

log = logging.getLogger(__name__)

DEFAULT_INTERVAL_SECONDS = 300


class Stateful(Protocol):
    def get_state(self) -> dict[str, Tensor]: ...

    def restore_state(self, state: dict[str, Tensor]) -> None: ...


class TensorState:
    """Tensors that are restored in place."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        self.tensors = [tensor.detach() for tensor in tensors]

    def get_state(self) -> dict[str, Tensor]:
        return {str(index): tensor for index, tensor in enumerate(self.tensors)}

    def restore_state(self, state: dict[str, Tensor]) -> None:
        for index, tensor in enumerate(self.tensors):
            tensor.copy_(state[str(index)])


class RNGState:
    """The random number generators that dropout uses."""

    def __init__(self, device: torch.device) -> None:
        self.gpu = device if device.type == "cuda" else None

    def get_state(self) -> dict[str, Tensor]:
        return {"cpu": torch.get_rng_state()} | ({"cuda": torch.cuda.get_rng_state(self.gpu)} if self.gpu else {})

    def restore_state(self, state: dict[str, Tensor]) -> None:
        torch.set_rng_state(state["cpu"])
        if self.gpu and "cuda" in state:
            torch.cuda.set_rng_state(state["cuda"], self.gpu)


class Checkpointer:
    """A context manager that defers SIGTERM to the end of the current step. It is a no-op if `directory` is None."""

    def __init__(self, directory: Path | None, components: Mapping[str, Stateful]) -> None:
        self.path = directory / "checkpoint.safetensors" if directory else None
        self.components = components
        self._interval_seconds = float(os.environ.get("FOLDSTACK_CHECKPOINT_SECONDS", DEFAULT_INTERVAL_SECONDS))
        self._last_save_time = time.monotonic()
        self._is_stop_requested = False
        self._handles_sigterm = directory is not None and threading.current_thread() is threading.main_thread()

    def __enter__(self) -> Self:
        if self._handles_sigterm:
            self._previous_handler = signal.signal(signal.SIGTERM, self._handle_sigterm)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if self._handles_sigterm:
            signal.signal(signal.SIGTERM, self._previous_handler)
        if self._is_stop_requested and error_type is None:
            raise SystemExit(128 + signal.SIGTERM)

    def _handle_sigterm(self, *_: Any) -> None:
        self._is_stop_requested = True

    def restore_checkpoint(self) -> int:
        """Restore the checkpoint if there is one, and return its number of completed steps."""
        if self.path is None or not self.path.exists():
            return 0
        tensors = load_file(self.path)
        for name, component in self.components.items():
            prefix = f"{name}/"
            keys = [key for key in tensors if key.startswith(prefix)]
            component.restore_state({key.removeprefix(prefix): tensors[key].clone() for key in keys})
        log.info("Resuming after step %d.", tensors["steps"])
        return int(tensors["steps"])

    def finish_step(self, step_count: int) -> None:
        """After `step_count` steps, save if the interval has elapsed, and save and exit if SIGTERM was received."""
        is_stop_requested = self._is_stop_requested
        if self.path and (is_stop_requested or time.monotonic() - self._last_save_time >= self._interval_seconds):
            self._save_checkpoint(self.path, step_count)
        if is_stop_requested:
            log.warning("Stopped after step %d. The next run resumes from this checkpoint.", step_count)
            raise SystemExit(128 + signal.SIGTERM)

    def _save_checkpoint(self, path: Path, step_count: int) -> None:
        tensors = {"steps": torch.tensor(step_count)}
        for name, component in self.components.items():
            tensors |= {f"{name}/{key}": tensor.contiguous() for key, tensor in component.get_state().items()}
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with write_atomically(path, path.with_suffix(".partial")) as temporary_path:
                save_file(tensors, temporary_path)
        except SafetensorError as error:
            raise FoldstackError(f"Cannot write the checkpoint {path}: {error}. Check the free disk space.") from error
        self._last_save_time = time.monotonic()
