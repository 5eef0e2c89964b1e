import copy
import signal

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from foldstack.errors import FoldstackError
from foldstack.nn.adversarial import PerturbationPoint
from foldstack.nn.devices import map_batches
from foldstack.nn.packing import SequenceLayout
from foldstack.nn.training import TrainingOptions, TrainingStage, train_module

ROW_COUNT = 24
X = torch.randn(ROW_COUNT, 4, generator=torch.Generator().manual_seed(0))
Y = X.sum(1).sin()


class TinyNetwork(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.perturbation_point = PerturbationPoint()
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Dropout(dropout), nn.Linear(8, 1))

    def forward(self, rows, step=0, inputs=X):
        states = self.perturbation_point(inputs[rows], SequenceLayout(np.ones(len(rows), int), inputs.device))
        return (self.layers(states)[:, 0] - Y[rows]).square().sum()


def run_training(options, on_forward=lambda network, rows, step: None, *, network=None, stage_count=1, **keywords):
    network = network or TinyNetwork()

    def compute_loss(rows, step):
        on_forward(network, rows, step)
        return network(rows)

    learning_rates = dict.fromkeys(network.parameters(), 0.01)
    losses = train_module(
        network,
        learning_rates,
        [TrainingStage(compute_loss, np.ones(ROW_COUNT, int))] * stage_count,
        options,
        seed=0,
        **keywords,
    )
    return dict(network.state_dict()) | {"losses": torch.from_numpy(losses)}


def compute_first_gradient(**options):
    network, gradients = TinyNetwork(), []
    with register_optimizer_step_pre_hook(
        lambda *_: gradients.append([weight.grad.clone() for weight in network.parameters()])
    ):
        run_training(TrainingOptions(1, ROW_COUNT, max_gradient_norm=None, **options), network=network)
    return gradients[0]


def test_the_loop_is_adamw_with_clipping_and_no_decay_of_biases():
    network, all_rows = TinyNetwork(), np.arange(ROW_COUNT)
    matrices, biases = ([weight for weight in network.parameters() if weight.ndim == ndim] for ndim in (2, 1))
    adamw = torch.optim.AdamW([{"params": matrices}, {"params": biases, "weight_decay": 0}], 0.01, weight_decay=0.5)
    for _ in range(5):
        adamw.zero_grad()
        (network(all_rows) / ROW_COUNT).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 0.1)
        adamw.step()
    actual = run_training(
        TrainingOptions(5, ROW_COUNT, schedule="constant", warmup=0, weight_decay=0.5, max_gradient_norm=0.1)
    )
    del actual["losses"]
    torch.testing.assert_close(actual, dict(network.state_dict()))


def test_each_epoch_sees_every_row_once_and_epochs_may_be_fractions():
    visited_rows = []
    run_training(TrainingOptions(1.5, 4), lambda network, rows, step: visited_rows.extend(rows))
    assert sorted(visited_rows[:ROW_COUNT]) == list(range(ROW_COUNT))
    assert len(set(visited_rows[ROW_COUNT:])) == len(visited_rows[ROW_COUNT:]) == ROW_COUNT // 2


@pytest.mark.parametrize("adversarial_options", [{}, {"fgm": 0.1, "awp": 0.01}])
def test_accumulating_and_running_out_of_memory_change_nothing(adversarial_options):
    def limit_memory(network, rows, step):
        calls.append(step)
        if len(rows) > (3 if step else 6) or len(calls) == 3:  # The third call follows a partial gradient.
            raise torch.OutOfMemoryError

    calls, expected = [], run_training(TrainingOptions(2, 12, **adversarial_options))
    torch.testing.assert_close(run_training(TrainingOptions(2, 4, accumulation=3, **adversarial_options)), expected)
    torch.testing.assert_close(run_training(TrainingOptions(2, 12, **adversarial_options), limit_memory), expected)


def test_a_row_that_exceeds_memory_raises_an_error_with_the_fix():
    def raise_out_of_memory(*_):
        raise torch.OutOfMemoryError

    with pytest.raises(FoldstackError, match="gradient_checkpointing"):
        run_training(TrainingOptions(1, 8), raise_out_of_memory)


