"""Tiny random models with the file layouts of the hub repositories that recipes and presets name."""

import io
import json
import string
from functools import partial
from pathlib import Path

import sentencepiece
import tokenizers
import torch
import transformers
from safetensors.torch import load_file

from tests import tiny_translators

WIDTH = 16
CORPUS = [*(Path(__file__).parents[2] / "example/passages.toml").read_text().splitlines(), string.printable[:94]]
SIZES = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_attention_heads": 2}
WORDPIECE_SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
ROBERTA_SPECIAL_TOKENS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
CONVERSION_DIRECTORY = ".conversion"
"""Holds the safetensors copy of a pickled checkpoint, which the mock hub serves as a pull request."""


def write_json(path, values):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(values))


def create_model(auto_class, model_type, seed=0, **options):
    config = transformers.AutoConfig.for_model(model_type, **SIZES | options)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return getattr(transformers, auto_class).from_config(config)


def pickle_weights(directory, model, *, is_zip):
    """Replace model.safetensors with pytorch_model.bin, which repeats tied weights as real ones do."""
    torch.save(model.state_dict(), directory / "pytorch_model.bin", _use_new_zipfile_serialization=is_zip)
    if is_zip:
        (directory / "model.safetensors").unlink()
    else:
        (directory / CONVERSION_DIRECTORY).mkdir()
        (directory / "model.safetensors").move_into(directory / CONVERSION_DIRECTORY)


def _write_wordpiece_vocabulary(directory, is_cased, special_tokens=WORDPIECE_SPECIAL_TOKENS):
    text = " ".join(CORPUS) if is_cased else " ".join(CORPUS).lower()
    characters = sorted(set(text) - {" "})
    words = sorted({word for word in text.split() if word.isalpha() and len(word) > 1})
    tokens = [*special_tokens, *characters, *(f"##{character}" for character in characters), *words]
    (directory / "vocab.txt").write_text("\n".join(tokens) + "\n")
    return {token: token_id for token_id, token in enumerate(tokens)}


def _train_byte_pairs(special_tokens):
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(CORPUS, vocab_size=800, special_tokens=special_tokens, show_progress=False)
    return tokenizer


