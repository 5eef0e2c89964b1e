"""Poolings, which reduce each row's token states to one vector.

A pooling is an `nn.Module` constructed with the width. Its `forward(states, row_of_token, rows)` takes (tokens, width)
states sorted by row and the row count, and returns (rows, any width). Plugins use this interface and `segment_mean`.
`power` and `score` are stored keys: see `foldstack.nn`.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn


def segment_sum(values: Tensor, segment: Tensor, count: int) -> Tensor:
    """(items, ...) -> (count, ...)."""
    return values.new_zeros(count, *values.shape[1:]).index_add(0, segment, values)


def segment_mean(values: Tensor, segment: Tensor, count: int) -> Tensor:
    """(items, width) -> (count, width)."""
    return segment_sum(values, segment, count) / segment_sum(values.new_ones(len(values), 1), segment, count)


def segment_max(values: Tensor, segment: Tensor, count: int) -> Tensor:
    """(items, width) -> (count, width)."""
    initial = values.new_full((count, values.shape[1]), -torch.inf)
    return initial.scatter_reduce(0, segment[:, None].expand_as(values), values, "amax")


class MeanPooling(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()

    def forward(self, states: Tensor, row_of_token: Tensor, rows: int) -> Tensor:
        return segment_mean(states, row_of_token, rows)


class ClsPooling(MeanPooling):
    """The head passes it the first token of each window instead of the text's tokens."""


class MaxPooling(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()

    def forward(self, states: Tensor, row_of_token: Tensor, rows: int) -> Tensor:
        return segment_max(states, row_of_token, rows)


class GeMPooling(nn.Module):
    """The generalized mean of the states, clamped to be positive, with a learned exponent."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.power = nn.Parameter(torch.tensor(3.0))

    def forward(self, states: Tensor, row_of_token: Tensor, rows: int) -> Tensor:
        power = self.power.clamp(1, 6)  # Above 6, powers of 1e-6 underflow.
        return segment_mean(states.clamp(min=1e-6).pow(power), row_of_token, rows).pow(1 / power)


class AttentionPooling(nn.Module):
    """A mean weighted by the softmax of a learned score."""

    def __init__(self, width: int) -> None:
        super().__init__()
        hidden_size = max(1, width // 4)
        self.score = nn.Sequential(nn.Linear(width, hidden_size), nn.Tanh(), nn.Linear(hidden_size, 1, bias=False))

    def forward(self, states: Tensor, row_of_token: Tensor, rows: int) -> Tensor:
        scores = self.score(states)
        weights = (scores - segment_max(scores.detach(), row_of_token, rows)[row_of_token]).exp()
        return segment_sum(weights * states, row_of_token, rows) / segment_sum(weights, row_of_token, rows)


type Pooling = Callable[[int], nn.Module]

POOLINGS: dict[str, Pooling] = {
    "cls": ClsPooling,
    "mean": MeanPooling,
    "max": MaxPooling,
    "gem": GeMPooling,
    "attention": AttentionPooling,
}
