"""The training loop, for any module with a loss function over row indices."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from foldstack.nn.adversarial import accumulate_fgm_gradient, perturb_weights
from foldstack.nn.checkpoints import Checkpointer, RNGState, Stateful, TensorState
from foldstack.nn.devices import halve_batch_size
from foldstack.nn.optimizer import ScaledAdamW, WeightAverage, get_learning_rate_factor
from foldstack.nn.progress import TrainingProgress

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingOptions:
    """Each field is the model setting of the same name."""

    epochs: float
    batch_size: int
    accumulation: int = 1
    schedule: str = "linear"
    warmup: float = 0.1
    weight_decay: float = 0.01
    max_gradient_norm: float | None = 1.0
    ema: float | None = None
    fgm: float | None = None
    awp: float | None = None
    adversarial_start: float = 0.0


@dataclass(frozen=True)
class TrainingStage:
    """A set of training rows. Each stage runs all epochs and the full learning rate schedule."""

    compute_loss: Callable[[np.ndarray, int], Tensor]
    """Maps row indices and the number of completed steps to the rows' summed loss."""
    token_counts: np.ndarray
    """Each row's length."""


@dataclass(frozen=True)
class TrainingStep:
    index: int
    stage: TrainingStage
    row_indices: np.ndarray
    learning_rate_factor: float
    is_adversarial: bool


def train_module(
    module: nn.Module,
    learning_rates: Mapping[Tensor, float],
    stages: Sequence[TrainingStage],
    options: TrainingOptions,
    seed: int,
    *,
    loss_scaling: bool = False,
    scratch_directory: Path | None = None,
    extra_state: Stateful | None = None,
) -> np.ndarray:
    """Train the parameters that require gradients, with peak `learning_rates`, and return each step's loss.

    Checkpoints are written to `scratch_directory`. They include `extra_state`: any state, besides its parameters and
    buffers, that `module` keeps between steps.
    """
    weights = [weight for weight in module.parameters() if weight.requires_grad]
    device = weights[0].device
    peak_rates: dict[Tensor, float] = {weight: learning_rates[weight] for weight in weights}
    optimizer = ScaledAdamW(peak_rates, options.weight_decay, options.max_gradient_norm, loss_scaling)
    average = WeightAverage(weights, options.ema) if options.ema else None
    progress = TrainingProgress(sum(_count_steps(stage, options) for stage in stages), device, loss_scaling)
    micro_batch_size = torch.tensor(options.batch_size)  # A tensor, so that checkpoints include it.
    tensors = [micro_batch_size, progress.losses, *weights, *module.buffers(), *(average.averages if average else ())]
    components: dict[str, Stateful] = {"tensors": TensorState(tensors), "optimizer": optimizer, "rng": RNGState(device)}
    if extra_state:
        components["extra"] = extra_state

    def run_backward(step: TrainingStep, row_indices: np.ndarray, scale: float = 1.0) -> Tensor:
        loss = step.stage.compute_loss(row_indices, step.index) / len(step.row_indices)
        optimizer.backward(scale * loss)
        return loss.detach()

    def compute_gradient(step: TrainingStep) -> Tensor:
        optimizer.clear_gradients()
        loss = torch.zeros((), device=device)
        for row_indices in np.array_split(step.row_indices, math.ceil(len(step.row_indices) / int(micro_batch_size))):
            if options.fgm and step.is_adversarial:
                loss += accumulate_fgm_gradient(module, options.fgm, partial(run_backward, step, row_indices))
            else:
                loss += run_backward(step, row_indices)
        return loss

    module.train()
    with Checkpointer(scratch_directory, components) as checkpointer:
        for step in islice(_iter_steps(stages, options, seed), checkpointer.restore_checkpoint(), None):
            while True:
                try:
                    loss = compute_gradient(step)
                    if options.awp and step.is_adversarial:
                        with perturb_weights(weights, options.awp):
                            compute_gradient(step)
                    break
                except torch.OutOfMemoryError:
                    micro_batch_size.fill_(halve_batch_size(min(int(micro_batch_size), len(step.row_indices))))
                    log.warning("Out of memory: accumulating gradients over micro-batches of %d.", micro_batch_size)
            optimizer.step(step.learning_rate_factor)
            if average:
                average.update(step.index)
            progress.record_step(step.index, loss, int(step.stage.token_counts[step.row_indices].sum()))
            checkpointer.finish_step(step.index + 1)
    module.eval()
    optimizer.clear_gradients()
    if average:
        average.copy_to_weights()
    progress.check_finite(weights)
    return progress.losses.cpu().numpy()


def _iter_steps(stages: Sequence[TrainingStage], options: TrainingOptions, seed: int) -> Iterator[TrainingStep]:
    """Yield every step. The sequence depends only on `seed`, so a checkpoint stores only the step count."""
    generator, first_index = np.random.default_rng(seed), 0
    for stage in stages:
        step_count, steps_per_epoch = _count_steps(stage, options), _count_steps_per_epoch(stage, options)
        for index in range(step_count):
            if index % steps_per_epoch == 0:
                batches = np.array_split(generator.permutation(len(stage.token_counts)), steps_per_epoch)
            factor = get_learning_rate_factor(options.schedule, options.warmup, index, step_count)
            is_adversarial = index >= options.adversarial_start * step_count
            yield TrainingStep(first_index + index, stage, batches[index % steps_per_epoch], factor, is_adversarial)
        first_index += step_count


def _count_steps_per_epoch(stage: TrainingStage, options: TrainingOptions) -> int:
    return math.ceil(len(stage.token_counts) / (options.batch_size * options.accumulation))


def _count_steps(stage: TrainingStage, options: TrainingOptions) -> int:
    return math.ceil(options.epochs * _count_steps_per_epoch(stage, options))


def count_passes(stages: Sequence[TrainingStage], options: TrainingOptions) -> int:
    """Return the approximate number of forward and backward passes of a fit."""
    adversarial_pass_count = (2 if options.fgm else 1) * (2 if options.awp else 1)
    passes_per_batch = options.adversarial_start + (1 - options.adversarial_start) * adversarial_pass_count
    return round(sum(_count_steps(stage, options) for stage in stages) * options.accumulation * passes_per_batch)