def _train_unigram(path, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=model,
        vocab_size=400,
        character_coverage=1,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    path.write_bytes(model.getvalue())


def _write_pooling(directory, flag="pooling_mode_mean_tokens"):
    flags = {"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": False, flag: True}
    write_json(directory / "1_Pooling/config.json", {"word_embedding_dimension": WIDTH} | flags)


def save_bert(directory, *, is_cased=False):
    """Google's layout: a masked language model in both weight formats, with a tokenizer.json."""
    vocabulary = _write_wordpiece_vocabulary(directory, is_cased)
    model = create_model("AutoModelForMaskedLM", "bert", vocab_size=len(vocabulary), num_hidden_layers=2)
    model.save_pretrained(directory)
    torch.save(model.state_dict(), directory / "pytorch_model.bin", _use_new_zipfile_serialization=False)
    transformers.BertTokenizer(vocabulary, do_lower_case=not is_cased).save_pretrained(directory)
    write_json(directory / "tokenizer_config.json", {"do_lower_case": not is_cased})


def save_minilm(directory, layer_count):
    vocabulary = _write_wordpiece_vocabulary(directory, is_cased=False)
    model = create_model("AutoModel", "bert", vocab_size=len(vocabulary), num_hidden_layers=layer_count)
    model.save_pretrained(directory)
    transformers.BertTokenizer(vocabulary).save_pretrained(directory)
    _write_pooling(directory)


def save_multilingual_minilm(directory):
    """A BERT with the tokenizer of XLM-R."""
    save_xlm_roberta(directory)
    vocabulary_size = transformers.AutoConfig.from_pretrained(directory).vocab_size
    create_model("AutoModel", "bert", vocab_size=vocabulary_size, num_hidden_layers=2).save_pretrained(directory)
    _write_pooling(directory)


def save_mpnet(directory):
    vocabulary = _write_wordpiece_vocabulary(directory, False, [*ROBERTA_SPECIAL_TOKENS, "[UNK]"])
    options = {"vocab_size": len(vocabulary), "num_hidden_layers": 2, "max_position_embeddings": 514}
    create_model("AutoModel", "mpnet", **options).save_pretrained(directory)
    transformers.MPNetTokenizer(vocabulary).save_pretrained(directory)
    _write_pooling(directory)


def save_scibert(directory, *, is_cased=True):
    """Only config.json, vocab.txt and a pytorch_model.bin from before PyTorch 1.6."""
    vocabulary = _write_wordpiece_vocabulary(directory, is_cased)
    model = create_model("AutoModelForPreTraining", "bert", vocab_size=len(vocabulary), num_hidden_layers=2)
    model.save_pretrained(directory)
    pickle_weights(directory, model, is_zip=False)
    _remove_config_keys(directory, "architectures", "dtype")


def save_ernie(directory):
    vocabulary = _write_wordpiece_vocabulary(directory, is_cased=False)
    options = {"vocab_size": len(vocabulary), "num_hidden_layers": 2, "type_vocab_size": 4}
    (model := create_model("AutoModel", "ernie", **options)).save_pretrained(directory)
    pickle_weights(directory, model, is_zip=True)
    write_json(directory / "tokenizer_config.json", {"do_lower_case": True})


def save_roberta(directory):
    """It has no tokenizer_config.json."""
    tokenizer = _train_byte_pairs(ROBERTA_SPECIAL_TOKENS)
    tokenizer.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    tokenizer.save_model(str(directory))
    tokenizer.save(str(directory / "tokenizer.json"))
    _save_roberta_weights(directory, "roberta", tokenizer.get_vocab_size())


def save_xlm_roberta(directory):
    _train_unigram(directory / "sentencepiece.bpe.model")
    tokenizer = transformers.XLMRobertaTokenizer.from_pretrained(directory)
    tokenizer.backend_tokenizer.save(str(directory / "tokenizer.json"))
    _save_roberta_weights(directory, "xlm-roberta", len(tokenizer))


def _save_roberta_weights(directory, model_type, vocabulary_size):
    options = {"num_hidden_layers": 2, "max_position_embeddings": 514, "type_vocab_size": 1}
    create_model("AutoModelForMaskedLM", model_type, vocab_size=vocabulary_size, **options).save_pretrained(directory)


def save_modernbert(directory):
    tokenizer = _train_byte_pairs(WORDPIECE_SPECIAL_TOKENS)
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="[CLS] $A [SEP]", pair="[CLS] $A [SEP] $B [SEP]", special_tokens=[("[CLS]", 2), ("[SEP]", 3)]
    )
    tokenizer.save(str(directory / "tokenizer.json"))
    tokens = {f"{token[1:-1].lower()}_token": token for token in WORDPIECE_SPECIAL_TOKENS}
    write_json(directory / "tokenizer_config.json", tokens | {"tokenizer_class": "PreTrainedTokenizerFast"})
    ids = {"pad_token_id": 0, "cls_token_id": 2, "bos_token_id": 2, "sep_token_id": 3, "eos_token_id": 3}
    options = {"vocab_size": tokenizer.get_vocab_size(), "num_hidden_layers": 2} | ids
    create_model("AutoModelForMaskedLM", "modernbert", **options).save_pretrained(directory)


