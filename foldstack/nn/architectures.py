"""Properties of an encoder, read from its `config.json`. Imports only the standard library."""

from collections.abc import Mapping
from typing import Any

type BackboneConfig = Mapping[str, Any]

ABSOLUTE_POSITION_TYPES = ("bert", "camembert", "distilbert", "electra", "roberta", "xlm-roberta")
"""Packed model types whose attention has no position term, so that it can use keys from another sequence."""
_PACKED_TYPES = (*ABSOLUTE_POSITION_TYPES, "modernbert", "mpnet")
SHARED_LAYER_TYPES = ("albert",)

_POSITION_OFFSET_TYPES = ("camembert", "longformer", "mpnet", "roberta", "xlm-roberta", "xlm-roberta-xl")


def supports_packing(config: BackboneConfig) -> bool:
    """Return whether the encoder's layers can run on packed tokens."""
    if config["model_type"] != "deberta-v2":
        return config["model_type"] in _PACKED_TYPES
    # DeBERTa-v3 has this model type too. The convolution of DeBERTa-v2 would mix adjacent sequences.
    return bool(
        config.get("relative_attention")
        and config.get("share_att_key")
        and config.get("position_buckets", -1) > 0
        and all(term in (config.get("pos_att_type") or ()) for term in ("c2p", "p2c"))
        and not config.get("conv_kernel_size")
    )


def get_position_offset(config: BackboneConfig) -> int:
    """Return the first token's position id. RoBERTa and its descendants start at `pad_token_id + 1`."""
    return config.get("pad_token_id", 1) + 1 if config["model_type"] in _POSITION_OFFSET_TYPES else 0


def get_max_length(config: BackboneConfig, requested_length: int | None = None) -> int:
    """Return the maximum token count of a sequence.

    `requested_length` can exceed the pretrained length only if the encoder's positions are purely relative.
    """
    pretrained_length = config.get("max_position_embeddings", 512) - get_position_offset(config)
    if requested_length is None:
        return pretrained_length
    return min(requested_length, pretrained_length) if config.get("position_biased_input", True) else requested_length


def get_layer_count(config: BackboneConfig) -> int | None:
    return next((config[key] for key in ("num_hidden_layers", "n_layers", "n_layer") if key in config), None)
