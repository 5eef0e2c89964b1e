"""Target encoding for `task: words`: the mean training label of each word, bigram, prefix and suffix."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import load_file, save_file
lazy import pandas as pd

from foldstack.data.rows import Examples, Rows

INNER_FOLD_COUNT = 10
PRIOR_WEIGHT = 2.0
"""The pseudo-count that shrinks each mean label toward the global mean."""


@dataclass(frozen=True)
class WordTargetEncoder:
    hashes: np.ndarray
    """(keys,) in ascending order."""
    totals: np.ndarray
    """(keys, 3): the sum of weights, and weighted sums of the label minus the global mean and minus the row mean."""

    @classmethod
    def fit_transform(cls, examples: Examples) -> tuple[Self, np.ndarray]:
        """Return the encoder, and features for `examples` that are cross-fitted: none uses a label of its own row."""
        word_hashes, word_counts = _hash_word_keys(examples.rows), examples.rows.sizes
        distinct_hashes, key_indices = np.unique(word_hashes, return_inverse=True)
        row_indices = np.repeat(np.arange(len(word_counts)), word_counts)
        weights = np.where(np.isnan(examples.labels[:, 0]), 0, examples.weights).astype(np.float64)
        weighted_labels = np.nan_to_num(examples.labels[:, 0]) * weights
        row_means = np.bincount(row_indices, weighted_labels) / np.bincount(row_indices, weights).clip(1e-12)

        def compute_totals(mask: np.ndarray) -> np.ndarray:
            global_mean = weighted_labels[mask].sum() / max(weights[mask].sum(), 1e-12)
            terms = weights, weighted_labels - weights * global_mean, weighted_labels - weights * row_means[row_indices]
            sums = [
                np.bincount(key_indices[mask].ravel(), term[mask].repeat(word_hashes.shape[1]), len(distinct_hashes))
                for term in terms
            ]
            return np.stack(sums, axis=1, dtype=np.float32)

        # K-fold rather than leave-one-out, from whose means a tree could recover the omitted label.
        oof_totals = np.empty((*word_hashes.shape, 3), np.float32)
        for fold in range(INNER_FOLD_COUNT):
            is_validation = row_indices % INNER_FOLD_COUNT == fold
            oof_totals[is_validation] = compute_totals(~is_validation)[key_indices[is_validation]]
        encoder = cls(distinct_hashes, compute_totals(np.ones(len(row_indices), bool)))
        return encoder, _compute_features(oof_totals, word_counts)

    def transform(self, rows: Rows) -> np.ndarray:
        word_hashes = _hash_word_keys(rows)
        key_indices = np.searchsorted(self.hashes, word_hashes).clip(max=len(self.hashes) - 1)
        is_match = self.hashes[key_indices] == word_hashes
        return _compute_features(self.totals[key_indices] * is_match[..., None], rows.sizes)

    def save(self, path: Path) -> None:
        save_file({"keys": self.hashes, "totals": self.totals}, path)

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays = load_file(path)
        return cls(arrays["keys"], arrays["totals"])


def _hash_word_keys(rows: Rows) -> np.ndarray:
    """Return (words, 7) hashes of each word, its prefix, its suffix, its two neighbors and its two bigrams.

    Bundles store the hashes, so the keys and the hash function must not change.
    """
    keys = []
    for text in rows.strings():
        for line in text.lower().split("\n"):
            words = line.split(" ")
            for left, word, right in zip(["", *words], words, [*words[1:], ""], strict=False):
                forms = word, word[:5], word[-3:], left, right, f"{left} {word}", f"{word} {right}"
                keys += [f"{form_index}{form}" for form_index, form in enumerate(forms)]
    return pd.util.hash_array(np.array(keys, object), categorize=False).reshape(rows.units, -1)


def _compute_features(totals: np.ndarray, word_counts: np.ndarray) -> np.ndarray:
    """Convert `totals` of shape (words, keys, 3) to key weights, smoothed means, and comparisons within each row.

    Stored models index the result's columns by position, so their order must not change.
    """
    weights = totals[:, :, 0]
    means = totals[:, :, 1:] / (weights[:, :, None] + PRIOR_WEIGHT)
    word_scores = pd.Series(means[:, :3, 1].mean(axis=1))
    by_row = word_scores.groupby(np.repeat(np.arange(len(word_counts)), word_counts))
    neighbor_scores = [by_row.shift(offset, fill_value=0) for offset in (-2, -1, 1, 2)]
    relative_scores = word_scores - by_row.transform("mean"), by_row.rank(ascending=False), by_row.rank(pct=True)
    columns = [weights[:, :2], means.reshape(len(word_scores), -1), *neighbor_scores, *relative_scores]
    return np.column_stack(columns).astype(np.float32)
