"""The poolings that a sentence-transformers model names in `1_Pooling/config.json`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from foldstack.errors import FoldstackError
from foldstack.nn.devices import to_device
from foldstack.nn.packing import get_positions, get_segment_ids
from foldstack.nn.pooling import segment_max, segment_sum

_MODE_FLAGS = frozendict(
    cls="pooling_mode_cls_token",
    max="pooling_mode_max_tokens",
    mean="pooling_mode_mean_tokens",
    mean_sqrt_len_tokens="pooling_mode_mean_sqrt_len_tokens",
    weightedmean="pooling_mode_weightedmean_tokens",
    lasttoken="pooling_mode_lasttoken",
)


@dataclass(frozen=True)
class SentencePooling:
    modes: tuple[str, ...]
    """Their results are concatenated."""
    skipped_token_count: int = 0
    """The tokens at the start of each row that only `cls` reads."""

    @classmethod
    def read(cls, backbone: str, prefix_token_count: int, version: int) -> Self:
        """`prefix_token_count` includes the start token. Bundles with `version` 1 were fitted on `cls` or `mean`."""
        path = Path(backbone) / "1_Pooling" / "config.json"
        config = json.loads(path.read_bytes()) if path.exists() else {}
        modes = config.get("pooling_mode") or [mode for mode, flag in _MODE_FLAGS.items() if config.get(flag)] or "mean"
        if version == 1:
            return cls(("cls",) if modes == "cls" or config.get(_MODE_FLAGS["cls"]) else ("mean",))
        modes = (modes,) if isinstance(modes, str) else tuple(modes)
        enabled_flags = (key for key, value in config.items() if key.startswith("pooling_mode_") and value)
        if unknown := sorted({*modes, *enabled_flags} - {*_MODE_FLAGS, *_MODE_FLAGS.values()}):
            raise FoldstackError(
                f'{path} names the pooling "{unknown[0]}", but `kind: frozen` supports only {", ".join(_MODE_FLAGS)}. '
                "Choose another `backbone`."
            )
        return cls(modes, 0 if config.get("include_prompt", True) else prefix_token_count)

    def pool_states(self, states: Tensor, window_lengths: np.ndarray, row_lengths: np.ndarray) -> Tensor:
        """(tokens, width) -> (rows, width * modes). The `cls` or `lasttoken` of several windows is their mean."""
        positions, row_of_token = get_positions(window_lengths), get_segment_ids(row_lengths)
        is_last = positions == np.repeat(window_lengths - 1, window_lengths)
        is_pooled = is_last | (get_positions(row_lengths) >= self.skipped_token_count)
        masks = {"cls": positions == 0, "lasttoken": is_last}
        vectors = []
        for mode in self.modes:
            indices = np.flatnonzero(masks.get(mode, is_pooled))
            selected, rows = states[to_device(indices, states.device)], to_device(row_of_token[indices], states.device)
            if mode == "max":
                vectors.append(segment_max(selected, rows, len(row_lengths)))
                continue
            weights = positions[indices] + 1 if mode == "weightedmean" else np.ones(len(indices))
            weight_column = to_device(weights.astype(np.float32)[:, None], states.device)
            weight_sums = segment_sum(weight_column, rows, len(row_lengths))
            divisors = weight_sums.sqrt() if mode == "mean_sqrt_len_tokens" else weight_sums
            vectors.append(segment_sum(selected * weight_column, rows, len(row_lengths)) / divisors)
        return torch.cat(vectors, dim=1)
