"""Runs consecutive layers of a Hugging Face encoder on packed tokens. Each architecture has a `LayerStack` class."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from foldstack.nn.attention import (
    IMPLEMENTATION_NAME,
    AttentionFunction,
    AttentionKernel,
    create_attention,
    create_flash_attention,
    disable_cudnn_attention,
    run_attention,
)
from foldstack.nn.devices import has_flash_attention
from foldstack.nn.packing import SequenceLayout
from foldstack.nn.relative_attention import DisentangledKernel, DistanceBiasKernel, get_table_distances

type LayerFunction = Callable[[Any, Tensor, AttentionFunction, Any, Tensor | None], Tensor]
"""Maps a layer, its (1, tokens, width) input, its attention, its position encoding and output indices to its output."""


class LayerStack(nn.Module):
    """Layers of BERT's family. Its submodules belong to `model`: registering a stack would duplicate stored keys."""

    has_attention_bias = False

    def __init__(self, model: Any, layers: Sequence[nn.Module], dtype: torch.dtype) -> None:
        super().__init__()
        self.layers, self.dtype = nn.ModuleList(layers), dtype
        self.uses_checkpointing = False
        self._head_size: int = model.config.hidden_size // model.config.num_attention_heads
        self._dropouts = [module for module in self.modules() if isinstance(module, nn.Dropout) and module.p > 0]
        if not self.has_attention_bias:
            model.config._attn_implementation = IMPLEMENTATION_NAME

    @property
    def has_active_dropout(self) -> bool:
        return any(dropout.training for dropout in self._dropouts)

    def can_use_flash_attention(self, device: torch.device) -> bool:
        has_supported_scores = not (self.has_attention_bias or self.has_active_dropout)
        has_supported_heads = self._head_size % 8 == 0 and self._head_size <= 128
        return has_supported_scores and has_supported_heads and has_flash_attention(device, self.dtype)

    def run_eagerly(
        self,
        states: Tensor,
        sequences: SequenceLayout,
        output_indices: Tensor | None = None,
        get_attention: Callable[[int], AttentionFunction] | None = None,
    ) -> Tensor:
        """Run the layers on exactly the tokens of `sequences`. `get_attention(i)` overrides layer i's attention."""
        if self.can_use_flash_attention(sequences.device):
            attend = create_flash_attention(sequences.offsets, sequences.max_length)
        else:
            attend = create_attention(sequences)
        get_attention = get_attention or (lambda _: attend)
        return self(states, sequences.positions, sequences.max_length, get_attention, output_indices)

    def forward(
        self,
        states: Tensor,
        positions: Tensor,
        max_length: int,
        get_attention: Callable[[int], AttentionFunction],
        output_indices: Tensor | None = None,
        run_layer: LayerFunction | None = None,
    ) -> Tensor:
        """(tokens, width) -> (tokens, width) in fp32.

        `max_length` bounds the length of an attention kernel's input. If `output_indices` selects some tokens, the
        states of the remaining tokens may be zeros. `run_layer` is a compiled replacement for `self.run_layer`.
        """
        # A view as the first layer's input would be compiled separately from the inputs of later layers.
        states = states.unsqueeze(0).clone() if run_layer else states.unsqueeze(0)
        run_layer = run_layer or self.run_layer
        with (
            disable_cudnn_attention(),
            torch.autocast(states.device.type, self.dtype, enabled=self.dtype != torch.float32),
        ):
            encodings = self.encode_positions(states, positions, max_length)
            for index, (layer, encoding) in enumerate(zip(self.layers, encodings, strict=True)):
                layer_indices = output_indices if index == len(self.layers) - 1 else None
                arguments = layer, states, get_attention(index), encoding, layer_indices
                if self.uses_checkpointing:
                    states = checkpoint(disable_cudnn_attention()(run_layer), *arguments, use_reentrant=False)
                else:
                    states = run_layer(*arguments)
            return self.normalize_output(states).squeeze(0).float()

    def encode_positions(self, states: Tensor, positions: Tensor, max_length: int) -> list[Any]:
        """Return each layer's position encoding."""
        return [None] * len(self.layers)

    def normalize_output(self, states: Tensor) -> Tensor:
        return states

    @staticmethod
    def run_layer(
        layer: Any, states: Tensor, attend: AttentionFunction, encoding: Any, output_indices: Tensor | None
    ) -> Tensor:
        if output_indices is None or not hasattr(layer, "feed_forward_chunk"):
            return layer(states, None, attend=attend)
        context = layer.attention.self(states, None, attend=attend)[0]
        return _finish_layer(layer, layer.attention.output, context, states, output_indices)


class ModernBertStack(LayerStack):
    def __init__(self, model: Any, layers: Sequence[nn.Module], dtype: torch.dtype) -> None:
        super().__init__(model, layers, dtype)
        self.rotary_embedding = model.rotary_emb
        self.final_norm = model.final_norm if model.layers[-1] in layers else nn.Identity()

    def encode_positions(self, states: Tensor, positions: Tensor, max_length: int) -> list[Any]:
        kinds = [layer.attention_type for layer in self.layers]
        rotations = {kind: self.rotary_embedding(states, positions.unsqueeze(0), kind) for kind in dict.fromkeys(kinds)}
        return [rotations[kind] for kind in kinds]

    def normalize_output(self, states: Tensor) -> Tensor:
        return self.final_norm(states)

    @staticmethod
    def run_layer(
        layer: Any, states: Tensor, attend: AttentionFunction, encoding: Any, output_indices: Tensor | None
    ) -> Tensor:
        return layer(states, None, attend=attend, position_embeddings=encoding)