def test_prediction_splits_a_batch_that_runs_out_of_memory():
    def double_rows(rows):
        if len(rows) > 2:
            raise torch.OutOfMemoryError
        return 2 * rows

    results = [result for _, result in map_batches(double_rows, np.arange(9), np.ones(9, int), X.device)]
    assert np.concatenate(results).tolist() == list(range(0, 18, 2))


def test_fgm_averages_in_the_gradient_at_each_rows_worst_nearby_input():
    network, rows, inputs = TinyNetwork(), np.arange(ROW_COUNT), X.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(network(rows, inputs=inputs), inputs)
    loss = network(rows) + network(rows, inputs=X + 0.5 * nn.functional.normalize(gradient, dim=1))
    expected = torch.autograd.grad(loss / 2 / ROW_COUNT, list(network.parameters()))
    torch.testing.assert_close(compute_first_gradient(fgm=0.5), list(expected))


def test_awp_takes_the_gradient_at_the_worst_nearby_weights():
    network, rows = TinyNetwork(), np.arange(ROW_COUNT)
    weights = list(network.parameters())
    for weight, gradient in zip(weights, torch.autograd.grad(network(rows), weights), strict=True):
        if weight.ndim == 2:
            weight.data += 0.1 * weight.data.norm() * gradient / gradient.norm()
    torch.testing.assert_close(
        compute_first_gradient(awp=0.1), list(torch.autograd.grad(network(rows) / ROW_COUNT, weights))
    )


def test_adversarial_steps_begin_at_adversarial_start():
    calls = []
    run_training(
        TrainingOptions(4, ROW_COUNT, fgm=0.1, adversarial_start=0.5), lambda network, rows, step: calls.append(step)
    )
    assert calls == [0, 1, 2, 2, 3, 3]


def test_the_moving_average_weighs_each_step_by_a_power_of_the_decay():
    history = []
    last = run_training(
        TrainingOptions(3, ROW_COUNT), lambda network, *_: history.append(copy.deepcopy(network.state_dict()))
    )
    averaged = run_training(TrainingOptions(3, ROW_COUNT, ema=0.5))
    for name in history[0]:
        torch.testing.assert_close(averaged[name], (history[1][name] + 2 * history[2][name] + 4 * last[name]) / 7)


@pytest.mark.parametrize("stop_step", [0, 4, 8, 11])
@pytest.mark.parametrize("interruption", ["sigterm", "crash"])
def test_a_resumed_run_ends_with_the_same_bytes(tmp_path, monkeypatch, stop_step, interruption):
    def interrupt_step(network, rows, step):
        if step == stop_step and interruption == "crash":
            raise SystemExit(137)
        if step == stop_step:
            signal.raise_signal(signal.SIGTERM)

    def run_with_dropout(*on_forward, **keywords):
        return run_training(
            TrainingOptions(2, 8, ema=0.9),
            *on_forward,
            network=TinyNetwork(0.3),
            stage_count=2,
            loss_scaling=True,
            **keywords,
        )

    if interruption == "crash":
        monkeypatch.setenv("FOLDSTACK_CHECKPOINT_SECONDS", "0")
    handler, steps = signal.getsignal(signal.SIGTERM), []
    with pytest.raises(SystemExit) as exit_info:
        run_with_dropout(interrupt_step, scratch_directory=tmp_path)
    resumed = run_with_dropout(lambda network, rows, step: steps.append(step), scratch_directory=tmp_path)
    assert exit_info.value.code == (143 if interruption == "sigterm" else 137)
    assert steps == list(range(stop_step + (interruption == "sigterm"), 12))
    assert signal.getsignal(signal.SIGTERM) is handler
    torch.testing.assert_close(resumed, run_with_dropout(), rtol=0, atol=0)


@pytest.mark.parametrize(("step", "hint"), [(0, "check the labels"), (2, "lower `learning_rate`")])
def test_a_nan_loss_stops_training_with_a_hint(step, hint):
    def inject_nan(network, rows, current_step):
        if current_step == step:
            network.layers[0].weight.data[0, 0] = torch.nan

    with pytest.raises(FoldstackError, match=f"step {step + 1} of 6.*{hint}"):
        run_training(TrainingOptions(2, 8), inject_nan)
