"""Adversarial training: perturbation of a layer's input (FGM) and of the weights (AWP)."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from foldstack.nn.packing import SequenceLayout
from foldstack.nn.pooling import segment_sum


class PerturbationPoint(nn.Module):
    """An identity module that marks the (tokens, width) tensor that FGM perturbs."""

    def forward(self, states: Tensor, sequences: SequenceLayout) -> Tensor:
        return states


def accumulate_fgm_gradient(module: nn.Module, epsilon: float, run_backward: Callable[[float], Tensor]) -> Tensor:
    """Average the gradients at the input and at an adversarial input, and return the unperturbed loss.

    Each sequence's input moves along its gradient by an L2 distance of `epsilon`. `run_backward(scale)` accumulates
    `scale` times a batch's gradient, and returns its loss.
    """
    (point,) = (submodule for submodule in module.modules() if isinstance(submodule, PerturbationPoint))
    probes: list[Tensor] = []

    def perturb_states(_: nn.Module, arguments: tuple[Tensor, SequenceLayout], states: Tensor) -> Tensor:
        if not torch.is_grad_enabled():  # A shared passage is being encoded.
            return states
        if not probes:
            probes.append(torch.zeros_like(states, requires_grad=True))
            return states + probes[0]
        gradient, sequences = probes[0].grad, arguments[1]
        assert gradient is not None
        norms = segment_sum(gradient.square().sum(1), sequences.sequence_of_token, len(sequences)).sqrt()
        return states + epsilon * (gradient / norms[sequences.sequence_of_token, None]).nan_to_num(0, 0, 0)

    with point.register_forward_hook(perturb_states):
        loss = run_backward(0.5)
        run_backward(0.5)
    return loss


@contextmanager
def perturb_weights(weights: Sequence[Tensor], epsilon: float) -> Iterator[None]:
    """AWP: move each matrix in `weights` along its gradient by `epsilon` times its norm, and restore it on exit."""
    pairs = [(weight.detach(), weight.grad) for weight in weights if weight.ndim > 1 and weight.grad is not None]
    matrices, gradients = [matrix for matrix, _ in pairs], [gradient for _, gradient in pairs]
    originals = torch._foreach_mul(matrices, 1.0)  # A copy with few kernel launches.
    matrix_norms, gradient_norms = (torch.stack(torch._foreach_norm(tensors)) for tensors in (matrices, gradients))
    scales = (epsilon * matrix_norms / gradient_norms).nan_to_num(0, 0, 0)
    try:
        for matrix, gradient, scale in zip(matrices, gradients, scales, strict=True):
            matrix += gradient * scale
        yield
    finally:
        torch._foreach_copy_(matrices, originals)
