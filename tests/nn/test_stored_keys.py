"""Bundles store weights under these `state_dict` keys. Changing one requires a migration of the bundle format."""

import torch

from foldstack.nn.bilstm import BiLSTM
from foldstack.nn.encoder import create_encoder
from foldstack.nn.heads import RowHead, WordHead
from foldstack.nn.pooling import POOLINGS
from foldstack.nn.pretrained import load_pretrained
from foldstack.nn.transformer import TransformerNetwork
from tests import tiny

PRIOR = torch.zeros(1)
POOLING_CLASSES = [POOLINGS[name] for name in ("gem", "attention", "cls", "mean", "max")]
ROW_HEAD_KEYS = {
    "head.poolings.0.power",
    "head.poolings.1.score.0.weight",
    "head.poolings.1.score.0.bias",
    "head.poolings.1.score.2.weight",
    "head.output.weight",
    "head.output.bias",
}
WORD_HEAD_KEYS = {"head.layers.0.weight", "head.layers.0.bias", "head.layers.2.weight", "head.layers.2.bias"}
TOKEN_FEATURE_KEYS = {"hints.tables.0.weight", "hints.tables.1.weight"}
LSTM_KEYS = {
    f"{direction}.{name}_l0"
    for direction in ("forwards", "backwards")
    for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
}


def test_a_transformer_keeps_its_stored_keys(tmp_path):
    model, _ = load_pretrained(tiny.save_encoder(tmp_path))
    encoder_keys, encoder = {f"encoder.model.{name}" for name in model.state_dict()}, create_encoder(model)
    row_network = TransformerNetwork(encoder, RowHead(tiny.WIDTH, POOLING_CLASSES, PRIOR))
    word_network = TransformerNetwork(encoder, WordHead(tiny.WIDTH, PRIOR, 3), [2, 2])
    assert set(row_network.state_dict()) == encoder_keys | ROW_HEAD_KEYS
    assert set(word_network.state_dict()) == encoder_keys | WORD_HEAD_KEYS | TOKEN_FEATURE_KEYS


def test_a_bilstm_keeps_its_stored_keys():
    network = BiLSTM(6, 4, 0, RowHead(8, POOLING_CLASSES, PRIOR), torch.zeros(1), torch.ones(1))
    assert set(network.state_dict()) == LSTM_KEYS | ROW_HEAD_KEYS | {"mean", "spread"}
