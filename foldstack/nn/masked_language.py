"""Masked-language modeling with a packed encoder. Logits are computed only for the masked tokens."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutputWithPoolingAndCrossAttentions

from foldstack.nn.encoder import create_encoder
from foldstack.nn.packing import PackedTokens


def mask_tokens(
    ids: np.ndarray,
    is_maskable: np.ndarray,
    mask_fraction: float,
    mask_id: int,
    vocabulary_size: int,
    generator: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Apply BERT's corruption to `mask_fraction` of the maskable tokens. Return the new ids and the targets' mask."""
    is_target, draws = is_maskable & (generator.random(len(ids)) < mask_fraction), generator.random(len(ids))
    random_ids = generator.integers(vocabulary_size, size=len(ids))
    replacements = np.select([draws < 0.8, draws < 0.9], [mask_id, random_ids], ids)
    return np.where(is_target, replacements, ids), is_target


class MaskedLanguageModel(nn.Module):
    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        super().__init__()
        self.encoder, self.model = create_encoder(model.base_model, dtype=dtype), model

    def forward(self, packed: PackedTokens, target_indices: Tensor, target_ids: Tensor) -> Tensor:
        """Return the summed cross-entropy of the tokens at `target_indices`."""
        states = self.encoder(packed, output_indices=target_indices).index_select(0, target_indices)
        # Each architecture names its head differently, so call the full model with its encoder's output substituted.
        base_model = self.encoder.model
        output = BaseModelOutputWithPoolingAndCrossAttentions(last_hidden_state=states[None])
        base_model.forward = lambda *_, **__: output
        try:
            with self.encoder.enable_autocast(states.device):
                logits = self.model(input_ids=target_ids[None]).logits.squeeze(0)
        finally:
            del base_model.forward
        return nn.functional.cross_entropy(logits.float(), target_ids, reduction="sum")
