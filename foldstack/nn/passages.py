"""`passage: shared`: texts attend to cached keys and values that were computed from the passage alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from foldstack.nn.attention import AttentionFunction, AttentionKernel, create_attention
from foldstack.nn.devices import to_device
from foldstack.nn.encoder import PackedEncoder
from foldstack.nn.packing import PackedTokens, SequenceLayout, get_segment_ids

MAX_CACHE_BYTES = 512 * 2**20
CPU_QUERY_COUNT, GPU_QUERY_COUNT = 64, 4096
"""The approximate token count of one attention call. A larger count means fewer calls, but more masked pairs."""


@dataclass(frozen=True)
class TokenizedPassage:
    """A passage's concatenated windows."""

    key: str
    ids: np.ndarray
    lengths: np.ndarray


class LRUCache:
    """Tensors by key, with the step at which each was computed. It is bounded by `MAX_CACHE_BYTES`."""

    def __init__(self) -> None:
        self.entries: dict[str, tuple[int, Tensor]] = {}
        self._byte_count = 0

    def get_or_compute(self, key: str, compute: Callable[[], Tensor], step: int = 0, max_age: int = 1) -> Tensor:
        """Return the entry for `key`, and recompute it first if it is missing or at least `max_age` steps old."""
        if key in self.entries:
            creation_step, tensor = self.entries.pop(key)
            self._byte_count -= tensor.nbytes
            if step - creation_step < max_age:
                return self.insert_entry(key, creation_step, tensor)
        return self.insert_entry(key, step, compute())

    def insert_entry(self, key: str, creation_step: int, tensor: Tensor) -> Tensor:
        while self.entries and self._byte_count + tensor.nbytes > MAX_CACHE_BYTES:
            self._byte_count -= self.entries.pop(next(iter(self.entries)))[1].nbytes
        self.entries[key] = creation_step, tensor
        self._byte_count += tensor.nbytes
        return tensor


class PassageKVCache:
    """Passages' keys and values in each trained layer, encoded on demand and valid for `refresh_interval` steps."""

    def __init__(self, encoder: PackedEncoder, refresh_interval: int, device: torch.device) -> None:
        self.encoder, self.refresh_interval, self.device = encoder, refresh_interval, device
        self._frozen_states, self._encodings = LRUCache(), LRUCache()

    def clear_encodings(self) -> None:
        """Call this after replacing the trained weights."""
        self._encodings = LRUCache()

    def prepare_attention(
        self, sequences: SequenceLayout, passages: Sequence[TokenizedPassage], step: int
    ) -> Callable[[int], AttentionFunction]:
        """Return a function from a trained layer's index to its attention.

        `passages` has one element for each sequence. Equal passages should be adjacent.
        """
        sizes, encodings, masks = [], [], []
        for _, group in groupby(range(len(sequences)), key=lambda index: passages[index].key):
            sequence_indices = list(group)
            encoding = self._get_encoding(passages[sequence_indices[0]], step)
            for lengths in self._split_into_calls(sequences.lengths[sequence_indices]):
                sizes.append(int(lengths.sum()))
                encodings.append(encoding)
                masks.append(self._create_mask(lengths))

        def get_attention(layer_index: int) -> AttentionFunction:
            def attend(query: Tensor, key: Tensor, value: Tensor, kernel: AttentionKernel) -> Tensor:
                outputs = []
                calls = zip(query.split(sizes), key.split(sizes), value.split(sizes), encodings, masks, strict=True)
                for queries, keys, values, encoding, mask in calls:
                    output = kernel(queries[None], keys[None], values[None], mask, encoding[layer_index])
                    outputs.append(output.squeeze(0))
                return torch.cat(outputs)

            return attend

        return get_attention

    def _split_into_calls(self, lengths: np.ndarray) -> list[np.ndarray]:
        budget = CPU_QUERY_COUNT if self.device.type == "cpu" else GPU_QUERY_COUNT
        return np.split(lengths, np.flatnonzero(np.diff(np.cumsum(lengths) // budget)) + 1)

    def _create_mask(self, lengths: np.ndarray) -> Tensor | None:
        """Return a block-diagonal (tokens, tokens) mask: besides the passage, a token attends only to its sequence."""
        if len(lengths) == 1:
            return None
        sequence_of_token = to_device(get_segment_ids(lengths), self.device)
        return sequence_of_token[:, None] == sequence_of_token

    def _get_encoding(self, passage: TokenizedPassage, step: int) -> Tensor:
        return self._encodings.get_or_compute(
            passage.key, lambda: self._encode_passage(passage), step, self.refresh_interval
        )

    @torch.no_grad()
    def _encode_passage(self, passage: TokenizedPassage) -> Tensor:
        """Return (trained layers, 2 for keys and values, tokens, heads, head size)."""
        packed = PackedTokens.from_arrays(passage.ids, passage.lengths, self.device)
        attend, layer_encodings = create_attention(packed.sequences), []

        def record_and_attend(query: Tensor, key: Tensor, value: Tensor, kernel: AttentionKernel) -> Tensor:
            layer_encodings.append(torch.stack([key, value]))
            return attend(query, key, value, kernel)

        was_training = self.encoder.training
        try:
            self.encoder.eval()
            if self.encoder.frozen_layer_count:
                states = self._frozen_states.get_or_compute(passage.key, lambda: self.encoder.run_frozen_layers(packed))
            else:
                states = self.encoder.run_frozen_layers(packed)
            self.encoder.run_trained_layers(
                states, packed.sequences, output_indices=packed.ids[:0], get_attention=lambda _: record_and_attend
            )
        finally:
            self.encoder.train(was_training)
        return torch.stack(layer_encodings)

    def get_state(self) -> dict[str, Tensor]:
        entries = enumerate(self._encodings.entries.items())
        return {f"{rank:09} {creation_step} {key}": encoding for rank, (key, (creation_step, encoding)) in entries}

    def restore_state(self, state: dict[str, Tensor]) -> None:
        self.clear_encodings()
        for name in sorted(state):
            _, creation_step, key = name.split(" ", 2)
            self._encodings.insert_entry(key, int(creation_step), state[name].to(self.device))
