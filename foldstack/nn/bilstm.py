"""A bidirectional LSTM on frozen word vectors."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from foldstack.nn.adversarial import PerturbationPoint
from foldstack.nn.devices import to_device
from foldstack.nn.heads import RowHead
from foldstack.nn.packing import SequenceLayout, TokenSelection, get_positions

CPU_LENGTH_RATIO = 1.5
"""On a CPU, rows are padded together only if their lengths are within this factor."""


@dataclass(frozen=True)
class BiLSTMBatch:
    vectors: Tensor
    """(words, input size), concatenated over rows."""
    sequences: SequenceLayout
    statistics: Tensor
    """(rows, statistics), not yet standardized."""


class BiLSTM(nn.Module):
    """Two unidirectional LSTMs on padded rows. PyTorch's `PackedSequence` would disable its fast CPU kernel.

    `head`, `forwards`, `backwards`, `mean` and `spread` are stored keys: see `foldstack.nn`.
    """

    mean: Tensor
    spread: Tensor
    """The standard deviation of each statistic."""

    def __init__(
        self, input_size: int, hidden_size: int, dropout: float, head: RowHead, mean: Tensor, std: Tensor
    ) -> None:
        super().__init__()
        self.perturbation_point, self.dropout, self.head = PerturbationPoint(), nn.Dropout(dropout), head
        self.forwards, self.backwards = (nn.LSTM(input_size, hidden_size, batch_first=True) for _ in range(2))
        self.register_buffer("mean", mean)
        self.register_buffer("spread", std)

    def forward(self, batch: BiLSTMBatch, step: int = 0) -> Tensor:
        lengths, device = batch.sequences.lengths, batch.sequences.device
        vectors = self.dropout(self.perturbation_point(batch.vectors, batch.sequences))
        buckets = np.log(lengths) // np.log(CPU_LENGTH_RATIO) * (device.type == "cpu")
        groups = [SequenceLayout(group, device) for group in np.split(lengths, np.flatnonzero(np.diff(buckets)) + 1)]
        chunks = vectors.split([int(group.lengths.sum()) for group in groups])
        states = torch.cat([self._run_lstms(chunk, group) for chunk, group in zip(chunks, groups, strict=True)])
        positions = get_positions(lengths)
        all_words = TokenSelection.from_mask(positions >= 0, lengths, device)
        first_words = TokenSelection.from_mask(positions == 0, lengths, device)
        statistics = ((batch.statistics - self.mean) / self.spread).clamp(-5, 5).nan_to_num()
        return self.head(states, all_words, first_words, statistics)

    def _run_lstms(self, vectors: Tensor, sequences: SequenceLayout) -> Tensor:
        """(words, input size) -> (words, 2 * hidden size). Padding is last in both directions, so it has no effect."""
        lengths = sequences.lengths
        reversal = to_device(np.repeat(np.cumsum(lengths), lengths) - 1 - get_positions(lengths), sequences.device)
        forward_states = sequences.unpad(self.forwards(sequences.pad(vectors))[0])
        backward_states = sequences.unpad(self.backwards(sequences.pad(vectors.index_select(0, reversal)))[0])
        return torch.cat([forward_states, backward_states.index_select(0, reversal)], dim=1)
