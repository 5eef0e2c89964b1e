"""The attention kernels of DeBERTa-v3 and MPNet, whose scores depend on the distance between a query and a key.

Each reads a distance table with `2 * max_length` entries, in which entry `max_length - 1` is for distance 0. Only
distances matter, so a sequence can start at any index of a kernel's input.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from foldstack.nn.attention import AttentionKernel


def get_table_distances(max_length: int, device: torch.device) -> Tensor:
    """Return the distance of each table entry. The last entry is unused: it keeps matrix sizes even."""
    return torch.arange(1 - max_length, max_length + 1, device=device)


def _crop_table(table: Tensor, length: int) -> Tensor:
    """(2 * max_length, ...) -> (2 * length, ...)."""
    return table.narrow(0, len(table) // 2 - length, 2 * length)


def _skew_scores(scores: Tensor) -> Tensor:
    """(..., length, 2 * length) -> (..., length, length), where element [i, j] is row i's entry for distance j - i.

    This is a view, so unlike `gather` its backward pass requires no atomic additions.
    """
    length = scores.shape[-2]
    shifted = scores.flatten(-2).narrow(-1, length - 1, length * (2 * length - 1))
    return shifted.unflatten(-1, (length, 2 * length - 1)).narrow(-1, 0, length)


@dataclass
class DisentangledKernel(AttentionKernel):
    """DeBERTa: adds content-to-position and position-to-content scores."""

    position_keys: Tensor
    """(2 * max_length, heads, head size), scaled, by key index minus query index."""
    position_queries: Tensor
    """(2 * max_length, heads, head size), scaled, by query index minus key index."""

    def compute_bias(self, query: Tensor, key: Tensor) -> Tensor:
        content_to_position = self._score_positions(query, self.position_keys)
        position_to_content = self._score_positions(key, self.position_queries).mT
        return (content_to_position + position_to_content).transpose(0, 1)

    @staticmethod
    def _score_positions(content: Tensor, table: Tensor) -> Tensor:
        """(sequences, length, heads, head size) -> (heads, sequences, length, length)."""
        sequence_count, length = content.shape[:2]
        positions = _crop_table(table, length).to(content.dtype)
        scores = content.flatten(0, 1).transpose(0, 1) @ positions.permute(1, 2, 0)
        return _skew_scores(scores.unflatten(1, (sequence_count, length)))


@dataclass
class DistanceBiasKernel(AttentionKernel):
    """MPNet: adds a learned scalar for each head and distance."""

    biases: Tensor
    """(2 * max_length, heads), by key index minus query index."""

    def compute_bias(self, query: Tensor, key: Tensor) -> Tensor:
        length = query.shape[1]
        biases = _crop_table(self.biases, length).to(query.dtype)
        return _skew_scores(biases.T[None, :, None].expand(-1, -1, length, -1)).contiguous()
