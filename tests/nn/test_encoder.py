import copy

import numpy as np
import pytest
import torch

from foldstack.nn import attention, int8, layers
from foldstack.nn.architectures import get_max_length, supports_packing
from foldstack.nn.encoder import PackedEncoder, create_encoder
from foldstack.nn.packing import PackedTokens
from tests import tiny

CPU = torch.device("cpu")
PACKED_TYPES = ["bert", "roberta", "xlm-roberta", "electra", "distilbert", "modernbert", "deberta-v2", "mpnet"]
PADDED_TYPES = ["albert"]
LENGTHS = np.array([1, 7, 7, 30, 64, 3])  # ModernBERT's sliding window has a radius of 4 tokens.


@pytest.fixture
def packed():
    generator = np.random.default_rng(0)
    ids, types = generator.integers(5, 500, LENGTHS.sum()), generator.integers(0, 2, LENGTHS.sum())
    return PackedTokens.from_arrays(ids, LENGTHS, CPU, types)


def run_padded_model(model, packed):
    """Return the states that the unmodified Hugging Face `model` computes on a padded batch."""

    def pad_tokens(tokens, value=0):
        return torch.nn.utils.rnn.pad_sequence(tokens.split(LENGTHS.tolist()), batch_first=True, padding_value=value)

    mask = pad_tokens(torch.ones_like(packed.ids))
    types = {"token_type_ids": pad_tokens(packed.types)} if getattr(model.config, "type_vocab_size", 0) > 1 else {}
    return model(pad_tokens(packed.ids, model.config.pad_token_id), attention_mask=mask, **types)[0][mask.bool()]


def compute_gradients(model, states):
    (states * torch.linspace(-1, 1, states.numel()).view_as(states).mul(50).sin()).sum().backward()
    return {name: weight.grad for name, weight in model.named_parameters() if weight.grad is not None}


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=5e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("architecture", "kernel"),
    [(name, kernel) for name in PACKED_TYPES for kernel in ("unfused", "fused", "padded")]
    + [(name, "unfused") for name in PADDED_TYPES],
)
def test_outputs_and_gradients_match_the_padded_model(load_model, packed, monkeypatch, architecture, kernel):
    if kernel != "unfused":
        monkeypatch.setattr(attention, "MAX_STORED_SCORES", 0)
    if kernel == "padded":
        monkeypatch.setattr(layers, "create_attention", attention.create_padded_attention)
    reference = load_model(architecture)
    module = create_encoder(load_model(architecture)).train().requires_grad_(True)
    assert isinstance(module, PackedEncoder) == (architecture in PACKED_TYPES)
    expected, states = run_padded_model(reference, packed), module(packed)
    assert_close(states, expected)
    assert_close(compute_gradients(module.model, states), compute_gradients(reference, expected))


@pytest.mark.parametrize("architecture", ["bert", "distilbert", "modernbert"])
@pytest.mark.usefixtures("simulated_flash_attention")
def test_the_flash_attention_arguments_give_the_padded_models_result(load_model, packed, monkeypatch, architecture):
    monkeypatch.setattr(layers, "create_attention", None)
    reference = load_model(architecture)
    module = create_encoder(load_model(architecture)).train().requires_grad_(True)
    expected, states = run_padded_model(reference, packed), module(packed)
    assert_close(states, expected)
    assert_close(compute_gradients(module.model, states), compute_gradients(reference, expected))


@pytest.mark.skipif(not int8.is_supported(), reason="int8 requires AVX2")
@pytest.mark.parametrize("architecture", ["bert", "modernbert", "deberta-v2"])
@torch.no_grad()
def test_int8_is_close_to_fp32_and_independent_of_the_batch(load_model, packed, architecture):
    reference, quantized = create_encoder(load_model(architecture)), create_encoder(load_model(architecture))
    int8.quantize_layers(quantized.layers)
    states, token_count = quantized(packed), LENGTHS[:3].sum()
    assert 0 < (states - reference(packed)).abs().mean() < 0.06
    ids, types = packed.ids[:token_count].numpy(), packed.types[:token_count].numpy()
    subset_states = quantized(PackedTokens.from_arrays(ids, LENGTHS[:3], CPU, types))
    assert (subset_states - states[:token_count]).abs().mean() < 0.002


