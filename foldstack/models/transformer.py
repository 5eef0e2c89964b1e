"""`kind: transformer`: a fine-tuned Hugging Face encoder."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from foldstack.config.backbone_checks import check_transformer_backbone
from foldstack.config.networks import TransformerSettings
from foldstack.data.rows import Examples, Rows
from foldstack.errors import FoldstackError
from foldstack.models.network import WEIGHTS_FILE, NetworkModel
from foldstack.models.tokenizer import Tokenizer, read_backbone_config
from foldstack.models.transformer_batches import (
    EMBEDDED_WORD_TRAITS,
    HEAD_FEATURE_CARDINALITIES,
    PassageTokenizer,
    TransformerBatchBuilder,
)
from foldstack.nn.compilation import should_compile
from foldstack.nn.devices import get_compute_dtype
from foldstack.nn.encoder import PackedEncoder, PaddedEncoder
from foldstack.nn.encoder_cache import ENCODER_CACHE, EncoderSpec
from foldstack.nn.graphs import GraphOptions
from foldstack.nn.heads import RowHead, WordHead
from foldstack.nn.int8 import quantize_layers
from foldstack.nn.passages import PassageKVCache
from foldstack.nn.transformer import TransformerNetwork
from foldstack.text.word_traits import TRAIT_CARDINALITIES
lazy from foldstack.text.overlap import MAX_MARK_LENGTH


class TransformerModel(NetworkModel[TransformerSettings]):
    supports_weight_averaging = True

    @cached_property
    def encoder(self) -> PaddedEncoder:
        """The backbone. `fit` resets it to the pretrained weights, whereas `load` overwrites its trained weights."""
        return self._get_encoder_spec().load_encoder()

    def _get_encoder_spec(self) -> EncoderSpec:
        settings = self.settings
        check_transformer_backbone(settings, read_backbone_config(settings.backbone))
        return EncoderSpec(
            Path(settings.backbone),
            self.device,
            get_compute_dtype(self.device, settings.precision),
            frozen_layer_count=settings.frozen_layers,
            dropout=settings.dropout,
            trains_word_embeddings=settings.train_word_embeddings,
            uses_checkpointing=settings.gradient_checkpointing,
        )

    @cached_property
    def passage_cache(self) -> PassageKVCache | None:
        if self.settings.passage != "shared":
            return None
        assert isinstance(self.encoder, PackedEncoder)
        return PassageKVCache(self.encoder, self.settings.passage_refresh, self.device)

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self.settings.backbone)

    @property
    def extra_state(self) -> PassageKVCache | None:
        return self.passage_cache

    @property
    def uses_loss_scaling(self) -> bool:
        return self.encoder.dtype == torch.float16

    def build_module(self, prior: Tensor) -> nn.Module:
        width = self.encoder.width
        cardinalities = [MAX_MARK_LENGTH + 1] if self.settings.overlap == "marks" else []
        head: RowHead | WordHead
        if self.task.per_word:
            cardinalities += [TRAIT_CARDINALITIES[name] for name in EMBEDDED_WORD_TRAITS]
            head = WordHead(width, prior, sum(HEAD_FEATURE_CARDINALITIES))
        else:
            head = RowHead(width, self.poolings, prior)
        return TransformerNetwork(self.encoder, head, cardinalities, self.passage_cache)

    def create_batch_builder(self, rows: Rows) -> TransformerBatchBuilder:
        passage_tokenizer = PassageTokenizer(rows, self._tokenizer) if self.passage_cache else None
        return TransformerBatchBuilder(rows, self.device, self.settings.overlap == "marks", passage_tokenizer)

    def get_learning_rates(self) -> dict[Tensor, float]:
        settings = self.settings
        default_rates: dict[Tensor, float] = dict.fromkeys(self.module.parameters(), settings.head_learning_rate)
        return default_rates | self.encoder.get_learning_rates(settings.learning_rate, settings.layer_decay)

    def get_stage_labels(self, stages: Sequence[Examples]) -> list[np.ndarray]:
        if not self.settings.per_annotator:
            return super().get_stage_labels(stages)
        annotator_count = max((stage.votes.shape[1] for stage in stages if stage.votes is not None), default=0)
        if not annotator_count:
            raise FoldstackError(
                "`per_annotator` requires each annotator's tags, but the training files contain only scores. "
                "Set `per_annotator: false`."
            )
        return [_build_annotator_labels(stage, annotator_count) for stage in stages]

    def prepare_training(self, pass_count: int) -> None:
        if not isinstance(self.encoder, PackedEncoder):
            return
        if not self.settings.cuda_fast_path or self.device.type != "cuda":
            self.encoder.graph_runners.clear()
            return
        trained_layer_count = len(self.encoder.layers) - self.settings.frozen_layers
        compile_layers = should_compile(self.run.fit_count * pass_count, trained_layer_count)
        self.encoder.enable_graphs(GraphOptions(compile_layers, self.run.compile_cache_directory))

    def fit(self, stages: Sequence[Examples], seed: int) -> None:
        for name in ("encoder", "passage_cache", "module"):  # Released first, since they reference a backbone.
            vars(self).pop(name, None)
        torch.set_num_threads(self.run.threads)
        self.encoder = ENCODER_CACHE.acquire_encoder(self._get_encoder_spec(), owner=self)
        super().fit(stages, seed)
        if self.passage_cache:
            self.passage_cache.clear_encodings()

    def load(self, directory: Path) -> None:
        self.load_averaged([directory])

    def load_averaged(self, directories: Sequence[Path]) -> None:
        ENCODER_CACHE.clear()  # It would be a second backbone, or this one, which quantization modifies.
        self.restore_weights(_read_mean_weights(directories), directories[0])
        if self.run.int8:
            quantize_layers(self.encoder.layers)
        if self.passage_cache:
            self.passage_cache.clear_encodings()


def _read_mean_weights(directories: Sequence[Path]) -> dict[str, Tensor]:
    """Average the floating-point tensors. Others, such as a plugin pooling's counters, come from `directories[0]`."""
    mean_tensors = load_file(directories[0] / WEIGHTS_FILE)
    for fit_count, directory in enumerate(directories[1:], 2):
        for key, tensor in load_file(directory / WEIGHTS_FILE).items():
            if tensor.is_floating_point():
                mean_tensors[key] = mean_tensors[key].lerp(tensor, 1 / fit_count)
    return mean_tensors


def _build_annotator_labels(examples: Examples, annotator_count: int) -> np.ndarray:
    """Return (words, annotator_count) votes. A word without votes, such as a pseudo-labeled one, repeats its label."""
    votes = np.full((len(examples.labels), annotator_count), np.nan, np.float32)
    if examples.votes is not None:
        votes[:, : examples.votes.shape[1]] = examples.votes
    return np.where(np.isnan(votes).all(axis=1, keepdims=True), examples.labels, votes)
