import json

import numpy as np
import pyarrow as pa
import pytest
import tokenizers
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from foldstack.data.rows import Rows
from foldstack.models.base import RuntimeOptions, create_feature_extractor
from foldstack.models.tokenizer import Tokenizer, map_characters_to_words
from tests import tiny


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return tiny.save_encoder(tmp_path_factory.mktemp("bert"), max_length=16)


def tokenize_columns(backbone, columns, max_length=None, per_word=False):
    """Return the `tokens` feature as one dict per row, and the extractor's warning."""
    options = {"backbone": str(backbone), "max_length": max_length}
    extractor = create_feature_extractor("tokens", options, RuntimeOptions())
    rows = Rows.from_columns(columns, per_word)
    table = pa.table(extractor.extract_columns(rows))
    return table.to_pylist(), extractor.get_warning(rows, table)


def format_tokens(backbone, row):
    return " ".join(map(tokenizers.Tokenizer.from_file(str(backbone / "tokenizer.json")).id_to_token, row["ids"]))


@pytest.mark.parametrize("architecture", ["bert", "roberta"])
def test_pair_layout_matches_the_hugging_face_tokenizer(tmp_path, architecture):
    reference = transformers.PreTrainedTokenizerFast.from_pretrained(tiny.save_encoder(tmp_path, architecture))
    (pair, single), _ = tokenize_columns(tmp_path, {"text": ["A red pen.", "Alone"], "context": ["Why?", ""]})
    expected = reference("A red pen.", "Why?", return_token_type_ids=True)
    assert (pair["ids"], pair["type_ids"]) == (expected["input_ids"], expected["token_type_ids"])
    assert single["ids"] == reference("Alone")["input_ids"]


@pytest.mark.parametrize(
    ("max_length", "expected"),
    [
        (None, "[CLS] a b c d e f g [SEP] x [SEP] y y [SEP] z [SEP]"),
        (13, "[CLS] a b c d e f g [SEP] x [SEP] y [SEP]"),
        (11, "[CLS] a b c d e f g [SEP] x [SEP]"),
        (9, "[CLS] a b c d e f g [SEP]"),
        (8, "[CLS] a b c d e f [SEP]"),
    ],
)
def test_truncation_order_is_passage_overlap_context_text(bert, max_length, expected):
    columns = {"text": ["a b c d e f g"], "context": ["x"], "overlap.appended": ["y y"], "passage": ["z z z"]}
    (row,), warning = tokenize_columns(bert, columns, max_length)
    assert format_tokens(bert, row) == expected
    assert (warning is not None and "truncates 1 of 1 texts" in warning) == (max_length == 8)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(text_length=st.integers(0, 60), context_length=st.integers(0, 30), passage_length=st.integers(0, 30))
def test_text_is_split_into_windows_without_truncation_by_default(bert, text_length, context_length, passage_length):
    columns = {"text": ["a " * text_length], "context": ["b " * context_length], "passage": ["c " * passage_length]}
    (row,), warning = tokenize_columns(bert, columns)
    assert [index for index in row["character_indices"] if index >= 0] == list(range(0, 2 * text_length, 2))
    assert max(row["lengths"]) <= 16
    assert sum(row["lengths"]) == len(row["ids"]) == len(row["type_ids"]) == len(row["character_indices"])
    assert warning is None


def test_literal_special_token_is_tokenized_as_text(bert):
    (row,), _ = tokenize_columns(bert, {"text": ["[SEP]"]})
    assert format_tokens(bert, row) == "[CLS] [ se ##p ] [SEP]"


def test_literal_special_token_becomes_unknown_in_a_unigram_model(tmp_path):
    unigram = tokenizers.Tokenizer(tokenizers.models.Unigram([("<unk>", 0), ("</s>", 0), ("a", -1), ("b", -1)], 0))
    unigram.add_special_tokens(["<unk>", "</s>"])
    unigram.post_processor = tokenizers.processors.BertProcessing(("</s>", 1), ("</s>", 1))
    unigram.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "config.json").write_text('{"model_type": "xlm-roberta"}')
    assert Tokenizer(str(tmp_path)).encode_texts(["a</s>b"])[0].ids == [2, 0, 3]


def test_byte_level_space_token_belongs_to_the_next_word(tmp_path):
    bpe = tokenizers.Tokenizer(tokenizers.models.BPE({"<s>": 0, "</s>": 1, "a": 2, "b": 3, "Ġ": 4}, []))
    bpe.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 1), ("<s>", 0), add_prefix_space=False)
    bpe.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "config.json").write_text('{"model_type": "roberta"}')
    (row,), _ = tokenize_columns(tmp_path, {"text": ["a\nb"], "context": ["b"]}, per_word=True)
    assert row["ids"] == bpe.encode("a b", "b").ids
    assert map_characters_to_words("a\nb")[row["character_indices"][1:4]].tolist() == [0, 1, 1]


def test_checkpoint_with_only_a_vocabulary_file_is_supported(tmp_path):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nred\n##s\n")
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    (row,), _ = tokenize_columns(tmp_path, {"text": ["Reds"]})
    assert row["ids"] == [2, 5, 6, 3]


def test_every_word_gets_a_token_regardless_of_max_length(bert):
    columns = {"text": ["\u200b red\n\u200b a b c d \u200b"]}
    (row,), warning = tokenize_columns(bert, columns, max_length=8, per_word=True)
    assert format_tokens(bert, row) == "[CLS] [UNK] re ##d [UNK] [SEP] [CLS] a b c d [UNK] [SEP]"
    assert warning is None


@pytest.mark.parametrize("uses_cls_pooling", [False, True])
def test_embeddings_use_the_pooling_of_the_backbone_config(tmp_path, uses_cls_pooling):
    tiny.save_encoder(tmp_path)
    (tmp_path / "1_Pooling").mkdir()
    (tmp_path / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode_cls_token": uses_cls_pooling}))
    texts = ["A much longer text than the others", "", "Red pen"]
    options = {"backbone": str(tmp_path), "prefix": "query: ", "max_length": None}
    extractor = create_feature_extractor("embedding", options, RuntimeOptions())
    model = transformers.AutoModel.from_pretrained(tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    with torch.no_grad():
        row_states = [model(**tokenizer(f"query: {text}", return_tensors="pt"))[0][0] for text in texts]
    expected = np.stack([states[0] if uses_cls_pooling else states.mean(0) for states in row_states])
    embeddings = extractor.extract_columns(Rows.from_columns({"text": texts}))["vector"].to_pylist()
    np.testing.assert_allclose(embeddings, expected, atol=1e-5)
