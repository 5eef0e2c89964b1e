"""Compiles encoder layers, for fits that are long enough to recover the compilation time."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch.fx.experimental import _config as shape_config

from foldstack.nn.layers import LayerFunction

MIN_LAYER_PASSES = 80_000
"""The break-even number of forward and backward passes through one layer, with an empty cache: see docs/gpu.md."""
MAX_LAYER_VARIANTS = 64
"""Layers compile separately by attention window, dropout, dtype and gradient mode, which exceeds torch's limit of 8."""


def should_compile(pass_count: int, trained_layer_count: int) -> bool:
    """Return whether `pass_count` forward and backward passes in this process recover the compilation time."""
    return pass_count * trained_layer_count >= MIN_LAYER_PASSES


def compile_layer_function(run_layer: LayerFunction) -> LayerFunction:
    """Compile for any token count. A layer is an argument, so that all layers of one kind share their kernels."""
    return torch.compile(run_layer, dynamic=True)


@contextmanager
def configure_compiler(cache_directory: Path | None) -> Iterator[None]:
    """Apply the settings for calls of compiled layers. `cache_directory` stays in effect for the process."""
    if cache_directory:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache_directory.resolve())
    # Duck shaping assumes that sizes which are equal in the first batch always are, and recompiles when they differ.
    shape_settings = shape_config.patch(use_duck_shape=False)  # type: ignore[attr-defined]
    with torch._dynamo.config.patch(recompile_limit=MAX_LAYER_VARIANTS), shape_settings:
        yield
