"""A cache of each token's hidden state after the frozen layers, which is the same for every fold, seed and epoch."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
lazy import torch

from foldstack.data.rows import Rows, build_list_column
from foldstack.models.base import FeatureExtractor, RuntimeOptions
from foldstack.models.token_columns import get_list_lengths, pack_tokens
from foldstack.models.tokenizer import read_backbone_config
from foldstack.nn.architectures import supports_packing

# Lazy, so that a job in which `should_precompute` is false never imports torch.
lazy from foldstack.nn.devices import get_compute_dtype, map_batches
lazy from foldstack.nn.encoder import PackedEncoder
lazy from foldstack.nn.int8 import quantize_layers
lazy from foldstack.nn.packing import get_positions
lazy from foldstack.nn.pretrained import load_pretrained

MAX_CACHE_BYTES = 8 * 10**9


class HiddenStateExtractor(FeatureExtractor):
    """Column: `values`, float32 of shape (tokens, width)."""

    def __init__(self, run: RuntimeOptions, options: Mapping[str, Any]) -> None:
        super().__init__(run, options)
        self.backbone: str = options["backbone"]
        self.frozen_layer_count: int = options["layers"]
        self.precision: str = options["precision"]

    @cached_property
    def _device(self) -> torch.device:
        return torch.device(self.run.device)

    @cached_property
    def _encoder(self) -> PackedEncoder:
        model, _ = load_pretrained(self.backbone)
        dtype = get_compute_dtype(self._device, self.precision)
        encoder = PackedEncoder(model, self.frozen_layer_count, dtype).eval().to(self._device)
        if self.run.int8:
            quantize_layers(encoder.layers[: self.frozen_layer_count])
        return encoder

    def should_precompute(self, rows: Rows) -> bool:
        """Cache only on a CPU: a GPU recomputes the states faster than they can be transferred to it."""
        config = read_backbone_config(self.backbone)
        if self.run.device.partition(":")[0] != "cpu" or not supports_packing(config):
            return False
        bytes_per_token = 4 * (config.get("hidden_size") or config["dim"])
        return bytes_per_token * get_list_lengths(rows, "tokens.ids").sum() <= MAX_CACHE_BYTES

    def extract_columns(self, rows: Rows) -> dict[str, pa.Array]:
        torch.set_num_threads(self.run.threads)
        token_counts = get_list_lengths(rows, "tokens.ids")
        row_offsets = np.cumsum(token_counts) - token_counts
        states = np.empty((token_counts.sum(), self._encoder.width), np.float32)

        def compute_states(row_indices: np.ndarray) -> np.ndarray:
            return self._encoder.run_frozen_layers(pack_tokens(rows, row_indices, self._device)).cpu().numpy()

        order = np.argsort(token_counts, kind="stable")
        for row_indices, batch_states in map_batches(compute_states, order, token_counts, self._device):
            lengths = token_counts[row_indices]
            states[np.repeat(row_offsets[row_indices], lengths) + get_positions(lengths)] = batch_states
        return {"values": build_list_column(states, token_counts)}
