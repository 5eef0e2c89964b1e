"""Losses on raw outputs. Each returns a weighted sum, so that micro-batch losses add up to the batch's loss."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from foldstack.errors import FoldstackError
from foldstack.nn.pooling import segment_sum


@dataclass(frozen=True)
class LossTargets:
    labels: Tensor
    """(units, outputs), 0 where the label is missing."""
    weights: Tensor
    """(units, outputs), 0 where the label is missing."""
    row_of_unit: Tensor
    row_count: int


type Loss = Callable[[Tensor, LossTargets], Tensor]


def create_weighted_loss(loss: Callable[[Tensor, Tensor], Tensor]) -> Loss:
    """Wrap `loss(outputs, labels)`, which returns a value for each label, a value for each unit, or their mean."""

    def compute_weighted_sum(outputs: Tensor, targets: LossTargets) -> Tensor:
        values = loss(outputs, targets.labels)
        if not isinstance(values, Tensor) or values.shape not in (outputs.shape, outputs.shape[:1], ()):
            raise FoldstackError(
                f"The loss returned {getattr(values, 'shape', type(values).__name__)} for outputs of {outputs.shape}. "
                "Return a tensor with a value for each label, or for each row."
            )
        return ((values[:, None] if values.ndim == 1 else values) * targets.weights).sum()

    return compute_weighted_sum


def compute_rmse_loss(outputs: Tensor, targets: LossTargets) -> Tensor:
    """Sum each target's root mean squared error. This is the only loss that depends on the split into micro-batches."""
    weight_sums = targets.weights.sum(0)
    squared_errors = ((outputs - targets.labels).square() * targets.weights).sum(0)
    return (weight_sums * (squared_errors / weight_sums.clamp(min=1e-12) + 1e-12).sqrt()).sum()


def compute_kl_loss(outputs: Tensor, targets: LossTargets) -> Tensor:
    """Return the KL divergence of the probabilities from the labels, each normalized over a row's words."""

    def sum_over_row(values: Tensor) -> Tensor:
        return segment_sum(values, targets.row_of_unit, targets.row_count).index_select(0, targets.row_of_unit)

    is_labeled = targets.weights > 0
    expected = targets.labels * is_labeled / sum_over_row(targets.labels * is_labeled).clamp(min=1e-12)
    log_predicted = functional.logsigmoid(outputs) - sum_over_row(outputs.sigmoid() * is_labeled).clamp(min=1e-12).log()
    return ((torch.xlogy(expected, expected) - expected * log_predicted) * sum_over_row(targets.weights)).sum()


LOSSES: dict[str, Loss] = {
    "mse": create_weighted_loss(partial(functional.mse_loss, reduction="none")),
    "smooth_l1": create_weighted_loss(partial(functional.smooth_l1_loss, reduction="none")),
    "bce": create_weighted_loss(partial(functional.binary_cross_entropy_with_logits, reduction="none")),
    "cross_entropy": create_weighted_loss(partial(functional.cross_entropy, reduction="none")),
    "rmse": compute_rmse_loss,
    "kl": compute_kl_loss,
}
