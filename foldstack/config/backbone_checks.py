"""Validates settings against a backbone's `config.json`, so that an unsupported combination fails before training."""

from typing import TYPE_CHECKING

from foldstack.config.base import BackboneConfig
from foldstack.errors import FoldstackError
from foldstack.nn.architectures import ABSOLUTE_POSITION_TYPES, SHARED_LAYER_TYPES, get_layer_count

if TYPE_CHECKING:
    from foldstack.config.networks import TransformerSettings

_GENERATIVE_CLASS_SUFFIXES = ("ForCausalLM", "ForConditionalGeneration", "LMHeadModel", "MTModel")


def check_transformer_backbone(settings: TransformerSettings, backbone_config: BackboneConfig) -> None:
    """Raise `FoldstackError` if the backbone is not a supported encoder, or does not support `settings`."""
    check_encoder(backbone_config)
    model_type, layer_count = backbone_config["model_type"], get_layer_count(backbone_config)
    if settings.passage == "shared" and model_type not in ABSOLUTE_POSITION_TYPES:
        raise FoldstackError(
            f"passage: shared requires an encoder with absolute positions ({', '.join(ABSOLUTE_POSITION_TYPES)}), "
            f"but the backbone's model_type is {model_type}. Use passage: concat, or another backbone."
        )
    if settings.frozen_layers and model_type in SHARED_LAYER_TYPES:
        raise FoldstackError(
            f"frozen_layers is {settings.frozen_layers}, but the layers of {model_type} share their weights. "
            "Set it to 0."
        )
    if layer_count is not None and settings.frozen_layers >= layer_count:
        raise FoldstackError(
            f"frozen_layers is {settings.frozen_layers}, but the backbone has {layer_count} layers. "
            f"Freeze at most {layer_count - 1}, or use kind: frozen."
        )


def check_encoder(backbone_config: BackboneConfig) -> None:
    """Raise `FoldstackError` unless the backbone is an encoder that transformers can load without remote code."""
    model_type = backbone_config.get("model_type")
    if model_type is None:
        raise FoldstackError("The backbone's config.json has no model_type. Save the model again with save_pretrained.")
    class_names = backbone_config.get("architectures") or ()
    is_generative = any(name.endswith(_GENERATIVE_CLASS_SUFFIXES) for name in class_names)
    if is_generative or backbone_config.get("is_encoder_decoder") or backbone_config.get("is_decoder"):
        raise FoldstackError(
            f"The backbone ({model_type}) generates text. "
            "Choose an encoder, such as BERT, RoBERTa, DeBERTa or ModernBERT."
        )
    if "AutoModel" in backbone_config.get("auto_map", ()):
        raise FoldstackError(
            f"The backbone ({model_type}) requires its own code (auto_map in config.json), which foldstack never "
            "executes. Choose an encoder that transformers supports."
        )
