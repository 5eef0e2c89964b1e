"""`kind: frozen` pools as the backbone's `1_Pooling/config.json` specifies."""

import numpy as np
import pytest
import tokenizers
import torch
import transformers

from foldstack.config.models import FrozenSettings
from foldstack.data.rows import Rows
from foldstack.errors import FoldstackError
from foldstack.models.base import RuntimeOptions, create_feature_extractor
from foldstack.models.features import embedding
from foldstack.models.features.sentence_pooling import SentencePooling
from tests.hub.replicas import write_json

QWEN3, MINILM = "Qwen/Qwen3-Embedding-0.6B", "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["The swarm hangs from a nearby branch in a tight cluster.", "A lock.", "Salmon hatch under the stones."]


@pytest.fixture(autouse=True)
def full_precision(monkeypatch):
    monkeypatch.setattr(embedding, "get_compute_dtype", lambda device: torch.float32)


def extract_embeddings(options):
    extractor = create_feature_extractor("embedding", options, RuntimeOptions())
    return np.array(extractor.extract_columns(Rows.from_columns({"text": TEXTS}))["vector"].flatten().to_pylist())


def embed_texts(directory, prefix=""):
    settings = FrozenSettings(kind="frozen", backbone=str(directory), prefix=prefix)
    return extract_embeddings(settings.get_features(None, False, True)["embedding"].options)


def assert_pools_like(embeddings, directory, pool, prefix=""):
    """`pool` reduces the (tokens, width) states that transformers computes for one text."""
    model = transformers.AutoModel.from_pretrained(directory).requires_grad_(False)
    encodings = tokenizers.Tokenizer.from_file(str(directory / "tokenizer.json")).encode_batch(
        [prefix + text for text in TEXTS]
    )
    expected = [pool(model(torch.tensor([encoding.ids])).last_hidden_state[0].numpy()) for encoding in encodings]
    np.testing.assert_allclose(embeddings.reshape(len(TEXTS), -1), expected, atol=1e-4)


def test_decoder_embedding_is_the_state_of_its_last_token(hub):
    directory = hub.get_replica(QWEN3)
    assert_pools_like(embed_texts(directory), directory, lambda states: states[-1])


def test_bundle_that_was_fitted_on_the_mean_still_gets_the_mean(hub):
    directory = hub.get_replica(QWEN3)
    embeddings = extract_embeddings({"backbone": str(directory), "prefix": "", "max_length": None})
    assert_pools_like(embeddings, directory, lambda states: states.mean(0))


@pytest.mark.parametrize(
    ("config", "pool"),
    [
        ({"pooling_mode_cls_token": True}, lambda states: states[0]),
        ({"pooling_mode_max_tokens": True}, lambda states: states.max(0)),
        ({"pooling_mode_mean_sqrt_len_tokens": True}, lambda states: states.sum(0) / len(states) ** 0.5),
        ({"pooling_mode": "weightedmean"}, lambda states: np.average(states, 0, np.arange(len(states)) + 1)),
        ({"pooling_mode": ["cls", "mean"]}, lambda states: [*states[0], *states.mean(0)]),
        ({"pooling_mode": "mean", "include_prompt": False}, lambda states: states[3:].mean(0)),  # [CLS] the queen
    ],
)
def test_each_pooling_mode_matches_its_definition(hub, config, pool):
    directory = hub.get_replica(MINILM).copy("model")
    write_json(directory / "1_Pooling/config.json", config)
    assert_pools_like(embed_texts(directory, "the queen "), directory, pool, "the queen ")


def test_last_tokens_of_several_windows_are_averaged():
    states = torch.tensor([[1.0], [2.0], [3.0], [10.0], [5.0], [7.0]])
    pooled = SentencePooling(("lasttoken",)).pool_states(states, np.array([2, 2, 2]), np.array([4, 2]))
    assert pooled.tolist() == [[6.0], [7.0]]


def test_unknown_pooling_mode_is_rejected(hub):
    directory = hub.get_replica(MINILM).copy("model")
    write_json(directory / "1_Pooling/config.json", {"pooling_mode_latent": True})
    with pytest.raises(FoldstackError, match='names the pooling "pooling_mode_latent"'):
        embed_texts(directory)
