"""Replays a layer stack's forward and backward passes from graphs, one pair for each static batch shape.

A fine-tuning step on a GPU is bound by kernel launches, nearly all of them in the layers. Embeddings, heads, losses,
FGM, AWP and the optimizer stay eager, so the training loop is the same with and without graphs.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from foldstack.nn.capture import CUDAGraphRecorder, Procedure, Recorder
from foldstack.nn.compilation import compile_layer_function, configure_compiler
from foldstack.nn.devices import to_device
from foldstack.nn.layers import LayerFunction, LayerStack
from foldstack.nn.packing import SequenceLayout
from foldstack.nn.static_layout import StaticShape, build_binned_layout, build_flash_layout

log = logging.getLogger(__name__)

MAX_GRAPH_COUNT = 64
"""Batches with further shapes run eagerly."""
MAX_RELATIVE_ERRORS = {torch.float32: 0.01, torch.float16: 0.05, torch.bfloat16: 0.2}
"""Between a graph and the eager path: far above rounding errors, and below the error of a stale or missing tensor."""


@dataclass(frozen=True)
class GraphOptions:
    compile_layers: bool = False
    compile_cache_directory: Path | None = None
    create_recorder: Callable[[], Recorder] = CUDAGraphRecorder


class GraphMismatchError(RuntimeError):
    """A graph's result differs from the eager path's."""


@dataclass(frozen=True)
class StaticPasses:
    """The forward pass and, for trained layers, the backward pass of one static shape."""

    buffer: Tensor
    """(capacity, width): the input of a replay, and then its output."""
    indices: Tensor
    replays: Sequence[Procedure]

    def replay_forward(self, states: Tensor, indices: np.ndarray) -> Tensor:
        self.indices.copy_(to_device(indices, states.device))
        return self._replay_pass(self.replays[0], states)

    def replay_backward(self, output_gradient: Tensor) -> Tensor:
        return self._replay_pass(self.replays[1], output_gradient)

    def _replay_pass(self, replay: Procedure, values: Tensor) -> Tensor:
        real_tokens, filler_tokens = self.buffer.split([len(values), len(self.buffer) - len(values)])
        real_tokens.copy_(values.detach())
        filler_tokens.zero_()
        replay()
        return real_tokens.clone()


class StaticStack(nn.Module):
    """A layer stack as a function of static tensors, with its own copies of the weights and of their gradients."""

    def __init__(self, stack: LayerStack, run_layer: LayerFunction | None) -> None:
        super().__init__()
        self.stack, self.run_layer = stack, run_layer
        linears = [module for module in stack.modules() if isinstance(module, nn.Linear)]
        cast_weights = {weight for linear in linears for weight in linear.parameters()}
        # One fused cast for each pass replaces autocast's cast for each tensor. Other weights share their storage.
        self.working_weights = {
            name: (weight.detach().to(stack.dtype) if weight in cast_weights else weight.detach())
            for name, weight in self.named_parameters()
        }
        trained = {name: weight for name, weight in self.named_parameters() if weight.requires_grad}
        self.trained_names, self.weights = list(trained), list(trained.values())
        self.gradients = [torch.zeros_like(weight) for weight in self.weights]

    def forward(self, shape: StaticShape, states: Tensor, indices: Tensor) -> Tensor:
        return shape.run_stack(self.stack, states, indices, self.run_layer)

    def create_procedures(self, shape: StaticShape, buffer: Tensor, indices: Tensor) -> list[Procedure]:
        """Return the forward pass and, if a weight is trained, the backward pass. Each reads and writes `buffer`."""
        pending: list[Tensor] = []

        def run_forward() -> None:
            # New leaves for each pass: autograd ties a leaf to the stream of its first use, and a capture has its own.
            leaves = {name: self.working_weights[name].detach().requires_grad_() for name in self.trained_names}
            pairs = [pair for pair in zip(leaves.values(), self.weights, strict=True) if pair[0].dtype != pair[1].dtype]
            _copy_tensors([leaf for leaf, _ in pairs], [weight for _, weight in pairs])
            states = buffer.clone().requires_grad_(bool(leaves))
            with torch.enable_grad():
                output = functional_call(self, self.working_weights | leaves, (shape, states, indices))
            buffer.copy_(output.detach())
            pending[:] = (output, states, *leaves.values()) if leaves else ()

        def run_backward() -> None:
            output, *inputs = pending
            pending.clear()
            input_gradient, *gradients = torch.autograd.grad(output, inputs, buffer)
            _copy_tensors(self.gradients, gradients)
            buffer.copy_(input_gradient)

        return [run_forward, run_backward] if self.weights else [run_forward]

    def compute_probe_results(
        self, passes: StaticPasses, states: Tensor, indices: np.ndarray
    ) -> dict[str, Sequence[Tensor]]:
        """Return the output, and the gradients for a fixed random output gradient."""
        results: dict[str, Sequence[Tensor]] = {"output": [passes.replay_forward(states, indices)]}
        if self.weights:
            generator = torch.Generator(states.device).manual_seed(0)  # Dropout's generator must not advance.
            noise = torch.randn(states.shape, generator=generator, device=states.device)
            torch._foreach_zero_(self.gradients)
            results["input gradient"] = [passes.replay_backward(noise * len(states) ** -0.5)]  # Scaled for fp16.
            results["weight gradient"] = self.gradients
        return results


class GraphRunner:
    """Captures, checks and replays the graphs of one layer stack."""

    def __init__(self, stack: LayerStack, options: GraphOptions) -> None:
        self.stack, self.options = stack, options
        self.is_enabled, self.is_compiled = True, options.compile_layers
        self.passes: dict[StaticShape, StaticPasses] = {}
        self.forward_count = 0
        self._static_stack: StaticStack | None = None
        self._recorder: Recorder | None = None

    def replay_layers(self, states: Tensor, sequences: SequenceLayout) -> Tensor | None:
        """Return the stack's output, or None if the batch must run eagerly."""
        if not self.is_enabled:
            return None
        uses_flash = self.stack.can_use_flash_attention(sequences.device)
        shape, indices = (build_flash_layout if uses_flash else build_binned_layout)(sequences.lengths)
        self.forward_count += 1
        while shape not in self.passes:
            if not self.is_enabled or len(self.passes) >= MAX_GRAPH_COUNT:
                return None
            try:
                self.passes[shape] = self._capture_passes(shape, indices, states.detach().float(), sequences)
            except Exception as error:  # The eager path raises the error again if graphs were not its cause.
                self._fall_back(error)
        assert self._static_stack is not None
        if not self._static_stack.weights:
            return self.passes[shape].replay_forward(states, indices)
        # The weight argument makes autograd call `backward` even if `states` requires no gradient.
        return _ReplayFunction.apply(states, self._static_stack.weights[0], self, self.passes[shape], indices)

    def accumulate_gradients(self, passes: StaticPasses, output_gradient: Tensor) -> Tensor:
        """Replay the backward pass, add its result to the weights' `grad`, and return the input's gradient."""
        assert self._static_stack is not None
        weights, gradients = self._static_stack.weights, self._static_stack.gradients
        # `grad` is the static tensor that the replay overwrites, so accumulation requires a copy.
        accumulated = [weight.grad for weight in weights if weight.grad is not None]
        previous = torch._foreach_mul(accumulated, 1.0) if accumulated else ()
        input_gradient = passes.replay_backward(output_gradient)
        if previous:
            torch._foreach_add_(gradients, previous)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient
        return input_gradient

    def _fall_back(self, error: Exception) -> None:
        """Release every graph, and disable compilation if it may be the cause of `error`, or else graphs."""
        reason = f"{type(error).__name__}: {str(error).strip().partition('\n')[0]}"
        if self.is_compiled and not isinstance(error, torch.OutOfMemoryError):
            log.warning("Compiled layers failed (%s). Continuing with uncompiled layers.", reason)
            self.is_compiled = False
        else:
            log.warning("CUDA graphs failed (%s). Continuing without graphs, which is slower.", reason)
            self.is_enabled = False
        self.passes, self._static_stack, self._recorder = {}, None, None

    def _capture_passes(
        self, shape: StaticShape, indices: np.ndarray, states: Tensor, sequences: SequenceLayout
    ) -> StaticPasses:
        if self._static_stack is None:
            run_layer = compile_layer_function(self.stack.run_layer) if self.is_compiled else None
            self._static_stack, self._recorder = StaticStack(self.stack, run_layer), self.options.create_recorder()
        static_stack, recorder = self._static_stack, self._recorder
        assert recorder is not None
        for weight in static_stack.weights:  # The check overwrites the static gradients, which may be accumulating.
            weight.grad = None if weight.grad is None else weight.grad.clone()
        buffer, static_indices = states.new_zeros(shape.capacity, states.shape[1]), to_device(indices, states.device)
        procedures = static_stack.create_procedures(shape, buffer, static_indices)
        uncaptured = StaticPasses(buffer, static_indices, procedures)
        with configure_compiler(self.options.compile_cache_directory) if self.is_compiled else nullcontext():
            with _disable_dropout(self.stack):
                # Gradients are compared with the same kernels, launched eagerly: between different kernels, rounding
                # alone changes a pretrained ModernBERT's gradients in bf16 by tens of percent.
                expected = static_stack.compute_probe_results(uncaptured, states, indices)
                expected = {name: torch._foreach_mul(list(tensors), 1.0) for name, tensors in expected.items()}
                with torch.no_grad():
                    expected["output"] = [self.stack.run_eagerly(states, sequences)]
                passes = replace(uncaptured, replays=recorder.record_procedures(procedures, warm_up=not self.passes))
                self._check_results(static_stack.compute_probe_results(passes, states, indices), expected)
            if self.stack.has_active_dropout:
                passes = replace(uncaptured, replays=recorder.record_procedures(procedures, warm_up=True))
        return passes

    def _check_results(self, actual: Mapping[str, Sequence[Tensor]], expected: Mapping[str, Sequence[Tensor]]) -> None:
        max_error = MAX_RELATIVE_ERRORS[self.stack.dtype]
        for name in actual:
            error = _compute_relative_error(list(actual[name]), list(expected[name]))
            if not error <= max_error:  # Also true for NaN.
                raise GraphMismatchError(f"the {name} differs from eager by {error:.1%}, above {max_error:.0%}")
            log.debug("A new graph's %s differs from eager by %.2g.", name, error)


