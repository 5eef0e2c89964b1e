"""A batch as one concatenated sequence of tokens, and the padded view of it that some kernels require."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from foldstack.nn.devices import to_device


def get_positions(lengths: np.ndarray) -> np.ndarray:
    """Return each item's position in its segment: [2, 3] -> [0, 1, 0, 1, 2]."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def get_segment_ids(lengths: np.ndarray) -> np.ndarray:
    """Return each item's segment: [2, 3] -> [0, 0, 1, 1, 1]."""
    return np.repeat(np.arange(len(lengths)), lengths)


@dataclass(frozen=True)
class SequenceLayout:
    """Locates sequences in a packed tensor. `lengths` stays on the host, so that no shape needs a device sync."""

    lengths: np.ndarray
    device: torch.device

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def max_length(self) -> int:
        return int(self.lengths.max())

    @cached_property
    def positions(self) -> Tensor:
        return to_device(get_positions(self.lengths), self.device)

    @cached_property
    def sequence_of_token(self) -> Tensor:
        return to_device(get_segment_ids(self.lengths), self.device)

    @cached_property
    def offsets(self) -> Tensor:
        """The start index of each sequence, then the token count."""
        return to_device(np.append(0, np.cumsum(self.lengths)), self.device).int()

    @cached_property
    def is_token(self) -> Tensor:
        """(sequences, max_length): False at padding."""
        return to_device(np.arange(self.max_length) < self.lengths[:, None], self.device)

    @cached_property
    def _padded_indices(self) -> Tensor:
        return self.sequence_of_token * self.max_length + self.positions

    def pad(self, packed: Tensor, value: int = 0) -> Tensor:
        """(tokens, ...) -> (sequences, max_length, ...)."""
        padded = packed.new_full((len(self) * self.max_length, *packed.shape[1:]), value)
        return padded.index_copy_(0, self._padded_indices, packed).unflatten(0, (len(self), self.max_length))

    def unpad(self, padded: Tensor) -> Tensor:
        """(sequences, max_length, ...) -> (tokens, ...)."""
        return padded.flatten(0, 1).index_select(0, self._padded_indices)


@dataclass(frozen=True)
class PackedTokens:
    """Concatenated token sequences."""

    ids: Tensor
    types: Tensor
    sequences: SequenceLayout

    @classmethod
    def from_arrays(
        cls, ids: np.ndarray, lengths: np.ndarray, device: torch.device, types: np.ndarray | None = None
    ) -> Self:
        types = np.zeros_like(ids) if types is None else types
        return cls(to_device(ids, device), to_device(types, device), SequenceLayout(lengths, device))


@dataclass(frozen=True)
class TokenSelection:
    """The ascending indices of a subset of a batch's tokens, and the row of each. Every row has at least one token."""

    indices: Tensor
    row_of_token: Tensor
    row_count: int

    @classmethod
    def from_mask(cls, mask: np.ndarray, row_lengths: np.ndarray, device: torch.device) -> Self:
        """`mask` has one element for each token of the batch."""
        indices, row_of_token = np.flatnonzero(mask), get_segment_ids(row_lengths)[mask]
        return cls(to_device(indices, device), to_device(row_of_token, device), len(row_lengths))
