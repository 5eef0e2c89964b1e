"""Heads, which map token states to raw outputs for each row or for each subword."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from foldstack.errors import FoldstackError
from foldstack.nn.packing import TokenSelection
from foldstack.nn.pooling import ClsPooling, Pooling


class RowHead(nn.Module):
    """A linear layer on the concatenation of `extra_width` row features and the poolings' outputs.

    `poolings` and `output` are stored keys: see `foldstack.nn`.
    """

    def __init__(
        self, width: int, poolings: Sequence[Pooling], prior: Tensor, extra_width: int = 0, dropout: float = 0
    ) -> None:
        super().__init__()
        self.poolings = nn.ModuleList(pooling(width) for pooling in poolings)
        self.dropout = nn.Dropout(dropout)
        pooled_width = sum(_measure_pooled_width(pooling, width) for pooling in self.poolings)
        self.output = _create_output_layer(pooled_width + extra_width, prior)

    def get_input_indices(self, text_tokens: TokenSelection, first_tokens: TokenSelection) -> Tensor | None:
        """Return the indices of the tokens whose states the head reads, or None for all tokens."""
        is_cls = [isinstance(pooling, ClsPooling) for pooling in self.poolings]
        return first_tokens.indices if all(is_cls) else None if any(is_cls) else text_tokens.indices

    def forward(
        self, states: Tensor, text_tokens: TokenSelection, first_tokens: TokenSelection, features: Tensor | None = None
    ) -> Tensor:
        vectors = [] if features is None else [features]
        for pooling in self.poolings:
            tokens = first_tokens if isinstance(pooling, ClsPooling) else text_tokens
            vectors.append(pooling(states.index_select(0, tokens.indices), tokens.row_of_token, tokens.row_count))
        return self.output(self.dropout(torch.cat(vectors, dim=1)))


class WordHead(nn.Module):
    """Two dense layers on each subword's state and its `extra_width` features.

    `layers` is a stored key: see `foldstack.nn`.
    """

    def __init__(self, width: int, prior: Tensor, extra_width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(width + extra_width, width // 2), nn.GELU(), _create_output_layer(width // 2, prior)
        )

    def get_input_indices(self, text_tokens: TokenSelection, first_tokens: TokenSelection) -> Tensor:
        return text_tokens.indices

    def forward(
        self, states: Tensor, text_tokens: TokenSelection, first_tokens: TokenSelection, features: Tensor
    ) -> Tensor:
        return self.layers(torch.cat([states.index_select(0, text_tokens.indices), features], dim=1))


def _create_output_layer(width: int, prior: Tensor) -> nn.Linear:
    """Return a layer whose initial output is approximately `prior`."""
    layer = nn.Linear(width, len(prior))
    nn.init.normal_(layer.weight, std=0.2 * width**-0.5)
    layer.bias.detach().copy_(prior)
    return layer


@torch.no_grad()
def _measure_pooled_width(pooling: nn.Module, width: int) -> int:
    pooled = pooling.eval()(torch.ones(3, width), torch.tensor([0, 0, 1]), 2)
    if not isinstance(pooled, Tensor) or pooled.ndim != 2 or len(pooled) != 2:
        raise FoldstackError(
            f"The pooling {type(pooling).__name__} returned {getattr(pooled, 'shape', type(pooled).__name__)} for 2 "
            "rows. Its forward(states, row_of_token, rows) must return one vector for each row."
        )
    return pooled.shape[1]
