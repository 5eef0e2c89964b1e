"""Loads a Hugging Face model from a directory: in fp32, without log output, and without running its remote code."""

from pathlib import Path
from typing import Any

import torch
import transformers

from foldstack.errors import FoldstackError


def load_pretrained(directory: str | Path, auto_class: str = "AutoModel", dropout: float = 0.0) -> tuple[Any, set[str]]:
    """Return the model, and the names of the parameters outside its encoder that are missing from the checkpoint."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        config = transformers.AutoConfig.from_pretrained(directory, trust_remote_code=False)
        dropout_keys = [key for key, value in config.to_dict().items() if "dropout" in key and type(value) is float]
        config.update(dict.fromkeys(dropout_keys, dropout))
        model, loading_info = getattr(transformers, auto_class).from_pretrained(
            directory, config=config, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
    except (OSError, ValueError) as error:
        raise FoldstackError(
            f"Cannot load the backbone in {directory}: {str(error).splitlines()[0]} "
            "Choose an encoder that transformers supports without custom code."
        ) from error
    if getattr(model.base_model, "pooler", None) is not None:
        model.base_model.pooler = None
    encoder_parameter_ids = set(map(id, model.base_model.parameters()))
    missing = {name: weight for name, weight in model.named_parameters() if name in loading_info["missing_keys"]}
    if missing_encoder_names := [name for name, weight in missing.items() if id(weight) in encoder_parameter_ids]:
        raise FoldstackError(
            f"The backbone in {directory} lacks {len(missing_encoder_names)} of its weights, such as "
            f"{missing_encoder_names[0]}. Check that its config.json matches its weight files."
        )
    return model, set(missing)