class _ReplayFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, states: Tensor, _: Tensor, runner: GraphRunner, passes: StaticPasses, indices: np.ndarray
    ) -> Tensor:
        context.runner, context.passes, context.forward_count = runner, passes, runner.forward_count
        return passes.replay_forward(states, indices)

    @staticmethod
    def backward(context: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        if context.forward_count != context.runner.forward_count:
            raise RuntimeError("A later forward pass overwrote this pass's activations. Set `cuda_fast_path: false`.")
        return context.runner.accumulate_gradients(context.passes, output_gradient), None, None, None, None


@torch.no_grad()
def _copy_tensors(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """Copy with one fused call for each dtype of `sources`, since the fused kernel requires uniform lists."""
    for dtype in {source.dtype for source in sources}:
        indices = [index for index, source in enumerate(sources) if source.dtype == dtype]
        torch._foreach_copy_([targets[index] for index in indices], [sources[index] for index in indices])


@contextmanager
def _disable_dropout(stack: LayerStack) -> Iterator[None]:
    modules = [module for module in stack.modules() if module.training] if stack.has_active_dropout else []
    for module in modules:
        module.training = False
    try:
        yield
    finally:
        for module in modules:
            module.training = True


def _compute_relative_error(actual: list[Tensor], expected: list[Tensor]) -> float:
    """Return the L2 norm of the difference divided by that of `expected`, which is overwritten to save memory."""
    expected_norm = torch.stack(torch._foreach_norm(expected)).norm()
    torch._foreach_sub_(expected, actual)
    return (torch.stack(torch._foreach_norm(expected)).norm() / expected_norm).item()
