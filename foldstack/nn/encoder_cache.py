"""Lets consecutive fits in one process reuse one loaded encoder, and so its captured graphs."""

import gc
import logging
import tempfile
import weakref
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from foldstack.nn.encoder import PaddedEncoder, create_encoder
from foldstack.nn.pretrained import load_pretrained

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EncoderSpec:
    """Everything that determines an encoder before it is trained."""

    backbone_directory: Path
    device: torch.device
    dtype: torch.dtype
    frozen_layer_count: int = 0
    dropout: float = 0.0
    trains_word_embeddings: bool = False
    uses_checkpointing: bool = False

    def load_encoder(self) -> PaddedEncoder:
        with torch.random.fork_rng(devices=[]):
            model, _ = load_pretrained(self.backbone_directory, dropout=self.dropout)
        encoder = create_encoder(model, self.frozen_layer_count, self.dtype)
        model.get_input_embeddings().requires_grad_(self.trains_word_embeddings and not self.frozen_layer_count)
        if self.uses_checkpointing:
            encoder.checkpoint_layers()
        return encoder.to(self.device)


class WeightSnapshot:
    """The values of `weights`, in an unnamed temporary file, so that they occupy no memory during a fit."""

    def __init__(self, weights: list[Tensor]) -> None:
        self._weights, self._file = weights, tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for weight in weights:
            self._file.write(weight.detach().cpu().contiguous().numpy().data)
        self._file.flush()

    def restore_weights(self) -> None:
        """Overwrite the weights in place, and clear their gradients."""
        self._file.seek(0)
        buffer = torch.empty(max(weight.numel() for weight in self._weights))
        for weight in self._weights:
            values = buffer[: weight.numel()]
            self._file.readinto(values.numpy().data)
            weight.detach().copy_(values.view_as(weight))
            weight.grad = None


@dataclass
class _CacheEntry:
    key: tuple[object, ...]
    encoder: PaddedEncoder
    snapshot: WeightSnapshot
    get_owner: weakref.ref[object]


class EncoderCache:
    """Holds the most recently trained encoder."""

    def __init__(self) -> None:
        self._entry: _CacheEntry | None = None

    def acquire_encoder(self, spec: EncoderSpec, owner: object) -> PaddedEncoder:
        """Return an encoder with its pretrained weights, which no other caller receives while `owner` exists."""
        file_times = {path.name: path.stat().st_mtime_ns for path in spec.backbone_directory.glob("*")}
        key = spec, file_times
        if self._entry and self._entry.key == key and self._is_available(self._entry, owner):
            self._entry.snapshot.restore_weights()
            self._entry.get_owner = weakref.ref(owner)
            return self._entry.encoder.eval()
        self.clear()
        encoder = spec.load_encoder()
        try:
            snapshot = WeightSnapshot([weight for weight in encoder.parameters() if weight.requires_grad])
        except OSError as error:
            log.warning("Cannot write to the temporary directory (%s). Each fit reloads the backbone.", error)
        else:
            self._entry = _CacheEntry(key, encoder, snapshot, weakref.ref(owner))
        return encoder

    def clear(self) -> None:
        """Release the cached encoder. Its owner, if it still exists, keeps it."""
        if self._entry:
            self._entry = None
            gc.collect()  # Checkpointed layers are in reference cycles.

    @staticmethod
    def _is_available(entry: _CacheEntry, owner: object) -> bool:
        if entry.get_owner() is owner:
            return True
        if entry.get_owner() is not None:
            gc.collect()  # A reference cycle may be all that keeps the previous owner.
        return entry.get_owner() is None


ENCODER_CACHE = EncoderCache()