class DebertaStack(LayerStack):
    has_attention_bias = True

    def __init__(self, model: Any, layers: Sequence[nn.Module], dtype: torch.dtype) -> None:
        super().__init__(model, layers, dtype)
        self.position_embeddings = model.encoder.rel_embeddings
        self.position_norm = getattr(model.encoder, "LayerNorm", nn.Identity())
        self._bucket_count, self._max_distance = model.encoder.position_buckets, model.encoder.max_relative_positions

    def encode_positions(self, states: Tensor, positions: Tensor, max_length: int) -> list[Any]:
        """Return (2, 2 * max_length, width): the inputs of the position keys and of the position queries."""
        buckets = _get_deberta_buckets(self._bucket_count, self._max_distance, states.device)
        distances = get_table_distances(max_length, states.device).clamp(-self._max_distance, self._max_distance)
        indices = buckets[self._max_distance + torch.cat([-distances, distances])]
        embeddings = self.position_norm(self.position_embeddings.weight).index_select(0, indices)
        return [embeddings.unflatten(0, (2, -1))] * len(self.layers)

    @staticmethod
    def run_layer(
        layer: Any, states: Tensor, attend: AttentionFunction, encoding: Any, output_indices: Tensor | None
    ) -> Tensor:
        attention = layer.attention.self
        head_shape = attention.num_attention_heads, attention.attention_head_size
        scale = (3 * attention.attention_head_size) ** -0.5
        key_inputs, query_inputs = attention.pos_dropout(encoding)
        position_keys = (attention.key_proj(key_inputs) * scale).unflatten(1, head_shape)
        position_queries = (attention.query_proj(query_inputs) * scale).unflatten(1, head_shape)
        kernel = DisentangledKernel(scale, _get_dropout_rate(attention.dropout), None, position_keys, position_queries)
        projections = attention.query_proj, attention.key_proj, attention.value_proj
        context = _project_and_attend(attention, projections, states, attend, kernel)
        return _finish_layer(layer, layer.attention.output, context, states, output_indices)


class MPNetStack(LayerStack):
    has_attention_bias = True

    def __init__(self, model: Any, layers: Sequence[nn.Module], dtype: torch.dtype) -> None:
        super().__init__(model, layers, dtype)
        self.bucket_biases = model.encoder.relative_attention_bias
        self._get_buckets = model.encoder.relative_position_bucket

    def encode_positions(self, states: Tensor, positions: Tensor, max_length: int) -> list[Any]:
        buckets = self._get_buckets(get_table_distances(max_length, states.device))
        return [self.bucket_biases.weight.index_select(0, buckets)] * len(self.layers)

    @staticmethod
    def run_layer(
        layer: Any, states: Tensor, attend: AttentionFunction, encoding: Any, output_indices: Tensor | None
    ) -> Tensor:
        attention = layer.attention.attn
        scale = attention.attention_head_size**-0.5
        kernel = DistanceBiasKernel(scale, _get_dropout_rate(attention.dropout), None, encoding)
        context = _project_and_attend(attention, (attention.q, attention.k, attention.v), states, attend, kernel)

        def add_residual(context: Tensor, states: Tensor) -> Tensor:
            return layer.attention.LayerNorm(layer.attention.dropout(attention.o(context)) + states)

        return _finish_layer(layer, add_residual, context, states, output_indices)


def create_layer_stack(model: Any, layers: Sequence[nn.Module], dtype: torch.dtype) -> LayerStack:
    stack_classes = {"deberta-v2": DebertaStack, "modernbert": ModernBertStack, "mpnet": MPNetStack}
    return stack_classes.get(model.config.model_type, LayerStack)(model, layers, dtype)


def _get_dropout_rate(dropout: nn.Dropout) -> float:
    return dropout.p if dropout.training else 0.0


def _project_and_attend(
    attention: Any, projections: Sequence[nn.Module], states: Tensor, attend: AttentionFunction, kernel: AttentionKernel
) -> Tensor:
    """(1, tokens, width) -> (1, tokens, heads * head size)."""
    head_shape = attention.num_attention_heads, attention.attention_head_size
    query, key, value = (projection(states).squeeze(0).unflatten(1, head_shape) for projection in projections)
    return run_attention(attend, query, key, value, kernel, attention.training).flatten(2)


def _finish_layer(
    layer: Any,
    add_residual: Callable[[Tensor, Tensor], Tensor],
    context: Tensor,
    states: Tensor,
    output_indices: Tensor | None,
) -> Tensor:
    """Run what follows attention, for `output_indices` only. It is three quarters of a layer's work, and per token."""
    if output_indices is None:
        attended = add_residual(context, states)
        return layer.output(layer.intermediate(attended), attended)
    context, residual = context.index_select(1, output_indices), states.index_select(1, output_indices)
    output = _finish_layer(layer, add_residual, context, residual, None)
    return torch.zeros_like(states).index_copy_(1, output_indices, output.to(states.dtype))


@cache
def _get_deberta_buckets(bucket_count: int, max_distance: int, device: torch.device) -> Tensor:
    """Return the embedding index of each distance in [-max_distance, max_distance], beyond which it is constant."""
    from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position  # Slow to import.

    buckets = make_log_bucket_position(torch.arange(-max_distance, max_distance + 1), bucket_count, max_distance)
    return (buckets.long() + bucket_count).clamp(0, 2 * bucket_count - 1).to(device)
