"""Records each step's loss on the device, and synchronizes only to log progress."""

import logging
import time
from collections.abc import Sequence
from datetime import timedelta

import numpy as np
import torch
from torch import Tensor

from foldstack.errors import FoldstackError

log = logging.getLogger(__name__)

LOG_INTERVAL_SECONDS = 15


class TrainingProgress:
    def __init__(self, step_count: int, device: torch.device, loss_scaling: bool) -> None:
        self.losses = torch.zeros(step_count, device=device)
        self._loss_scaling = loss_scaling
        self._start_time = self._last_log_time = time.monotonic()
        self._recorded_step_count = self._unlogged_step_count = self._token_count = 0

    def record_step(self, step: int, loss: Tensor, token_count: int) -> None:
        self.losses[step] = loss
        self._recorded_step_count += 1
        self._unlogged_step_count += 1
        self._token_count += token_count
        completed_count, step_count = step + 1, len(self.losses)
        if completed_count < step_count and time.monotonic() - self._last_log_time < LOG_INTERVAL_SECONDS:
            return
        self.check_finite()
        mean_loss = self.losses[completed_count - self._unlogged_step_count : completed_count].mean().item()
        self._last_log_time, self._unlogged_step_count = time.monotonic(), 0
        elapsed_seconds = self._last_log_time - self._start_time
        remaining_seconds = elapsed_seconds / self._recorded_step_count * (step_count - completed_count)
        log.info(
            "Step %d of %d: loss %.4f, %.0f tokens/s, %s left",
            completed_count,
            step_count,
            mean_loss,
            self._token_count / elapsed_seconds,
            timedelta(seconds=round(remaining_seconds)),
        )

    def check_finite(self, weights: Sequence[Tensor] = ()) -> None:
        """Raise `FoldstackError` if a recorded loss or one of `weights` is NaN or infinite."""
        failed_steps = np.flatnonzero(~self.losses.isfinite().cpu().numpy())
        if not len(failed_steps) and all(weight.isfinite().all() for weight in weights):
            return
        step_count = len(self.losses)
        step = failed_steps[0] if len(failed_steps) else step_count - 1
        if len(failed_steps) and step == 0:
            hint = "No weight had been updated, so check the labels, the backbone, and any custom loss or pooling."
        else:
            hint = "Training diverged: lower `learning_rate`, set `max_gradient_norm`, or raise `warmup`."
        if self._loss_scaling:
            hint += " fp16 may have overflowed: try `precision: fp32`."
        raise FoldstackError(f"The loss became NaN or infinite at step {step + 1} of {step_count}. {hint}")