def save_deberta(directory, *, has_generator=False):
    """An spm.model without a tokenizer.json, and fp16 weights in a pickle. The generator has the same weight names."""
    pieces = {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
    _train_unigram(directory / "spm.model", pad_id=0, bos_id=1, eos_id=2, unk_id=3, **pieces)
    write_json(directory / "tokenizer_config.json", {"do_lower_case": False, "vocab_type": "spm"})
    options = {
        "vocab_size": 410,
        "relative_attention": True,
        "position_buckets": 256,
        "position_biased_input": False,
        "pos_att_type": "p2c|c2p",
        "norm_rel_ebd": "layer_norm",
        "share_att_key": True,
        "type_vocab_size": 0,
    }
    checkpoints = [("config.json", "pytorch_model.bin", 2)]
    checkpoints += [("generator_config.json", "pytorch_model.generator.bin", 1)] * has_generator
    for seed, (config_name, weights_name, layer_count) in enumerate(checkpoints):
        model = create_model("AutoModel", "deberta-v2", seed, num_hidden_layers=layer_count, **options).half()
        weights = {f"deberta.{name}": weight for name, weight in model.state_dict().items()}
        weights["lm_predictions.lm_head.bias"] = torch.zeros(options["vocab_size"], dtype=torch.float16)
        torch.save(weights, directory / weights_name)
        config = {"model_type": "deberta-v2", "num_hidden_layers": layer_count, "max_position_embeddings": 512}
        write_json(directory / config_name, config | SIZES | options)


def save_qwen3_embedding(directory):
    """A decoder, whose embedding is the state of the end token that its tokenizer appends."""
    tokenizer = _train_byte_pairs(["<|endoftext|>"])
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="$A <|endoftext|>", pair="$A $B <|endoftext|>", special_tokens=[("<|endoftext|>", 0)]
    )
    tokenizer.save(str(directory / "tokenizer.json"))
    options = {"vocab_size": tokenizer.get_vocab_size(), "num_hidden_layers": 2, "num_key_value_heads": 1}
    create_model("AutoModel", "qwen3", head_dim=8, initializer_range=0.2, **options).save_pretrained(directory)
    _write_pooling(directory, "pooling_mode_lasttoken")


def save_opus_mt(directory, source_language, target_language):
    """A pytorch_model.bin from before PyTorch 1.6. Both directions have the target tokens in their vocabulary."""
    tiny_translators.save_marian(directory, language_codes=["cmn_Hans", "cmn_Hant", "yue"])
    pickle_weights(directory, transformers.AutoModelForSeq2SeqLM.from_pretrained(directory), is_zip=False)
    write_json(directory / "tokenizer_config.json", {"target_lang": target_language, "source_lang": source_language})
    config = json.loads((directory / "config.json").read_text())
    generation_options = {"num_beams": 4, "max_length": 512, "bad_words_ids": [[config["pad_token_id"]]]}
    write_json(directory / "config.json", config | generation_options)
    (directory / "pieces.spm").unlink()


def _remove_config_keys(directory, *keys):
    config = json.loads((directory / "config.json").read_text())
    write_json(directory / "config.json", {key: value for key, value in config.items() if key not in keys})


def read_original_weights(directory):
    """Return a replica's weights by name, from the file that its author meant."""
    if (path := directory / CONVERSION_DIRECTORY / "model.safetensors").exists():
        return load_file(path)
    return torch.load(directory / "pytorch_model.bin", weights_only=True)


REPLICAS = {
    "allenai/scibert_scivocab_cased": save_scibert,
    "allenai/scibert_scivocab_uncased": partial(save_scibert, is_cased=False),
    "answerdotai/ModernBERT-base": save_modernbert,
    "FacebookAI/roberta-base": save_roberta,
    "FacebookAI/xlm-roberta-base": save_xlm_roberta,
    "google-bert/bert-base-uncased": save_bert,
    "google-bert/bert-large-cased": partial(save_bert, is_cased=True),
    "google-t5/t5-small": tiny_translators.save_t5,
    "google/flan-t5-small": tiny_translators.save_t5,
    "Helsinki-NLP/opus-mt-en-zh": partial(save_opus_mt, source_language="eng", target_language="zho"),
    "Helsinki-NLP/opus-mt-zh-en": partial(save_opus_mt, source_language="zho", target_language="eng"),
    "microsoft/deberta-v3-base": save_deberta,
    "microsoft/mdeberta-v3-base": partial(save_deberta, has_generator=True),
    "nghuyong/ernie-2.0-large-en": save_ernie,
    "Qwen/Qwen3-Embedding-0.6B": save_qwen3_embedding,
    "sentence-transformers/all-MiniLM-L6-v2": partial(save_minilm, layer_count=6),
    "sentence-transformers/all-MiniLM-L12-v2": partial(save_minilm, layer_count=2),
    "sentence-transformers/all-mpnet-base-v2": save_mpnet,
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": save_multilingual_minilm,
}
"""A replica has the real layer count only if a recipe freezes layers of that model."""
