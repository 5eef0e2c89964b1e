import pytest
import torch

from foldstack.nn import attention, layers
from foldstack.nn.pretrained import load_pretrained
from tests import tiny


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: requires a CUDA GPU")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("Capturing CUDA graphs requires a CUDA GPU")


@pytest.fixture(scope="module")
def load_model(tmp_path_factory):
    root = tmp_path_factory.mktemp("encoders")

    def load_model(architecture, **options):
        if not (root / architecture).exists():
            tiny.save_encoder(root / architecture, architecture, layer_count=3)
        model, _ = load_pretrained(root / architecture, **options)
        torch.manual_seed(0)
        for weight in model.parameters():  # At the default scale attention is almost uniform, which would hide errors.
            if weight.ndim > 1:
                torch.nn.init.normal_(weight, std=0.2)
        return model

    return load_model


def simulate_varlen_attn(query, key, value, query_offsets, key_offsets, max_q, max_k, *, scale, window_size):
    """Compute what torch documents for `varlen_attn`, which runs only on a GPU."""
    torch._assert_async(query_offsets[-1] == len(query))
    torch._assert_async(query_offsets.diff().max() <= max_q)
    position = torch.arange(len(query))
    sequence, distance = (position[:, None] >= query_offsets).sum(1), position - position[:, None]
    mask = sequence[:, None] == sequence
    if window_size != (-1, -1):
        mask &= (-distance <= window_size[0]) & (distance <= window_size[1])
    scores = torch.einsum("qhd,khd->hqk", query, key) * scale
    return torch.einsum("hqk,khd->qhd", scores.where(mask, -torch.inf).softmax(-1), value)


@pytest.fixture
def simulated_flash_attention(monkeypatch):
    monkeypatch.setattr(attention, "varlen_attn", simulate_varlen_attn)
    monkeypatch.setattr(layers, "has_flash_attention", lambda *_: True)
