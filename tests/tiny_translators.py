"""Tiny translation models with random weights. Their output depends on the input and reaches EOS early."""

import io
import json
import warnings
from collections.abc import Sequence
from pathlib import Path

import sentencepiece
import torch
import transformers
from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES

CORPUS = [
    "The quick brown fox jumps over the lazy dog.",
    "She bought a red pen two years ago, and he lost it.",
    "Why do rivers run to the sea?",
    "We read the story and wrote a short summary!",
]
MODEL_OPTIONS = {
    "d_model": 32,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 32,
    "decoder_ffn_dim": 32,
    "max_position_embeddings": 512,
    "init_std": 0.2,
    "scale_embedding": True,
    "tie_word_embeddings": False,
}


def save_marian(directory: Path, language_codes: Sequence[str] = ()) -> Path:
    """Save a model in Helsinki-NLP's layout: the padding token is last, and its embedding is zero."""
    tokens = ["</s>", "<unk>", *(f">>{code}<<" for code in language_codes), *_train_sentencepiece(directory), "<pad>"]
    spm_path = str(directory / "pieces.spm")
    with warnings.catch_warnings(action="ignore"):  # The tokenizer recommends sacremoses.
        tokenizer = transformers.MarianTokenizer(spm_path, spm_path, _write_vocabulary(directory, tokens))
    pad_id = len(tokens) - 1
    config = transformers.MarianConfig(
        vocab_size=len(tokens), pad_token_id=pad_id, decoder_start_token_id=pad_id, eos_token_id=0, **MODEL_OPTIONS
    )
    model = _create_random_model(config)
    model.generation_config.bad_words_ids = [[pad_id]]
    model.final_logits_bias[0, tokenizer.unk_token_id] = -100
    _force_early_eos(model)
    return _save_model(directory, model, tokenizer)


def save_m2m100(directory: Path) -> Path:
    tokens = ["<s>", "<pad>", "</s>", "<unk>", *_train_sentencepiece(directory)]
    language_tokens = [f"__{code}__" for code in FAIRSEQ_LANGUAGE_CODES["m2m100"]]
    tokenizer = transformers.M2M100Tokenizer(
        _write_vocabulary(directory, tokens), str(directory / "pieces.spm"), additional_special_tokens=language_tokens
    )
    return _save_multilingual_model(
        directory, tokenizer, len(tokens) + len(language_tokens) + tokenizer.num_madeup_words
    )


def save_nllb(directory: Path) -> Path:
    tokens = ["<s>", "<pad>", "</s>", "<unk>", *_train_sentencepiece(directory)]
    vocabulary = {token: token_id for token_id, token in enumerate(tokens)}
    tokenizer = transformers.NllbTokenizer(vocabulary, extra_special_tokens=["eng_Latn", "deu_Latn", "fra_Latn"])
    return _save_multilingual_model(directory, tokenizer, len(tokenizer))


def save_t5(directory: Path, architecture: str = "t5") -> Path:
    """Save a model of `architecture`: CTranslate2 converts "t5", but not "longt5"."""
    tokens = ["<pad>", "</s>", "<unk>", *_train_sentencepiece(directory)]
    tokenizer = transformers.T5Tokenizer([(token, -1.0) for token in tokens], extra_ids=0)
    config = transformers.AutoConfig.for_model(
        architecture, vocab_size=len(tokens), d_model=32, d_kv=16, d_ff=32, num_layers=1, num_heads=2
    )
    config.decoder_start_token_id = 0
    model = _create_random_model(config)
    # T5 has no absolute positions to trigger EOS, so raise the output's variance until EOS occurs by chance.
    attention = model.decoder.block[0].layer[1].EncDecAttention
    attention.q.weight *= 8
    attention.o.weight *= 8
    model.shared.weight[config.eos_token_id] *= 2
    return _save_model(directory, model, tokenizer)


def _save_multilingual_model(directory, tokenizer, vocab_size):
    model = _create_random_model(transformers.M2M100Config(vocab_size=vocab_size, **MODEL_OPTIONS))
    model.lm_head.weight[tokenizer.all_special_ids] = 0
    model.lm_head.weight[len(tokenizer) :] = 0
    for attention in (model.model.encoder.layers[0].self_attn, model.model.decoder.layers[0].encoder_attn):
        attention.out_proj.weight *= 2  # Makes the output depend on the source as well as on the language.
    _force_early_eos(model)
    return _save_model(directory, model, tokenizer)


def _train_sentencepiece(directory):
    directory.mkdir(parents=True, exist_ok=True)
    model_buffer = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS), model_writer=model_buffer, model_type="bpe", vocab_size=90, minloglevel=2
    )
    (directory / "pieces.spm").write_bytes(model_buffer.getvalue())
    processor = sentencepiece.SentencePieceProcessor(model_proto=model_buffer.getvalue())
    return [processor.id_to_piece(piece_id) for piece_id in range(3, len(processor))]


def _write_vocabulary(directory, tokens):
    (directory / "vocab.json").write_text(json.dumps({token: token_id for token_id, token in enumerate(tokens)}))
    return str(directory / "vocab.json")


def _create_random_model(config):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return transformers.AutoModelForSeq2SeqLM.from_config(config).requires_grad_(False)


def _force_early_eos(model):
    """Reserve two channels for the position embedding, and make the EOS logit grow with their difference."""
    channels = [4, 15]  # In the sinusoidal embedding, these are sin(position / 10) and nearly 0.
    decoder = model.model.decoder
    decoder.embed_tokens.weight[:, channels] = 0
    for layer in (decoder.layers[0].self_attn.out_proj, decoder.layers[0].encoder_attn.out_proj, decoder.layers[0].fc2):
        layer.weight[channels] = 0
    model.lm_head.weight[:, channels] = 0
    eos_weights = model.lm_head.weight[model.config.eos_token_id].zero_()
    eos_weights[channels] = torch.tensor([16.0, -16.0])


def _save_model(directory, model, tokenizer):
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory
