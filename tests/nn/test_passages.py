import numpy as np
import pytest
import torch

from foldstack.nn import attention, passages
from foldstack.nn.encoder import PackedEncoder
from foldstack.nn.packing import PackedTokens
from foldstack.nn.passages import PassageKVCache, TokenizedPassage
from foldstack.nn.pretrained import load_pretrained
from tests import tiny

CPU = torch.device("cpu")
PASSAGE_A = TokenizedPassage("a", np.arange(10, 40), np.array([20, 10]))
PASSAGE_B = TokenizedPassage("b", np.arange(50, 55), np.array([5]))


@pytest.fixture(scope="module")
def backbone_directory(tmp_path_factory):
    return tiny.save_encoder(tmp_path_factory.mktemp("bert"))


def load_model(backbone_directory):
    model, _ = load_pretrained(backbone_directory)
    torch.manual_seed(0)
    for weight in model.encoder.parameters():  # At the default scale attention is almost uniform.
        if weight.ndim > 1:
            torch.nn.init.normal_(weight, std=0.2)
    return model


def run_reference(model, text, passage):
    """Run `model` on `passage` and `text` as one sequence, where only `text` attends across windows."""
    lengths = torch.tensor([*passage.lengths, len(text)])
    window_ids = torch.repeat_interleave(lengths)
    mask = (window_ids[:, None] == window_ids) | (window_ids[:, None] == window_ids[-1])
    positions = torch.cat([torch.arange(length) for length in lengths])
    ids = torch.tensor([*passage.ids, *text])
    return model(ids[None], attention_mask=mask[None, None], position_ids=positions[None])[0][0, -len(text) :]


@pytest.mark.parametrize("query_count", [1, 4096])
@pytest.mark.parametrize("max_stored_scores", [0, attention.MAX_STORED_SCORES])
def test_a_text_attends_only_to_itself_and_its_passage(backbone_directory, monkeypatch, query_count, max_stored_scores):
    monkeypatch.setattr(passages, "CPU_QUERY_COUNT", query_count)
    monkeypatch.setattr(attention, "MAX_STORED_SCORES", max_stored_scores)
    texts, text_passages = [np.arange(60, 64), np.arange(70, 79), np.arange(80, 83)], [PASSAGE_A, PASSAGE_A, PASSAGE_B]
    encoder, reference = PackedEncoder(load_model(backbone_directory)).train(), load_model(backbone_directory)
    packed = PackedTokens.from_arrays(np.concatenate(texts), np.array([4, 9, 3]), CPU)
    get_attention = PassageKVCache(encoder, 1, CPU).prepare_attention(packed.sequences, text_passages, step=0)
    states = encoder.run_trained_layers(
        encoder.run_frozen_layers(packed), packed.sequences, get_attention=get_attention
    )
    expected = torch.cat([run_reference(reference, *row) for row in zip(texts, text_passages, strict=True)])
    torch.testing.assert_close(states, expected, atol=1e-4, rtol=1e-4)
    assert encoder.training


def test_a_passage_is_encoded_only_when_needed_and_stale_and_its_frozen_layers_once(backbone_directory):
    encoder = PackedEncoder(load_model(backbone_directory), frozen_layer_count=1)
    cache, frozen_steps, encoded_steps = PassageKVCache(encoder, refresh_interval=3, device=CPU), [], []
    encoder.layers[0].register_forward_hook(lambda *_: frozen_steps.append(step))
    encoder.perturbation_point.register_forward_hook(lambda *_: encoded_steps.append(step))
    sequences = PackedTokens.from_arrays(np.arange(5), np.array([5]), CPU).sequences
    for step, passage in enumerate(
        [PASSAGE_A, PASSAGE_A, PASSAGE_B, PASSAGE_A, PASSAGE_A, PASSAGE_A, PASSAGE_A, PASSAGE_B]
    ):
        cache.prepare_attention(sequences, [passage], step)
    assert (frozen_steps, encoded_steps) == ([0, 2], [0, 2, 3, 6, 7])


def test_the_cache_is_bounded_and_evicts_the_least_recently_used(monkeypatch):
    monkeypatch.setattr(passages, "MAX_CACHE_BYTES", 100)
    cache = passages.LRUCache()
    for key in "abac":
        cache.get_or_compute(key, lambda: torch.zeros(10))
    assert list(cache.entries) == ["a", "c"]
