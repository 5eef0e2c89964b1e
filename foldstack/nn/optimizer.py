"""AdamW with per-parameter learning rates, learning rate schedules, and an exponential moving average of weights."""

import math
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

SCHEDULES: dict[str, Callable[[float], float]] = {
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
    "constant": lambda progress: 1.0,
    "slanted_triangular": lambda progress: 1 - progress,
}
MIN_FACTORS = {"slanted_triangular": 1 / 32}
"""ULMFiT's schedule starts and ends at this fraction of the peak learning rate."""


def get_learning_rate_factor(schedule: str, warmup_fraction: float, step: int, step_count: int) -> float:
    """Return the fraction of the peak learning rate at `step`, which counts from 0."""
    warmup_step_count = round(warmup_fraction * step_count)
    if step < warmup_step_count:
        factor = (step + 1) / warmup_step_count
    else:
        factor = SCHEDULES[schedule]((step - warmup_step_count) / (step_count - warmup_step_count))
    min_factor = MIN_FACTORS.get(schedule, 0.0)
    return min_factor + (1 - min_factor) * factor


class ScaledAdamW:
    """AdamW with gradient clipping, and with loss scaling for fp16."""

    def __init__(
        self, learning_rates: Mapping[Tensor, float], weight_decay: float, max_norm: float | None, loss_scaling: bool
    ) -> None:
        self.weights, self.max_norm = list(learning_rates), max_norm
        groups: dict[tuple[float, float], list[Tensor]] = {}
        for weight, learning_rate in learning_rates.items():
            groups.setdefault((learning_rate, weight_decay * (weight.ndim > 1)), []).append(weight)
        self.adamw = torch.optim.AdamW(
            [{"params": weights, "peak_lr": lr, "weight_decay": decay} for (lr, decay), weights in groups.items()],
            fused=True,
        )
        # Allocated now, not in the first step: a pass that runs out of memory can be retried, but a step cannot.
        for weight in self.weights:
            moments = {"exp_avg": torch.zeros_like(weight), "exp_avg_sq": torch.zeros_like(weight)}
            self.adamw.state[weight] = {"step": torch.zeros((), device=weight.device), **moments}
        self.scaler = torch.GradScaler(self.weights[0].device.type, enabled=loss_scaling)

    def clear_gradients(self) -> None:
        self.adamw.zero_grad()

    def backward(self, loss: Tensor) -> None:
        self.scaler.scale(loss).backward()

    def step(self, learning_rate_factor: float) -> None:
        for group in self.adamw.param_groups:
            group["lr"] = group["peak_lr"] * learning_rate_factor
        if self.max_norm is not None:
            self.scaler.unscale_(self.adamw)
            torch.nn.utils.clip_grad_norm_(self.weights, self.max_norm)
        self.scaler.step(self.adamw)
        self.scaler.update()

    def get_state(self) -> dict[str, Tensor]:
        moments = self.adamw.state_dict()["state"]
        state = {f"{index}.{name}": tensor for index, entry in moments.items() for name, tensor in entry.items()}
        if scaler := self.scaler.state_dict():
            state["scaler"] = torch.tensor([scaler["scale"], scaler["_growth_tracker"]], dtype=torch.float64)
        return state

    def restore_state(self, state: dict[str, Tensor]) -> None:
        scaler_state = state.pop("scaler", None)
        if scaler_state is not None and self.scaler.is_enabled():
            scale, growth_tracker = scaler_state.tolist()
            restored = {"scale": scale, "_growth_tracker": int(growth_tracker)}
            self.scaler.load_state_dict(self.scaler.state_dict() | restored)
        moments: dict[int, dict[str, Tensor]] = {}
        for key, tensor in state.items():
            index, name = key.split(".")
            moments.setdefault(int(index), {})[name] = tensor
        self.adamw.load_state_dict(self.adamw.state_dict() | {"state": moments})


class WeightAverage:
    """A bias-corrected exponential moving average of the weights after each step. It excludes the initial weights."""

    def __init__(self, weights: Sequence[Tensor], decay: float) -> None:
        self.weights, self.decay = [weight.detach() for weight in weights], decay
        self.averages = [weight.clone() for weight in self.weights]

    def update(self, step: int) -> None:
        torch._foreach_lerp_(self.averages, self.weights, (1 - self.decay) / (1 - self.decay ** (step + 1)))

    def copy_to_weights(self) -> None:
        torch._foreach_copy_(self.weights, self.averages)
