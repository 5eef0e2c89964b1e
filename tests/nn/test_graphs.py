"""Graph replay against the eager path. On a CPU, a simulated recorder replays a procedure by calling it."""

import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from foldstack.nn import graphs
from foldstack.nn.encoder import create_encoder
from foldstack.nn.graphs import GraphOptions
from foldstack.nn.heads import RowHead
from foldstack.nn.packing import PackedTokens, TokenSelection, get_positions
from foldstack.nn.pooling import MeanPooling
from foldstack.nn.static_layout import build_binned_layout, build_flash_layout
from foldstack.nn.training import TrainingOptions, TrainingStage, train_module
from foldstack.nn.transformer import TransformerBatch, TransformerNetwork
from tests import tiny

GENERATOR = np.random.default_rng(0)
TEXTS = [GENERATOR.integers(5, 500, length) for length in GENERATOR.integers(1, 65, 24)]
TOKEN_COUNTS = np.array([len(text) for text in TEXTS])
CUDA_DTYPES = [pytest.param("cuda", dtype, marks=pytest.mark.cuda) for dtype in ("float32", "bfloat16", "float16")]
TOLERANCES = {"float32": 1e-3, "float16": 0.02, "bfloat16": 0.1}


class CaptureRestrictions(TorchDispatchMode):
    """Rejects the operators that transfer data between the host and the device, as a CUDA capture does."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.overloadpacket.__name__ in ("_local_scalar_dense", "nonzero", "masked_select", "lift_fresh"):
            raise RuntimeError(f"{operator} cannot be captured")
        return operator(*args, **kwargs or {})


class SimulatedRecorder:
    def record_procedures(self, procedures, warm_up):
        with torch.random.fork_rng(devices=[]), CaptureRestrictions():
            for procedure in procedures:
                procedure()
        return list(procedures)


def get_options(device):
    return GraphOptions(create_recorder=SimulatedRecorder) if device == "cpu" else GraphOptions()


def pack_rows(rows, device):
    ids = np.concatenate([TEXTS[row] for row in rows])
    return PackedTokens.from_arrays(ids, TOKEN_COUNTS[rows], torch.device(device))


def compute_relative_error(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()


def accumulate_batches(encoder, device):
    """Return the states of several batches and their accumulated gradient, with a weight update midway."""
    weights, outputs = [weight for weight in encoder.parameters() if weight.requires_grad], []
    for index, rows in enumerate([np.arange(8), np.arange(8, 11), np.arange(8)[::-1], np.arange(7), np.arange(24)]):
        if index == 2:
            torch._foreach_mul_([weight.detach() for weight in weights], 0.9)
        states = encoder.train()(pack_rows(rows, device))
        states.sin().sum().backward()
        outputs.append(states.detach())
    return torch.cat(outputs), torch.cat([weight.grad.flatten() for weight in weights])


def assert_matches_eager(load_model, architecture, device, dtype, options, frozen_layer_count=0):
    """Return the encoder that used `options`."""
    reference, encoder = (
        create_encoder(load_model(architecture), frozen_layer_count, getattr(torch, dtype)).to(device) for _ in range(2)
    )
    encoder.enable_graphs(options)
    for actual, expected in zip(
        accumulate_batches(encoder, device), accumulate_batches(reference, device), strict=True
    ):
        assert compute_relative_error(actual, expected) < TOLERANCES[dtype]
    return encoder


def assert_replayed(encoder):
    assert len(encoder.graph_runners) == 1 + bool(encoder.frozen_layer_count)
    assert all(runner.is_enabled and runner.passes for runner in encoder.graph_runners.values())


@pytest.mark.parametrize(("device", "dtype"), [("cpu", "float32"), *CUDA_DTYPES])
@pytest.mark.parametrize("frozen_layer_count", [0, 1])
@pytest.mark.parametrize("architecture", ["bert", "distilbert", "modernbert", "deberta-v2", "mpnet"])
def test_graphs_match_the_eager_path(load_model, architecture, frozen_layer_count, device, dtype):
    encoder = assert_matches_eager(load_model, architecture, device, dtype, get_options(device), frozen_layer_count)
    assert_replayed(encoder)
    assert 1 < len(encoder.graph_runners["trained"].passes) < 5


@pytest.mark.usefixtures("simulated_flash_attention")
@pytest.mark.parametrize("architecture", ["bert", "modernbert"])
def test_filler_tokens_do_not_affect_flash_attention(load_model, architecture):
    assert_replayed(assert_matches_eager(load_model, architecture, "cpu", "float32", get_options("cpu")))


def test_half_precision_copies_follow_weight_updates(load_model):
    assert_replayed(assert_matches_eager(load_model, "bert", "cpu", "bfloat16", get_options("cpu"), 1))


@settings(derandomize=True, max_examples=50, deadline=None)
@given(lengths=st.lists(st.integers(1, 3000), min_size=1, max_size=40).map(np.array))
def test_a_layout_contains_every_token_once_and_separates_sequences(lengths):
    token_count = lengths.sum()
    shape, indices = build_flash_layout(lengths)
    sizes = np.diff(indices[shape.capacity :])
    assert (sizes[: len(lengths)] == lengths).all()
    assert sizes.sum() == shape.capacity <= 1.25 * token_count + 128
    assert sizes.max() <= shape.max_length
    assert (indices[:token_count] == get_positions(lengths)).all()
    shape, (slots, tokens, sequence_ids, positions) = build_binned_layout(lengths)
    assert (tokens[slots] == np.arange(shape.capacity)).all()
    assert (positions[slots[:token_count]] == get_positions(lengths)).all()
    assert (sequence_ids[slots[token_count:]] == -1).all()
    for sequence, sequence_slots in enumerate(np.split(slots[:token_count], np.cumsum(lengths)[:-1])):
        assert (np.flatnonzero(sequence_ids == sequence) == sequence_slots).all()
        assert len(set(sequence_slots // shape.bin_width)) == 1


def fit_network(encoder, device, options, on_forward=lambda step: None, **keywords):
    """Return the change of the trained weights."""
    torch.manual_seed(0)
    network = TransformerNetwork(encoder, RowHead(tiny.WIDTH, [MeanPooling], torch.zeros(1))).to(device)
    weights = [weight for weight in network.parameters() if weight.requires_grad and weight.ndim > 1]
    initial_weights = torch.nn.utils.parameters_to_vector(weights).detach()

    def compute_loss(rows, step):
        on_forward(step)
        tokens = TokenSelection.from_mask(
            np.ones(TOKEN_COUNTS[rows].sum(), bool), TOKEN_COUNTS[rows], weights[0].device
        )
        outputs = network(TransformerBatch(pack_rows(rows, device), tokens, tokens))
        return (outputs[:, 0] - torch.tensor(rows % 2, device=device)).square().sum()

    learning_rates, stages = dict.fromkeys(network.parameters(), 1e-4), [TrainingStage(compute_loss, TOKEN_COUNTS)]
    train_module(network, learning_rates, stages, options, 0, loss_scaling=encoder.dtype == torch.float16, **keywords)
    return torch.nn.utils.parameters_to_vector(weights).detach() - initial_weights


@pytest.mark.parametrize(("device", "dtype"), [("cpu", "float32"), *CUDA_DTYPES])
@pytest.mark.parametrize(("architecture", "frozen_layer_count"), [("bert", 1), ("deberta-v2", 0)])
def test_accumulation_fgm_awp_and_ema_match_eager_training(load_model, architecture, frozen_layer_count, device, dtype):
    options = TrainingOptions(3, 4, accumulation=2, fgm=0.1, awp=0.01, ema=0.9, adversarial_start=0.3)
    reference, encoder = (
        create_encoder(load_model(architecture), frozen_layer_count, getattr(torch, dtype)) for _ in range(2)
    )
    encoder.enable_graphs(get_options(device))
    error = compute_relative_error(fit_network(encoder, device, options), fit_network(reference, device, options))
    assert error < 3 * TOLERANCES[dtype]  # Adam amplifies the errors of small gradients.
    assert_replayed(encoder)


@pytest.mark.parametrize(("device", "dtype"), [("cpu", "float32"), CUDA_DTYPES[0], CUDA_DTYPES[2]])
def test_a_resumed_fit_with_dropout_matches_an_uninterrupted_one(load_model, tmp_path, device, dtype):
    def run_fit(dropout=0.3, **keywords):
        encoder = create_encoder(load_model("bert", dropout=dropout), dtype=getattr(torch, dtype))
        encoder.enable_graphs(get_options(device))
        update = fit_network(encoder, device, TrainingOptions(3, 6), **keywords)
        assert_replayed(encoder)
        return update

    with pytest.raises(SystemExit):
        run_fit(on_forward=lambda step: step == 6 and signal.raise_signal(signal.SIGTERM), scratch_directory=tmp_path)
    expected = run_fit()
    assert compute_relative_error(run_fit(scratch_directory=tmp_path), expected) <= (0 if device == "cpu" else 0.02)
    assert compute_relative_error(run_fit(dropout=0.0), expected) > 0.3


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_each_replay_draws_new_dropout_masks(load_model, device):
    encoder = create_encoder(load_model("deberta-v2", dropout=0.1), 1).to(device).train()
    encoder.enable_graphs(get_options(device))
    assert not torch.equal(*(encoder(pack_rows([0, 1], device)) for _ in range(2)))
    assert_replayed(encoder)


@pytest.mark.parametrize(
    ("fault", "message"),
    [("forward", "the output differs"), ("backward", "the input gradient differs"), ("memory", "OutOfMemoryError")],
)
def test_a_faulty_graph_falls_back_to_the_eager_result_with_a_message(load_model, caplog, fault, message):
    class FaultyRecorder(SimulatedRecorder):
        """Its second pair of graphs is faulty, when a gradient has already been accumulated."""

        def record_procedures(self, procedures, warm_up):
            if warm_up:
                return procedures
            if fault == "memory":
                raise torch.OutOfMemoryError
            return [procedures[0], lambda: None] if fault == "backward" else [lambda: None] * 2

    encoder = assert_matches_eager(load_model, "bert", "cpu", "float32", GraphOptions(create_recorder=FaultyRecorder))
    assert not encoder.graph_runners["trained"].passes
    assert caplog.text.count("Continuing without graphs") == 1
    assert message in caplog.text


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_training_continues_after_an_operation_that_cannot_be_captured(load_model, caplog, device):
    encoder = create_encoder(load_model("bert", dropout=0.1)).to(device)
    encoder.layers[1].register_forward_hook(lambda _, inputs, output: output + 0 * output.sum().item())
    encoder.enable_graphs(get_options(device))
    assert fit_network(encoder, device, TrainingOptions(1, 6)).isfinite().all()
    assert "Continuing without graphs" in caplog.text
    torch.cuda.empty_cache()


def test_a_failed_compilation_falls_back_to_uncompiled_graphs(load_model, caplog, monkeypatch):
    def raise_compiler_error(*_):
        raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr(graphs, "compile_layer_function", lambda _: raise_compiler_error)
    options = replace(get_options("cpu"), compile_layers=True)
    assert_replayed(assert_matches_eager(load_model, "bert", "cpu", "float32", options))
    assert "Failed to find C compiler). Continuing with uncompiled layers" in caplog.text


@pytest.mark.cuda
def test_compiled_layers_match_the_eager_path_and_fill_the_cache(load_model, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "default"))
    encoder = assert_matches_eager(load_model, "bert", "cuda", "bfloat16", GraphOptions(True, tmp_path / "cache"), 1)
    assert_replayed(encoder)
    assert all(runner.is_compiled for runner in encoder.graph_runners.values())
    assert list((tmp_path / "cache").rglob("*.py"))


def test_shapes_beyond_the_graph_limit_run_eagerly(load_model, monkeypatch):
    monkeypatch.setattr(graphs, "MAX_GRAPH_COUNT", 1)
    encoder = assert_matches_eager(load_model, "bert", "cpu", "float32", get_options("cpu"))
    assert len(encoder.graph_runners["trained"].passes) == 1


@pytest.mark.parametrize(("device", "dtype"), [("cpu", "float32"), CUDA_DTYPES[1]])
def test_checkpointed_layers_and_prediction_run_eagerly(load_model, device, dtype):
    encoder = create_encoder(load_model("deberta-v2"), 1, getattr(torch, dtype)).to(device)
    encoder.checkpoint_layers()
    encoder.enable_graphs(get_options(device))
    encoder(pack_rows([0], device))
    assert not encoder.graph_runners["frozen"].passes
    encoder.train()(pack_rows([0], device)).sum().backward()
    assert [name for name, runner in encoder.graph_runners.items() if runner.passes] == ["frozen"]


def test_a_backward_pass_with_overwritten_activations_is_refused(load_model):
    encoder = create_encoder(load_model("bert")).train()
    encoder.enable_graphs(get_options("cpu"))
    first_states, _ = (encoder(pack_rows([row], "cpu")) for row in range(2))
    with pytest.raises(RuntimeError, match="later forward pass"):
        first_states.sum().backward()


@pytest.mark.cuda
@pytest.mark.parametrize("architecture", ["bert", "modernbert", "deberta-v2", "mpnet"])
def test_prediction_and_replayed_passes_never_wait_for_the_device(load_model, architecture):
    encoder = create_encoder(load_model(architecture), 1, torch.bfloat16).cuda().train()
    encoder.enable_graphs(GraphOptions())
    encoder(pack_rows([0, 1], "cuda")).sum().backward()
    torch.cuda.set_sync_debug_mode("error")
    try:
        encoder(pack_rows([1, 0], "cuda")).sum().backward()
        with torch.no_grad():
            encoder.eval()(pack_rows(np.arange(24), "cuda"))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_replayed(encoder)
