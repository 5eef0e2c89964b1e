"""Poolings, losses and schedules, each against an independent computation."""

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import metrics

from foldstack.errors import FoldstackError
from foldstack.nn.bilstm import BiLSTM, BiLSTMBatch
from foldstack.nn.losses import LOSSES, LossTargets, create_weighted_loss
from foldstack.nn.masked_language import mask_tokens
from foldstack.nn.optimizer import get_learning_rate_factor
from foldstack.nn.packing import SequenceLayout
from foldstack.nn.pooling import POOLINGS

SINGLE_ROW_POOLINGS = {
    "mean": lambda pooling, states: states.mean(0),
    "max": lambda pooling, states: states.amax(0),
    "gem": lambda pooling, states: torch.tensor(stats.pmean(states.clamp(min=1e-6).double(), 3)).float(),
    "attention": lambda pooling, states: pooling.score(states)[:, 0].softmax(0) @ states,
}


@pytest.mark.parametrize("name", SINGLE_ROW_POOLINGS)
@settings(derandomize=True, max_examples=10, deadline=None)
@given(lengths=st.lists(st.integers(1, 9), min_size=1, max_size=5))
def test_a_pooling_reduces_each_row_independently(name, lengths):
    torch.manual_seed(0)
    pooling, states = POOLINGS[name](8), torch.randn(sum(lengths), 8)
    pooled = pooling(states, torch.repeat_interleave(torch.tensor(lengths)), len(lengths))
    torch.testing.assert_close(
        pooled, torch.stack([SINGLE_ROW_POOLINGS[name](pooling, row) for row in states.split(lengths)])
    )


GENERATOR = np.random.default_rng(0)
OUTPUTS, LABELS, WEIGHTS = GENERATOR.normal(0, 2, (6, 3)), GENERATOR.dirichlet([1] * 3, 6), GENERATOR.random(6)
ERRORS, PROBABILITIES = OUTPUTS - LABELS, special.expit(OUTPUTS)
EXPECTED_MEAN_LOSSES = {
    "mse": metrics.mean_squared_error(LABELS, OUTPUTS, sample_weight=WEIGHTS),
    "rmse": metrics.root_mean_squared_error(LABELS, OUTPUTS, sample_weight=WEIGHTS),
    "smooth_l1": np.average(special.huber(1, ERRORS).mean(1), weights=WEIGHTS),
    "bce": np.average(-np.log(PROBABILITIES**LABELS * (1 - PROBABILITIES) ** (1 - LABELS)).mean(1), weights=WEIGHTS),
    "cross_entropy": np.average(-(LABELS * special.log_softmax(OUTPUTS, axis=1)).sum(1), weights=WEIGHTS),
}


def compute_mean_loss(loss):
    weights = torch.tensor(WEIGHTS)[:, None].expand(6, 3)
    return loss(torch.tensor(OUTPUTS), LossTargets(torch.tensor(LABELS), weights, torch.arange(6), 6)) / weights.sum()


@pytest.mark.parametrize("name", EXPECTED_MEAN_LOSSES)
def test_a_loss_is_the_weighted_sum_of_its_definition(name):
    assert compute_mean_loss(LOSSES[name]).item() == pytest.approx(EXPECTED_MEAN_LOSSES[name])


def test_kl_compares_distributions_over_each_rows_labeled_words():
    outputs, labels, weights = OUTPUTS[:, :1], LABELS[:, :1].copy(), np.array([[1.0, 1, 1, 0, 1, 1]]).T
    labels[4:] = 0  # A row whose labels are all 0 has no distribution.
    targets = LossTargets(torch.tensor(labels), torch.tensor(weights), torch.tensor([0, 0, 0, 0, 1, 1]), 2)
    expected = 3 * stats.entropy(labels[:3, 0], special.expit(outputs[:3, 0]))
    assert LOSSES["kl"](torch.tensor(outputs), targets).item() == pytest.approx(expected)


def test_a_custom_loss_may_return_a_value_per_label_or_per_row_but_no_other_shape():
    assert compute_mean_loss(
        create_weighted_loss(lambda outputs, labels: (outputs - labels).square().mean(1))
    ).item() == pytest.approx(EXPECTED_MEAN_LOSSES["mse"])
    with pytest.raises(FoldstackError, match="a value for each label, or for each row"):
        compute_mean_loss(create_weighted_loss(lambda outputs, labels: (outputs - labels).square().mean(0)))


@pytest.mark.parametrize(
    ("schedule", "reference_name"), [("linear",) * 2, ("cosine",) * 2, ("constant", "constant_with_warmup")]
)
def test_schedules_match_transformers_except_for_its_zero_first_step(schedule, reference_name):
    scheduler = transformers.get_scheduler(reference_name, torch.optim.SGD([torch.zeros(1)]), 10, 100)
    expected = [scheduler.lr_lambdas[0](step + (step < 10)) for step in range(100)]
    assert [get_learning_rate_factor(schedule, 0.1, step, 100) for step in range(100)] == pytest.approx(expected)


def test_slanted_triangular_rates_follow_ulmfit():
    fractions = [(step + 1) / 10 if step < 10 else 1 - (step - 10) / (10 * (1 / 0.1 - 1)) for step in range(100)]
    expected = [(1 + fraction * 31) / 32 for fraction in fractions]
    assert [get_learning_rate_factor("slanted_triangular", 0.1, step, 100) for step in range(100)] == pytest.approx(
        expected
    )


def test_the_bilstm_matches_pytorchs_bidirectional_lstm():
    class IdentityHead(torch.nn.Module):
        def forward(self, states, *_):
            return states

    lengths, vectors = [1, 4, 5, 5, 20], torch.randn(35, 6)
    module, reference = (
        BiLSTM(6, 4, 0, IdentityHead(), torch.zeros(1), torch.ones(1)),
        torch.nn.LSTM(6, 4, bidirectional=True),
    )
    reverse_weights = {f"{name}_reverse": weight for name, weight in module.backwards.state_dict().items()}
    reference.load_state_dict(module.forwards.state_dict() | reverse_weights)
    states = module(BiLSTMBatch(vectors, SequenceLayout(np.array(lengths), vectors.device), torch.zeros(5, 1)))
    torch.testing.assert_close(states, torch.cat([reference(row)[0] for row in vectors.split(lengths)]))


def test_masking_follows_berts_fractions_and_skips_special_tokens():
    ids, is_maskable = np.full(100_000, 7), np.arange(100_000) % 2 == 0
    masked_ids, is_target = mask_tokens(
        ids, is_maskable, 0.2, mask_id=4, vocabulary_size=10_000, generator=np.random.default_rng(0)
    )
    assert not is_target[~is_maskable].any()
    assert (masked_ids[~is_target] == 7).all()
    fractions = [
        is_target[is_maskable].mean(),
        (masked_ids[is_target] == 4).mean(),
        (masked_ids[is_target] == 7).mean(),
    ]
    assert fractions == pytest.approx([0.2, 0.8, 0.1], abs=0.01)
