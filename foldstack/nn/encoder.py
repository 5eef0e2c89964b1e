"""A Hugging Face encoder as a function from packed tokens to their hidden states, (tokens, width)."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from foldstack.nn import architectures
from foldstack.nn.adversarial import PerturbationPoint
from foldstack.nn.attention import AttentionFunction, disable_cudnn_attention
from foldstack.nn.graphs import GraphOptions, GraphRunner
from foldstack.nn.layers import create_layer_stack
from foldstack.nn.packing import PackedTokens, SequenceLayout


class PaddedEncoder(nn.Module):
    """Supports any architecture, by padding each batch to its maximum sequence length.

    `model` is a stored key: see `foldstack.nn`.
    """

    def __init__(self, model: Any, frozen_layer_count: int = 0, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.model, self.frozen_layer_count, self.dtype = model, frozen_layer_count, dtype
        self.width: int = model.config.hidden_size
        self.perturbation_point = PerturbationPoint()
        stacks = [module for module in model.modules() if isinstance(module, nn.ModuleList)]
        self.layers = list(next((stack for stack in stacks if len(stack) == model.config.num_hidden_layers), stacks[0]))
        self._has_token_types = getattr(model.config, "type_vocab_size", 0) > 1
        model.requires_grad_(not frozen_layer_count)
        model.get_input_embeddings().requires_grad_(False)
        for module in self._get_trained_modules():
            module.requires_grad_(True)

    def _get_trained_modules(self) -> list[nn.Module]:
        """Return the trained layers from the bottom up, then the final norm if there is one."""
        final_modules = [self.model.final_norm] if hasattr(self.model, "final_norm") else []
        return [*self.layers[self.frozen_layer_count :], *final_modules]

    def train(self, mode: bool = True) -> Self:
        super().train(mode and not self.frozen_layer_count)
        self.training = mode
        for module in self._get_trained_modules():
            module.train(mode)
        return self

    def checkpoint_layers(self) -> None:
        """Recompute each trained layer in the backward pass instead of storing its activations."""
        for layer in self.layers[self.frozen_layer_count :]:
            layer.forward = partial(checkpoint, disable_cudnn_attention()(layer.forward), use_reentrant=False)

    def get_learning_rates(self, top_learning_rate: float, decay: float) -> dict[Tensor, float]:
        """Return each parameter's learning rate, which is multiplied by `decay` for each layer below the top one.

        Parameters outside the layers, such as embeddings, count as one layer below the bottom layer.
        """
        layer_count = len(self.layers)
        learning_rates: dict[Tensor, float] = dict.fromkeys(self.parameters(), top_learning_rate * decay**layer_count)
        for layer_number, module in enumerate(self._get_trained_modules(), self.frozen_layer_count + 1):
            learning_rate = top_learning_rate * decay ** max(0, layer_count - layer_number)
            learning_rates |= dict.fromkeys(module.parameters(), learning_rate)
        return learning_rates

    def enable_autocast(self, device: torch.device) -> torch.autocast:
        return torch.autocast(device.type, self.dtype, enabled=self.dtype != torch.float32)

    def forward(
        self, packed: PackedTokens, feature_embeddings: Tensor | None = None, output_indices: Tensor | None = None
    ) -> Tensor:
        """`feature_embeddings`, (tokens, width), are added to the first trained layer's input.

        If `output_indices` selects some tokens, the states of the remaining tokens may be zeros.
        """
        sequences = packed.sequences

        def replace_input(_: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
            hook.remove()  # ALBERT calls its single layer repeatedly.
            states = self._prepare_trained_input(sequences.unpad(arguments[0]), sequences, feature_embeddings)
            return sequences.pad(states), *arguments[1:]

        inputs = {
            "input_ids": sequences.pad(packed.ids, self.model.config.pad_token_id or 0),
            "attention_mask": sequences.is_token.long(),
        }
        if self._has_token_types:
            inputs["token_type_ids"] = sequences.pad(packed.types)
        with (
            self.layers[self.frozen_layer_count].register_forward_pre_hook(replace_input) as hook,
            disable_cudnn_attention(),
            self.enable_autocast(sequences.device),
        ):
            return sequences.unpad(self.model(**inputs).last_hidden_state).float()

    def _prepare_trained_input(
        self, states: Tensor, sequences: SequenceLayout, feature_embeddings: Tensor | None
    ) -> Tensor:
        states = states.float()
        if feature_embeddings is not None:
            # Scaled by each token's standard deviation, which varies a hundredfold between encoders and layers.
            states = states + feature_embeddings * states.detach().std(dim=1, keepdim=True)
        return self.perturbation_point(states, sequences)


class PackedEncoder(PaddedEncoder):
    """Runs the model's layers on packed tokens. The frozen and the trained layers can be run separately."""

    def __init__(self, model: Any, frozen_layer_count: int = 0, dtype: torch.dtype = torch.float32) -> None:
        super().__init__(model, frozen_layer_count, dtype)
        self._position_offset = architectures.get_position_offset(model.config.to_dict())
        layer_groups = {"frozen": self.layers[:frozen_layer_count], "trained": self.layers[frozen_layer_count:]}
        # A plain dict, so that the stacks add no keys to `state_dict`.
        self._stacks = {name: create_layer_stack(model, layers, dtype) for name, layers in layer_groups.items()}
        self.graph_runners: dict[str, GraphRunner] = {}

    def checkpoint_layers(self) -> None:
        self._stacks["trained"].uses_checkpointing = True

    def enable_graphs(self, options: GraphOptions) -> None:
        """Replay the layers from graphs during training. Graphs that were captured with equal `options` are kept.

        Graphs store the parameters' addresses: after this call, do not move the encoder, and update weights in place.
        """
        if not any(runner.options == options for runner in self.graph_runners.values()):
            stacks = {name: stack for name, stack in self._stacks.items() if len(stack.layers)}
            # Checkpointing reads the generator's state on the host, which a graph cannot capture.
            self.graph_runners = {
                name: GraphRunner(stack, options) for name, stack in stacks.items() if not stack.uses_checkpointing
            }

    def forward(
        self, packed: PackedTokens, feature_embeddings: Tensor | None = None, output_indices: Tensor | None = None
    ) -> Tensor:
        states = self.run_frozen_layers(packed)
        return self.run_trained_layers(states, packed.sequences, feature_embeddings, output_indices)

    def run_frozen_layers(self, packed: PackedTokens) -> Tensor:
        """Return the output of the embeddings and the frozen layers."""
        inputs = {"input_ids": packed.ids}
        if not hasattr(self.model, "rotary_emb"):
            inputs["position_ids"] = packed.sequences.positions + self._position_offset
        if self._has_token_types:
            inputs["token_type_ids"] = packed.types
        with self.enable_autocast(packed.sequences.device):
            states = self.model.embeddings(**{name: tensor.unsqueeze(0) for name, tensor in inputs.items()})
            if hasattr(self.model, "embeddings_project"):
                states = self.model.embeddings_project(states)
        states = states.squeeze(0)
        return self._run_stack("frozen", states, packed.sequences) if self.frozen_layer_count else states.float()

    def run_trained_layers(
        self,
        states: Tensor,
        sequences: SequenceLayout,
        feature_embeddings: Tensor | None = None,
        output_indices: Tensor | None = None,
        get_attention: Callable[[int], AttentionFunction] | None = None,
    ) -> Tensor:
        """Continue from the frozen layers' `states`. `get_attention(i)` overrides trained layer i's attention."""
        states = self._prepare_trained_input(states, sequences, feature_embeddings)
        if get_attention:
            return self._stacks["trained"].run_eagerly(states, sequences, output_indices, get_attention)
        return self._run_stack("trained", states, sequences, output_indices)

    def _run_stack(
        self, name: str, states: Tensor, sequences: SequenceLayout, output_indices: Tensor | None = None
    ) -> Tensor:
        runner = self.graph_runners.get(name) if self.training and torch.is_grad_enabled() else None
        output = runner.replay_layers(states, sequences) if runner else None
        return self._stacks[name].run_eagerly(states, sequences, output_indices) if output is None else output


def create_encoder(model: Any, frozen_layer_count: int = 0, dtype: torch.dtype = torch.float32) -> PaddedEncoder:
    """Wrap `model`. The encoder starts in evaluation mode, with its word embeddings frozen."""
    encoder_class = PackedEncoder if architectures.supports_packing(model.config.to_dict()) else PaddedEncoder
    return encoder_class(model, frozen_layer_count, dtype).eval()
