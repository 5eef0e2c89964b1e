"""Device-dependent choices: dtypes, host-to-device transfers and inference batch sizes."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from foldstack.errors import FoldstackError

CPU_BATCH_TOKENS, GPU_BATCH_TOKENS = 1024, 32768
"""The token count of an inference batch. On a CPU, a larger batch would not fit in the caches."""


def get_compute_dtype(device: torch.device, precision: str = "auto") -> torch.dtype:
    """Return bf16 only on hardware that supports it natively: emulated bf16 is slower than fp32."""
    if precision == "auto" and device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    if precision == "auto" and device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32


def has_flash_attention(device: torch.device, dtype: torch.dtype) -> bool:
    return device.type == "cuda" and dtype != torch.float32 and torch.cuda.get_device_capability(device) >= (8, 0)


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy `array` to `device` without synchronizing. Integers become int64."""
    tensor = torch.from_numpy(array if array.dtype.kind in "fb" else array.astype(np.int64))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def map_batches[T](
    compute: Callable[[np.ndarray], T], row_indices: np.ndarray, token_counts: np.ndarray, device: torch.device
) -> Iterator[tuple[np.ndarray, T]]:
    """Yield consecutive batches of `row_indices`, each with `compute(batch)`, evaluated without gradients.

    `token_counts[index]` is a row's length. A batch that runs out of memory is split in two.
    """
    budget = CPU_BATCH_TOKENS if device.type == "cpu" else GPU_BATCH_TOKENS
    pending = np.split(row_indices, np.flatnonzero(np.diff(np.cumsum(token_counts[row_indices]) // budget)) + 1)[::-1]
    while pending:
        batch = pending.pop()
        try:
            with torch.no_grad():
                result = compute(batch)
        except torch.OutOfMemoryError:
            midpoint = halve_batch_size(len(batch))
            pending += [batch[midpoint:], batch[:midpoint]]
        else:
            yield batch, result


def halve_batch_size(row_count: int) -> int:
    """Return the batch size to try after `row_count` rows ran out of memory."""
    if row_count == 1:
        raise FoldstackError(
            "A batch of 1 row exceeds the device's memory. Set `gradient_checkpointing: true`, lower `max_length`, "
            "raise `frozen_layers`, or run fewer jobs on each GPU."
        ) from None
    return (row_count + 1) // 2
