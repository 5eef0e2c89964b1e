"""`kind: tfidf`: a linear model on the TF-IDF of word and character n-grams."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
from safetensors.numpy import load_file, save_file
from scipy import sparse

from foldstack.config.models import TfidfSettings
from foldstack.data.rows import Examples, Rows, to_numpy
from foldstack.models.base import Model
from foldstack.models.features.ngrams import BUCKET_COUNT
from foldstack.models.linear_solver import Coefficients, fit_coefficients
from foldstack.models.links import apply_inverse_link

VOCABULARY_FILE = "ngrams.safetensors"
MAX_COEFFICIENTS = 1_000_000
MIN_VOCABULARY_LIMIT = 10_000
"""The vocabulary is the `max(MAX_COEFFICIENTS // outputs, MIN_VOCABULARY_LIMIT)` most frequent n-grams."""
ROWS_PER_BLOCK = 10_000


class TfidfModel(Model[TfidfSettings]):
    def fit(self, stages: Sequence[Examples], seed: int) -> None:
        document_frequency = np.zeros(2 * BUCKET_COUNT, np.int32)
        for stage in stages:
            for ngram_ids, _, _ in _iter_ngram_blocks(stage.rows):
                np.add.at(document_frequency, ngram_ids, np.int32(1))
        # An n-gram that occurs in only one text does not generalize. Id 0 guarantees at least one column.
        candidate_ids = np.union1d(np.flatnonzero(document_frequency > 1), [0])
        vocabulary_limit = max(MAX_COEFFICIENTS // len(self.task.outputs), MIN_VOCABULARY_LIMIT)
        top_indices = np.argsort(-document_frequency[candidate_ids], kind="stable")[:vocabulary_limit]
        self.ngram_ids = np.sort(candidate_ids[top_indices]).astype(np.int32)
        row_count = sum(len(stage.rows) for stage in stages)
        self.idf = (np.log((1 + row_count) / (1 + document_frequency[self.ngram_ids])) + 1).astype(np.float32)
        stage_data = ((sparse.vstack(list(self._iter_tfidf(stage.rows)), format="csr"), stage) for stage in stages)
        self.coefficients = fit_coefficients(stage_data, self.task.link, self.settings.alpha, self.run.threads)

    def predict(self, rows: Rows) -> np.ndarray:
        raw_outputs = np.concatenate([self.coefficients.predict_raw(matrix) for matrix in self._iter_tfidf(rows)])
        return apply_inverse_link(raw_outputs, self.task.link)

    def _iter_tfidf(self, rows: Rows) -> Iterator[sparse.csr_array]:
        """Yield blocks of sublinear TF-IDF. A row's word n-grams and character n-grams each have unit L2 norm."""
        column_by_id = np.zeros(2 * BUCKET_COUNT, np.int32)  # One-based, so that unused pages are never allocated.
        column_by_id[self.ngram_ids] = np.arange(1, len(self.ngram_ids) + 1)
        for ngram_ids, counts, lengths in _iter_ngram_blocks(rows):
            column_indices = column_by_id[ngram_ids] - 1
            in_vocabulary = column_indices >= 0
            column_indices = column_indices[in_vocabulary]
            row_indices = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)[in_vocabulary]
            values = (1 + np.log(counts[in_vocabulary], dtype=np.float32)) * self.idf[column_indices]
            norm_groups = 2 * row_indices + (ngram_ids[in_vocabulary] >= BUCKET_COUNT)
            values /= np.sqrt(np.bincount(norm_groups, values**2))[norm_groups]
            row_offsets = np.searchsorted(row_indices, np.arange(len(lengths) + 1)).astype(np.int32)
            yield sparse.csr_array((values, column_indices, row_offsets), shape=(len(lengths), len(self.ngram_ids)))

    def save(self, directory: Path) -> None:
        save_file({"ids": self.ngram_ids, "idf": self.idf}, directory / VOCABULARY_FILE)
        self.coefficients.save(directory)

    def load(self, directory: Path) -> None:
        arrays = load_file(directory / VOCABULARY_FILE)
        self.ngram_ids, self.idf = arrays["ids"], arrays["idf"]
        self.coefficients = Coefficients.load(directory)


def _iter_ngram_blocks(rows: Rows) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield the flattened n-gram ids, their counts, and the number of ids per row, for `ROWS_PER_BLOCK` rows."""
    for start in range(0, len(rows), ROWS_PER_BLOCK):
        index = rows.index[start : start + ROWS_PER_BLOCK]
        # Arrow's `take` concatenates all chunks of a column, so first slice the table to the range of `index`.
        block = Rows(rows.table.slice(index.min(), np.ptp(index) + 1), index - index.min())
        ids, counts = block.column("ngrams.ids"), block.column("ngrams.counts")
        yield to_numpy(pc.list_flatten(ids)), to_numpy(pc.list_flatten(counts)), to_numpy(pc.list_value_length(ids))
