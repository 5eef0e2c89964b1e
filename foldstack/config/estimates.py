"""Estimates a job's memory and operation count from the sizes of its table and backbone.

The estimates are deliberately high, and the workflow increases them on a retry. Each model kind's settings class builds
its estimates from the formulas here.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

lazy from foldstack.config.base import Assets, BackboneConfig, Feature

CHARACTERS_PER_TOKEN = 4
_TORCH_MEMORY_MB = 1100
_GPU_OVERHEAD_MB = 2000
"""The CUDA context, and the activations of an inference batch."""
_TOKENIZER_BYTES = 9e8
_OPERATIONS_PER_CHARACTER = 2e6
"""The cost of a character in code other than matrix products, in floating-point operations of equal duration."""


@dataclass(frozen=True)
class ResourceEstimate:
    """The resources that a job is expected to use."""

    uses_torch: bool = False
    uses_gpu: bool = False
    """Whether the job is faster on a GPU. It does not require one."""
    is_parallel: bool = False
    """Whether the job is faster with more threads."""
    memory_mb: int = 1000
    operation_count: float = 0.0
    """Floating-point operations, or their equivalent in time."""

    @property
    def gpu_memory_mb(self) -> int:
        """The GPU memory to reserve. On a GPU, the tensors that `memory_mb` counts are in device memory.

        They are doubled, to cover the longest batch, CUDA graphs and the allocator's cache.
        """
        return 2 * self.memory_mb + _GPU_OVERHEAD_MB


TRANSLATOR_CONVERSION_ESTIMATE = ResourceEstimate(uses_torch=True, memory_mb=6000)


@dataclass(frozen=True)
class TableSize:
    row_count: int
    character_counts: dict[str, int]
    """The total length of `text`, and of `context` and `passage` if the table has them."""
    output_count: int

    @property
    def text_character_count(self) -> int:
        return self.character_counts["text"]

    @property
    def token_count(self) -> float:
        """The approximate number of tokens in the text and context, with three special tokens per row."""
        character_count = self.text_character_count + self.character_counts.get("context", 0)
        return character_count / CHARACTERS_PER_TOKEN + 3 * self.row_count


@dataclass(frozen=True)
class NetworkShape:
    """The dimensions of a network. The defaults approximate a BiLSTM, which has no backbone."""

    hidden_size: int = 256
    layer_count: int = 1
    vocabulary_size: int = 100_000

    @classmethod
    def from_config(cls, config: BackboneConfig | None) -> Self:
        if config is None:
            return cls()
        hidden_size = config.get("hidden_size") or config.get("dim") or config.get("d_model") or 768
        layer_count = config.get("num_hidden_layers") or config.get("n_layers") or config.get("num_layers") or 12
        return cls(hidden_size, layer_count, config.get("vocab_size", 50_000))

    def count_weights(self, layer_count: int | None = None) -> int:
        """Return the number of weights in `layer_count` layers (by default all), excluding the embeddings."""
        return 12 * self.hidden_size**2 * (self.layer_count if layer_count is None else layer_count)

    @property
    def byte_count(self) -> int:
        """The size of all weights in fp32, including the embeddings."""
        return 4 * (self.count_weights() + self.vocabulary_size * self.hidden_size)

    def estimate_activation_bytes(self, batch_size: int, tokens_per_row: float, layer_count: int) -> float:
        """Return the memory for the activations of `layer_count` layers, for a batch of twice the mean row length."""
        return 2 * batch_size * tokens_per_row * 100 * self.hidden_size * layer_count


def estimate_table_job(
    table: TableSize, *, output_count: int | None = None, is_parallel: bool = False, extra_bytes: float = 0
) -> ResourceEstimate:
    """Estimate a job that processes `table` without a neural network. `output_count` defaults to the table's."""
    output_count = table.output_count if output_count is None else output_count
    byte_count = 4 * table.text_character_count + table.row_count * (200 + 60 * output_count) + extra_bytes
    return ResourceEstimate(
        is_parallel=is_parallel,
        memory_mb=int(500 + byte_count / 1e6),
        operation_count=_OPERATIONS_PER_CHARACTER * table.text_character_count * output_count**0.5,
    )


def estimate_network_job(
    table: TableSize, shape: NetworkShape, operation_count: float, extra_bytes: float = 0
) -> ResourceEstimate:
    """Estimate a job that runs a network of `shape` on `table`."""
    byte_count = 2 * shape.byte_count + extra_bytes + 8 * table.text_character_count
    return ResourceEstimate(
        uses_torch=True,
        uses_gpu=True,
        is_parallel=True,
        memory_mb=int(_TORCH_MEMORY_MB + byte_count / 1e6),
        operation_count=operation_count,
    )


def estimate_feature(feature: Feature, assets: Assets, table: TableSize) -> ResourceEstimate:
    """Estimate the job that computes `feature` for `table`."""
    config = _get_backbone_config(feature.options, assets)
    if config is None:
        return estimate_table_job(table, output_count=1)
    if feature.name == "tokens":  # Loads only the backbone's tokenizer.
        return estimate_table_job(table, output_count=1, extra_bytes=_TOKENIZER_BYTES)
    shape = NetworkShape.from_config(config)
    return estimate_network_job(table, shape, 4 * shape.count_weights() * table.token_count, extra_bytes=5e8)


def estimate_preparation(options: Mapping[str, Any], assets: Assets, table: TableSize) -> ResourceEstimate:
    """Estimate a preparation: pretraining if `options` has a backbone, otherwise reading word vectors."""
    config = _get_backbone_config(options, assets)
    if config is None:
        memory_mb = estimate_table_job(table, output_count=1).memory_mb + 1500
        return ResourceEstimate(memory_mb=memory_mb, operation_count=5e13)
    shape = NetworkShape.from_config(config)
    tokens_per_row = table.token_count / table.row_count
    activation_bytes = shape.estimate_activation_bytes(options["batch_size"], tokens_per_row, shape.layer_count)
    operation_count = 2 * shape.byte_count * table.token_count * options["epochs"]
    return estimate_network_job(table, shape, operation_count, extra_bytes=activation_bytes + 3 * shape.byte_count)


def estimate_translation(
    backbones: Sequence[str], assets: Assets, table: TableSize, row_fraction: float, beam_count: int
) -> ResourceEstimate:
    """Estimate the job that translates `row_fraction` of `table` with each of the resolved `backbones`."""
    byte_count = sum(
        NetworkShape.from_config(assets.get_backbone_config(backbone)).byte_count for backbone in backbones
    )
    return ResourceEstimate(
        uses_gpu=True,
        is_parallel=True,
        memory_mb=int(1200 + byte_count / 1e6),
        operation_count=2 * byte_count * table.token_count * row_fraction * beam_count,
    )


def _get_backbone_config(options: Mapping[str, Any], assets: Assets) -> BackboneConfig | None:
    return assets.get_backbone_config(options["backbone"]) if "backbone" in options else None
