"""Adapts a backbone to the training texts by masked language modeling, which uses no labels."""

from pathlib import Path

import numpy as np
import torch
import transformers
from torch import Tensor

from foldstack.config.backbone_checks import check_encoder
from foldstack.data.rows import Rows
from foldstack.errors import FoldstackError
from foldstack.models.base import RuntimeOptions
from foldstack.models.features.tokens import TokenExtractor
from foldstack.models.token_columns import concatenate_lists, get_list_lengths
from foldstack.models.tokenizer import NO_CHARACTER, read_backbone_config
from foldstack.nn.devices import get_compute_dtype, to_device
from foldstack.nn.masked_language import MaskedLanguageModel, mask_tokens
from foldstack.nn.packing import PackedTokens
from foldstack.nn.pretrained import load_pretrained
from foldstack.nn.training import TrainingOptions, TrainingStage, train_module

SEED = 0
NEW_HEAD_LEARNING_RATE = 1e-3
"""For the weights of the language-model head that are missing from the checkpoint."""


def pretrain_backbone(
    rows: Rows,
    output_directory: Path,
    run: RuntimeOptions,
    *,
    backbone: str,
    epochs: float,
    batch_size: int,
    learning_rate: float,
    masked: float,
) -> None:
    """Train `backbone` to predict the fraction `masked` of the tokens of `rows`, and save it with its tokenizer."""
    check_encoder(read_backbone_config(backbone))
    tokenizer = transformers.AutoTokenizer.from_pretrained(backbone, trust_remote_code=False)
    if tokenizer.mask_token_id is None:
        raise FoldstackError(
            f"The tokenizer in {backbone} has no mask token. Remove `pretraining`, or choose another `backbone`."
        )
    columns = TokenExtractor(run, {"backbone": backbone, "max_length": None}).extract_columns(rows)
    token_rows = Rows.from_columns({name: columns[name] for name in ("ids", "character_indices", "lengths")})
    token_counts, vocabulary_size = get_list_lengths(token_rows, "ids"), len(tokenizer)
    masked_tokens_per_row = masked * token_counts.mean()

    torch.set_num_threads(run.threads)
    torch.manual_seed(SEED)
    device = torch.device(run.device)
    model, missing_names = load_pretrained(backbone, "AutoModelForMaskedLM")
    module = MaskedLanguageModel(model, get_compute_dtype(device)).to(device)

    def mask_row(row_index: int, step: int) -> tuple[np.ndarray, np.ndarray]:
        ids = token_rows.get_values("ids", row_index)
        is_text = token_rows.get_values("character_indices", row_index) != NO_CHARACTER
        generator = np.random.default_rng([SEED, step, row_index])
        return mask_tokens(ids, is_text, masked, tokenizer.mask_token_id, vocabulary_size, generator)

    def compute_loss(row_indices: np.ndarray, step: int) -> Tensor:
        row_indices = row_indices[np.argsort(token_counts[row_indices], kind="stable")]
        masked_rows = [mask_row(row_index, step) for row_index in row_indices]
        ids, is_target = map(np.concatenate, zip(*masked_rows, strict=True))
        packed = PackedTokens.from_arrays(ids, concatenate_lists(token_rows, "lengths", row_indices), device)
        target_positions = to_device(np.flatnonzero(is_target), device)
        target_ids = to_device(concatenate_lists(token_rows, "ids", row_indices)[is_target], device)
        return module(packed, target_positions, target_ids) / masked_tokens_per_row

    learning_rates = {
        parameter: NEW_HEAD_LEARNING_RATE if name in missing_names else learning_rate
        for name, parameter in model.named_parameters()
    }
    train_module(
        module,
        learning_rates,
        [TrainingStage(compute_loss, token_counts)],
        TrainingOptions(epochs, batch_size),
        SEED,
        loss_scaling=module.encoder.dtype == torch.float16,
        scratch_directory=run.scratch_directory,
    )
    model.save_pretrained(output_directory)
    tokenizer.save_pretrained(output_directory)
