"""Measures errors against transformers' padded model in fp32: `python -m benchmarks.gpu.accuracy BACKBONE`."""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.gpu.workloads import BATCH_SIZE, create_texts, send_result
from foldstack.nn.devices import get_compute_dtype
from foldstack.nn.encoder import PackedEncoder, PaddedEncoder
from foldstack.nn.graphs import GraphOptions
from foldstack.nn.packing import PackedTokens
from foldstack.nn.pretrained import load_pretrained

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def accumulate_batches(backbone: Path, loop: str, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Return the states of four batches and their accumulated gradient, with a weight update midway."""
    encoder_class = PaddedEncoder if loop == "transformers" else PackedEncoder
    encoder = encoder_class(load_pretrained(backbone)[0], dtype=dtype).to(DEVICE).train()
    if isinstance(encoder, PackedEncoder) and loop != "eager" and DEVICE.type == "cuda":
        encoder.enable_graphs(GraphOptions(compile_layers=loop == "compiled"))
    weights, outputs = [weight for weight in encoder.parameters() if weight.requires_grad], []
    texts = create_texts("medium", BATCH_SIZE)
    # The last two batches replay the first one's graph with other offsets.
    for index, batch in enumerate([texts, texts[:5], texts[::-1], [text[:-1] for text in texts]]):
        if index == 2:
            torch._foreach_mul_([weight.detach() for weight in weights], 0.9)
        states = encoder(PackedTokens.from_arrays(np.concatenate(batch), np.array(list(map(len, batch))), DEVICE))
        states.sin().mean(0).sum().backward()
        outputs.append(states.detach())
    for runner in getattr(encoder, "graph_runners", {}).values():
        if not runner.is_enabled or runner.is_compiled != runner.options.compile_layers:
            sys.exit("The graphs fell back, so the errors would be of another path.")
    return torch.cat(outputs), torch.cat([weight.grad.flatten() for weight in weights if weight.grad is not None])


def measure_errors(backbone: Path) -> None:
    expected_states, expected_gradient = accumulate_batches(backbone, "transformers", torch.float32)
    for loop in ("transformers", "eager", "graphs", "compiled"):
        states, gradient = accumulate_batches(backbone, loop, get_compute_dtype(DEVICE))
        send_result(
            loop=loop,
            states=((states - expected_states).norm() / expected_states.norm()).item(),
            gradient=((gradient - expected_gradient).norm() / expected_gradient.norm()).item(),
        )
        torch.cuda.empty_cache()


if __name__ == "__main__":
    measure_errors(Path(sys.argv[1]))
