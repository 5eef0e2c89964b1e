"""An encoder with a head, and with embeddings of categorical token features."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from foldstack.nn.encoder import PackedEncoder, PaddedEncoder
from foldstack.nn.heads import RowHead, WordHead
from foldstack.nn.packing import PackedTokens, TokenSelection
from foldstack.nn.passages import PassageKVCache, TokenizedPassage

FEATURE_EMBEDDING_GAIN = 20.0
"""Adam moves a weight by about the learning rate per step, which without a gain is too little for one short epoch."""


@dataclass(frozen=True)
class TransformerBatch:
    packed: PackedTokens
    text_tokens: TokenSelection
    """The tokens of the texts, without special, context and passage tokens."""
    first_tokens: TokenSelection
    """The first token of each window."""
    frozen_states: Tensor | None = None
    """The frozen layers' output, if it was precomputed."""
    token_features: Tensor | None = None
    """(tokens, features): category indices, where 0 has a zero embedding."""
    head_features: Tensor | None = None
    """Additional inputs of the head."""
    passages: Sequence[TokenizedPassage] = ()
    """Each sequence's shared passage."""


class TokenFeatureEmbeddings(nn.Module):
    """The sum of one learned embedding for each categorical token feature.

    `tables` is a stored key: see `foldstack.nn`.
    """

    def __init__(self, cardinalities: Sequence[int], width: int) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(count, width, padding_idx=0) for count in cardinalities)
        for weight in self.parameters():
            weight.detach().mul_(0.01)

    def forward(self, token_features: Tensor) -> Tensor:
        embeddings = [table(token_features[:, column]) for column, table in enumerate(self.tables)]
        return FEATURE_EMBEDDING_GAIN * torch.stack(embeddings).sum(0)


class TransformerNetwork(nn.Module):
    """`encoder`, `head` and `hints` (the token feature embeddings) are stored keys: see `foldstack.nn`."""

    def __init__(
        self,
        encoder: PaddedEncoder,
        head: RowHead | WordHead,
        token_feature_cardinalities: Sequence[int] = (),
        passage_cache: PassageKVCache | None = None,
    ) -> None:
        super().__init__()
        self.encoder, self.head, self.passage_cache = encoder, head, passage_cache
        self.hints = TokenFeatureEmbeddings(token_feature_cardinalities, encoder.width)

    def forward(self, batch: TransformerBatch, step: int = 0) -> Tensor:
        embeddings = None if batch.token_features is None else self.hints(batch.token_features)
        if isinstance(self.encoder, PackedEncoder):
            sequences, cache = batch.packed.sequences, self.passage_cache
            states = batch.frozen_states
            if states is None:
                states = self.encoder.run_frozen_layers(batch.packed)
            get_attention = cache.prepare_attention(sequences, batch.passages, step) if cache else None
            output_indices = self.head.get_input_indices(batch.text_tokens, batch.first_tokens)
            states = self.encoder.run_trained_layers(states, sequences, embeddings, output_indices, get_attention)
        else:
            states = self.encoder(batch.packed, embeddings)
        return self.head(states, batch.text_tokens, batch.first_tokens, batch.head_features)
