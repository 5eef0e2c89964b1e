"""Tiny random encoders, so that tests need no download."""

import string
from itertools import product
from pathlib import Path

import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import AutoConfig, AutoModel, PreTrainedTokenizerFast, logging

WIDTH = 32
SPECIAL_TOKENS = {
    "cls_token": "[CLS]",
    "pad_token": "[PAD]",
    "sep_token": "[SEP]",
    "unk_token": "[UNK]",
    "mask_token": "[MASK]",
}


def save_encoder(directory, architecture="bert", *, layer_count=2, max_length=64) -> Path:
    """Save an encoder for sequences of `max_length` tokens. `architecture` is a Hugging Face `model_type`."""
    tokenizer = _create_tokenizer(has_token_types=architecture in ("bert", "electra", "albert"))
    sizes = {
        "vocab_size": len(tokenizer),
        "pad_token_id": tokenizer.pad_token_id,
        "max_position_embeddings": max_length + 2 * (architecture in ("roberta", "xlm-roberta", "mpnet")),
        "hidden_size": WIDTH,
        "num_hidden_layers": layer_count,
        "num_attention_heads": 2,
        "hidden_dim" if architecture == "distilbert" else "intermediate_size": 2 * WIDTH,
    }
    overrides = {
        "albert": {"embedding_size": WIDTH // 2},
        "electra": {"embedding_size": WIDTH // 2},
        "roberta": {"type_vocab_size": 1},
        "xlm-roberta": {"type_vocab_size": 1},
        "modernbert": {"local_attention": 8, "global_attn_every_n_layers": 2}
        | {"cls_token_id": 0, "bos_token_id": 0, "sep_token_id": 2, "eos_token_id": 2},
        "deberta-v2": {"relative_attention": True, "position_biased_input": False, "position_buckets": 16}
        | {"pos_att_type": ["p2c", "c2p"], "norm_rel_ebd": "layer_norm", "share_att_key": True},
    }
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = AutoModel.from_config(AutoConfig.for_model(architecture, **sizes, **overrides.get(architecture, {})))
    logging.disable_progress_bar()
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return Path(directory)


def _create_tokenizer(has_token_types):
    """Return a WordPiece tokenizer on single characters and pairs of letters."""
    pieces = [*string.ascii_lowercase, *string.digits, *map("".join, product(string.ascii_lowercase, repeat=2))]
    vocabulary = [*SPECIAL_TOKENS.values(), *string.punctuation, *pieces, *(f"##{piece}" for piece in pieces)]
    tokenizer = Tokenizer(models.WordPiece({token: index for index, token in enumerate(vocabulary)}, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1" if has_token_types else "[CLS] $A [SEP] [SEP] $B [SEP]",
        special_tokens=[("[CLS]", 0), ("[SEP]", 2)],
    )
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, **SPECIAL_TOKENS)
