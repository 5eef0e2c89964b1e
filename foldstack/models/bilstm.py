"""`kind: bilstm`: a bidirectional LSTM on word vectors, with the text statistics as additional inputs of its head."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor, nn

from foldstack.config.networks import BiLSTMSettings
from foldstack.data.rows import Examples, Rows
from foldstack.models.base import RuntimeOptions
from foldstack.models.network import WEIGHTS_FILE, NetworkModel
from foldstack.models.preparations.vectors import VECTORS_FILE
from foldstack.models.token_columns import concatenate_lists, get_list_lengths
from foldstack.nn.bilstm import BiLSTM, BiLSTMBatch
from foldstack.nn.devices import to_device
from foldstack.nn.heads import RowHead
from foldstack.nn.packing import SequenceLayout
from foldstack.tasks.task import Task


class BiLSTMBatchBuilder:
    def __init__(self, rows: Rows, word_vectors: np.ndarray, device: torch.device) -> None:
        self.rows, self.word_vectors, self.device = rows, word_vectors, device
        self.token_counts = self.sort_keys = get_list_lengths(rows, "word_ids.ids")
        self._statistics = rows.matrix("statistics.values")

    def build_batch(self, row_indices: np.ndarray) -> tuple[BiLSTMBatch, np.ndarray]:
        word_ids = concatenate_lists(self.rows, "word_ids.ids", row_indices)
        vectors = to_device(np.asarray(self.word_vectors[word_ids]), self.device)
        statistics = to_device(_apply_signed_log(self._statistics[row_indices]), self.device)
        layout = SequenceLayout(self.token_counts[row_indices], self.device)
        return BiLSTMBatch(vectors, layout, statistics), row_indices


class BiLSTMModel(NetworkModel[BiLSTMSettings]):
    def __init__(self, settings: BiLSTMSettings, task: Task, run: RuntimeOptions) -> None:
        super().__init__(settings, task, run)
        self.word_vectors = np.load(Path(settings.vectors[0]) / VECTORS_FILE, mmap_mode="r")

    def build_module(self, prior: Tensor) -> nn.Module:
        hidden_size, dropout = self.settings.hidden, self.settings.dropout
        head = RowHead(2 * hidden_size, self.poolings, prior, len(self._statistics_mean), dropout)
        input_size = self.word_vectors.shape[1]
        return BiLSTM(input_size, hidden_size, dropout, head, self._statistics_mean, self._statistics_std)

    def create_batch_builder(self, rows: Rows) -> BiLSTMBatchBuilder:
        return BiLSTMBatchBuilder(rows, self.word_vectors, self.device)

    def fit(self, stages: Sequence[Examples], seed: int) -> None:
        torch.set_num_threads(self.run.threads)  # The thread count determines the summation order of `nanmean`.
        statistics = stages[-1].rows.matrix("statistics.values")
        columns = (torch.from_numpy(_apply_signed_log(column)) for column in statistics.T)
        moments = [(column.nanmean(), (column - column.nanmean()).square().nanmean().sqrt()) for column in columns]
        self._statistics_mean, std = torch.tensor(moments).nan_to_num().T.contiguous()
        self._statistics_std = std.where(std > 1e-4, torch.inf)  # A column that is constant in training maps to 0.
        super().fit(stages, seed)

    def load(self, directory: Path) -> None:
        with safe_open(directory / WEIGHTS_FILE, "pt") as file:
            self._statistics_mean = file.get_tensor("mean").clone()
            self._statistics_std = file.get_tensor("spread").clone()
        super().load(directory)


def _apply_signed_log(values: np.ndarray) -> np.ndarray:
    return np.sign(values) * np.log1p(np.abs(values))