@pytest.mark.parametrize("architecture", ["bert", "roberta", "electra", "distilbert", "deberta-v2", "mpnet"])
def test_output_indices_do_not_change_the_selected_states(load_model, packed, architecture):
    indices, reference = torch.arange(0, LENGTHS.sum(), 3), load_model(architecture)
    module = create_encoder(load_model(architecture)).train().requires_grad_(True)
    expected, states = run_padded_model(reference, packed)[indices], module(packed, output_indices=indices)[indices]
    assert_close(states, expected)
    assert_close(compute_gradients(module.model, states), compute_gradients(reference, expected))


@pytest.mark.parametrize("architecture", ["bert", "modernbert", "deberta-v2", "mpnet", "albert"])
def test_checkpointing_stores_fewer_activations_and_gives_the_same_gradient(load_model, packed, architecture):
    gradients, stored_counts = [], []
    for uses_checkpointing in (False, True):
        module = create_encoder(load_model(architecture, dropout=0.1)).train()
        if uses_checkpointing:
            module.checkpoint_layers()
        embeddings, sizes = torch.zeros(LENGTHS.sum(), tiny.WIDTH, requires_grad=True), []

        def record_size(tensor, sizes=sizes):
            sizes.append(tensor.numel())
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(record_size, lambda tensor: tensor):
            states = module(packed, embeddings)
        gradients.append(compute_gradients(module, states) | {"feature_embeddings": embeddings.grad})
        stored_counts.append(sum(sizes))
    assert_close(*gradients)
    assert stored_counts[1] < stored_counts[0] / 2


@pytest.mark.parametrize("architecture", ["bert", "modernbert", "deberta-v2", "mpnet"])
def test_frozen_layers_get_no_gradient_and_no_dropout(load_model, packed, architecture):
    module = create_encoder(load_model(architecture, dropout=0.5), frozen_layer_count=2).train()
    inputs = []
    module.perturbation_point.register_forward_hook(lambda _, arguments, states: inputs.append(states))
    first_states, second_states = module(packed), module(packed)
    assert torch.equal(*inputs)
    assert not torch.equal(first_states, second_states)
    assert all(".2." in name or "final_norm" in name for name in compute_gradients(module, first_states))


def test_the_learning_rate_decays_from_the_top_layer_down(load_model):
    module = create_encoder(load_model("modernbert"))
    learning_rates = module.get_learning_rates(top_learning_rate=8.0, decay=0.5)
    blocks = [module.model.embeddings, *module.layers, module.model.final_norm]
    assert [{learning_rates[weight] for weight in block.parameters()} for block in blocks] == [{1}, {2}, {4}, {8}, {8}]


@pytest.mark.parametrize("architecture", ["bert", "modernbert", "deberta-v2"])
def test_bf16_is_close_to_fp32_and_keeps_fp32_weights(load_model, packed, architecture):
    model = load_model(architecture)
    reference, module = create_encoder(copy.deepcopy(model)), create_encoder(model, dtype=torch.bfloat16).train()
    states = module(packed, output_indices=torch.arange(LENGTHS.sum()))
    assert 0 < (states - reference(packed)).abs().mean() < 0.05
    assert {gradient.dtype for gradient in compute_gradients(module, states).values()} == {torch.float32}


def test_deberta_matches_the_padded_model_beyond_its_pretrained_length(load_model):
    module, ids = create_encoder(load_model("deberta-v2")), np.arange(5, 205)  # It was configured for 64 tokens.
    expected = load_model("deberta-v2")(torch.from_numpy(ids)[None])[0][0]
    assert_close(module(PackedTokens.from_arrays(ids, np.array([200]), CPU)), expected)


def test_deberta_v3_is_packed_and_its_variants_with_other_attention_are_padded():
    config = {"model_type": "deberta-v2", "relative_attention": True, "share_att_key": True}
    config |= {"position_buckets": 256, "pos_att_type": "p2c|c2p"}  # As in microsoft/deberta-v3-base.
    assert supports_packing(config)
    variants = [{"conv_kernel_size": 3}, {"share_att_key": False}, {"pos_att_type": None}, {"position_buckets": -1}]
    assert not any(supports_packing(config | variant) for variant in variants)


def test_only_relative_positions_allow_more_than_the_pretrained_length():
    roberta = {"model_type": "roberta", "max_position_embeddings": 514, "pad_token_id": 1}
    deberta = {"model_type": "deberta-v2", "max_position_embeddings": 512, "position_biased_input": False}
    assert [get_max_length(roberta, length) for length in (None, 128, 1024)] == [512, 128, 512]
    assert [get_max_length(deberta, length) for length in (None, 1024)] == [512, 1024]
