"""Attention within each sequence of a packed batch, registered as an attention implementation of transformers."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.varlen import varlen_attn
from transformers import AttentionInterface

from foldstack.nn.packing import SequenceLayout

IMPLEMENTATION_NAME = "foldstack_packed"
MAX_STORED_SCORES = 2**21
"""Up to this many attention scores, a CPU is faster storing them for the backward pass than recomputing them."""


@dataclass  # Not frozen: torch 2.11 cannot compile calls of a frozen dataclass.
class AttentionKernel:
    """One layer's attention, on (sequences, length, heads, head size) tensors."""

    scale: float
    dropout: float
    window: int | None
    """In a sliding-window layer, a query attends to the keys at a distance less than this."""

    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, passage: Tensor | None = None
    ) -> Tensor:
        """`passage`, (2, length, heads, head size), holds additional keys and values that every query attends to."""
        if self.window is not None and query.shape[1] > self.window:
            position = torch.arange(query.shape[1], device=query.device)
            distance = (position[:, None] - position).abs()
            # Padding attends to itself, because some kernels return NaN for a fully masked query.
            mask = distance < self.window if mask is None else (distance < self.window) & mask | (distance == 0)
        score_count = query.shape[:3].numel() * (key.shape[1] + (0 if passage is None else passage.shape[1]))
        stores_scores = query.is_cpu and query.requires_grad and score_count <= MAX_STORED_SCORES
        attend = self._attend_unfused if stores_scores else self._attend_fused
        if (bias := self.compute_bias(query, key)) is not None:
            mask = bias if mask is None else bias.where(mask, -torch.inf)
        query, key, value = (tensor.transpose(1, 2) for tensor in (query, key, value))
        passage = None if passage is None else passage.transpose(1, 2).unsqueeze(1).to(key.dtype)
        return attend(query, key, value, mask, passage).transpose(1, 2)

    def compute_bias(self, query: Tensor, key: Tensor) -> Tensor | None:
        """Return a term to add to the scaled scores, broadcastable to (sequences, heads, length, length)."""
        return None

    def _attend_fused(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, passage: Tensor | None
    ) -> Tensor:
        if passage is not None:
            key, value = torch.cat([key, passage[0]], dim=2), torch.cat([value, passage[1]], dim=2)
            mask = None if mask is None else functional.pad(mask, (0, passage.shape[3]), value=True)
        return functional.scaled_dot_product_attention(query, key, value, mask, self.dropout, scale=self.scale)

    def _attend_unfused(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, passage: Tensor | None
    ) -> Tensor:
        """Unlike the fused kernel, this computes no gradient for `passage`."""
        query = query * self.scale
        scores = query @ key.mT
        if mask is not None:
            scores = scores + mask if mask.is_floating_point() else scores.where(mask, -torch.inf)
        if passage is None:
            return functional.dropout(scores.softmax(-1), self.dropout) @ value
        weights = functional.dropout(torch.cat([scores, query @ passage[0].mT], dim=-1).softmax(-1), self.dropout)
        text_weights, passage_weights = weights.split([key.shape[2], passage.shape[3]], dim=-1)
        return text_weights @ value + passage_weights @ passage[1]


type AttentionFunction = Callable[[Tensor, Tensor, Tensor, AttentionKernel], Tensor]
"""Maps queries, keys and values to outputs, all (tokens, heads, head size)."""


def create_attention(sequences: SequenceLayout) -> AttentionFunction:
    """Choose by device: a CPU's cost is per padded token, and a GPU's is per kernel launch."""
    is_cpu = sequences.device.type == "cpu"
    return create_unpadded_attention(sequences) if is_cpu else create_padded_attention(sequences)


def create_unpadded_attention(sequences: SequenceLayout) -> AttentionFunction:
    """Call the kernel once for each group of consecutive sequences of equal length."""
    shapes = [(len(list(group)), length) for length, group in groupby(sequences.lengths.tolist())]
    sizes = [count * length for count, length in shapes]

    def attend(query: Tensor, key: Tensor, value: Tensor, kernel: AttentionKernel) -> Tensor:
        # The backward pass of `split` is one concatenation. That of each slice would allocate the full tensor.
        groups = zip(shapes, query.split(sizes), key.split(sizes), value.split(sizes), strict=True)
        return torch.cat(
            [kernel(*(tensor.unflatten(0, shape) for tensor in tensors)).flatten(0, 1) for shape, *tensors in groups]
        )

    return attend


def create_padded_attention(sequences: SequenceLayout) -> AttentionFunction:
    """Call the kernel once, with a padding mask."""

    def attend(query: Tensor, key: Tensor, value: Tensor, kernel: AttentionKernel) -> Tensor:
        mask = sequences.is_token[:, None, None]
        return sequences.unpad(kernel(sequences.pad(query), sequences.pad(key), sequences.pad(value), mask))

    return attend


def create_flash_attention(offsets: Tensor, max_length: int) -> AttentionFunction:
    """Call flash attention once, without padding. It requires a GPU and half precision, and has no dropout or bias.

    `offsets` holds the start index of each sequence, then the token count, as int32.
    """

    def attend(query: Tensor, key: Tensor, value: Tensor, kernel: AttentionKernel) -> Tensor:
        radius = -1 if kernel.window is None else kernel.window - 1
        query, key = query.to(value.dtype), key.to(value.dtype)  # Rotary embeddings can leave them in fp32.
        sizes = offsets, offsets, max_length, max_length
        return cast(Tensor, varlen_attn(query, key, value, *sizes, scale=kernel.scale, window_size=(radius, radius)))

    return attend


def create_binned_attention(sequence_ids: Tensor) -> AttentionFunction:
    """Call the kernel once, on bins that each hold several sequences. `sequence_ids` is (bins, bin width)."""
    mask = (sequence_ids[:, :, None] == sequence_ids[:, None])[:, None]

    def attend(query: Tensor, key: Tensor, value: Tensor, kernel: AttentionKernel) -> Tensor:
        query, key, value = (tensor.unflatten(0, (mask.shape[0], mask.shape[2])) for tensor in (query, key, value))
        return kernel(query, key, value, mask).flatten(0, 1)

    return attend


def disable_cudnn_attention() -> Any:
    """Return a context manager or decorator. cuDNN plans a kernel for each new shape, and most batches have one."""
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])


def run_attention(
    attend: AttentionFunction, query: Tensor, key: Tensor, value: Tensor, kernel: AttentionKernel, is_training: bool
) -> Tensor:
    """(tokens, heads, head size) -> (1, tokens, heads, head size)."""
    if query.is_cpu and is_training:  # The CPU kernel's backward pass is far slower in bf16.
        with torch.autocast("cpu", enabled=False):
            return attend(query.float(), key.float(), value.float(), kernel).unsqueeze(0)
    return attend(query, key, value, kernel).unsqueeze(0)


def _run_packed_attention(
    module: nn.Module,
    query: Tensor,  # (1, heads, tokens, head size), as are `key` and `value`
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    attend: AttentionFunction,
    scaling: float,
    dropout: float = 0.0,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    query, key, value = (tensor.squeeze(0).transpose(0, 1) for tensor in (query, key, value))
    kernel = AttentionKernel(scaling, dropout, sliding_window)
    return run_attention(attend, query, key, value, kernel, module.training), None


AttentionInterface.register(IMPLEMENTATION_NAME, _run_packed_attention)
