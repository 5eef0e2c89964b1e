"""Layouts that give batches a few static shapes, by appending filler tokens that no real token attends to."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from foldstack.nn.attention import create_binned_attention, create_flash_attention
from foldstack.nn.layers import LayerFunction, LayerStack
from foldstack.nn.packing import get_positions, get_segment_ids


class StaticShape(ABC):
    """Everything about a batch that a graph fixes. The remainder is in `indices`, an integer array of static size."""

    @property
    @abstractmethod
    def capacity(self) -> int:
        """The number of tokens, including filler tokens."""

    @abstractmethod
    def run_stack(self, stack: LayerStack, states: Tensor, indices: Tensor, run_layer: LayerFunction | None) -> Tensor:
        """(capacity, width) -> (capacity, width), with the real tokens first."""


@dataclass(frozen=True)
class FlashShape(StaticShape):
    """For flash attention. `indices` holds each token's position, then the sequences' offsets."""

    token_count: int
    offset_count: int
    max_length: int

    @property
    def capacity(self) -> int:
        return self.token_count

    def run_stack(self, stack: LayerStack, states: Tensor, indices: Tensor, run_layer: LayerFunction | None) -> Tensor:
        positions, offsets = indices.split([self.token_count, self.offset_count])
        attend = create_flash_attention(offsets.int(), self.max_length)
        return stack(states, positions, self.max_length, lambda _: attend, run_layer=run_layer)


@dataclass(frozen=True)
class BinnedShape(StaticShape):
    """For masked attention. Sequences are packed into bins, which has far fewer masked pairs than padding each.

    `indices` is (4, capacity): each token's slot in the bins, then each slot's token, sequence and position.
    """

    bin_count: int
    bin_width: int

    @property
    def capacity(self) -> int:
        return self.bin_count * self.bin_width

    def run_stack(self, stack: LayerStack, states: Tensor, indices: Tensor, run_layer: LayerFunction | None) -> Tensor:
        slot_of_token, token_of_slot, sequence_ids, positions = indices
        attend = create_binned_attention(sequence_ids.view(self.bin_count, self.bin_width))
        states = states.index_select(0, token_of_slot)
        states = stack(states, positions, self.bin_width, lambda _: attend, run_layer=run_layer)
        return states.index_select(0, slot_of_token)


def round_up_size(size: int, min_step: int, steps_per_octave: int) -> int:
    """Round `size` up so that few distinct sizes occur, and the excess is a bounded fraction of `size`."""
    step = max(min_step, 2 ** (size.bit_length() - 1) // steps_per_octave)
    return -(-size // step) * step


def build_flash_layout(lengths: np.ndarray) -> tuple[FlashShape, np.ndarray]:
    """Return the shape and the indices for sequences of `lengths`. Filler tokens form additional sequences."""
    token_count, max_length = int(lengths.sum()), round_up_size(int(lengths.max()), 512, 1)
    capacity = round_up_size(token_count, 128, 4)
    # A token outside every sequence would get uninitialized attention output, and so NaN gradients.
    starts = np.append(np.cumsum(lengths) - lengths, np.arange(token_count, capacity, max_length))
    offset_count = round_up_size(len(starts) + 1, 24, 1)
    offsets = np.append(starts, np.full(offset_count - len(starts), capacity))  # The excess sequences are empty.
    return FlashShape(capacity, offset_count, max_length), np.append(get_positions(np.diff(offsets)), offsets)


def build_binned_layout(lengths: np.ndarray) -> tuple[BinnedShape, np.ndarray]:
    """Return the shape and the indices for sequences of `lengths`, packed by first-fit decreasing."""
    bin_width = round_up_size(int(lengths.max()), 64, 2)
    starts, bin_sizes = np.empty_like(lengths), np.zeros_like(lengths)
    for sequence in np.argsort(-lengths, kind="stable"):
        bin_index = np.argmax(bin_sizes <= bin_width - lengths[sequence])
        starts[sequence] = bin_index * bin_width + bin_sizes[bin_index]
        bin_sizes[bin_index] += lengths[sequence]
    shape = BinnedShape(round_up_size(int(np.count_nonzero(bin_sizes)), 1, 4), bin_width)
    positions = get_positions(lengths)
    slots = np.repeat(starts, lengths) + positions
    sequence_ids, slot_positions = np.full(shape.capacity, -1), np.zeros(shape.capacity, int)  # -1 is filler.
    sequence_ids[slots], slot_positions[slots] = get_segment_ids(lengths), positions
    slot_of_token = np.append(slots, np.flatnonzero(sequence_ids < 0))
    token_of_slot = np.empty_like(slot_of_token)
    token_of_slot[slot_of_token] = np.arange(shape.capacity)
    return shape, np.stack([slot_of_token, token_of_slot, sequence_ids, slot_positions])
