"""Hashed counts of each text's word and character n-grams. Hashing needs no vocabulary, so all folds share them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse
lazy from sklearn.feature_extraction.text import HashingVectorizer

from foldstack.data.rows import Rows, build_list_column
from foldstack.errors import FoldstackError
from foldstack.models.base import FeatureExtractor, RuntimeOptions
lazy from foldstack.text.tokens import tokenize

BUCKET_COUNT = 1 << 22
"""Word n-grams hash to [0, BUCKET_COUNT), and character n-grams to [BUCKET_COUNT, 2 * BUCKET_COUNT)."""


class NgramExtractor(FeatureExtractor):
    """Columns: `ids` (int32, ascending) and their `counts` (uint8). No character n-gram crosses a word boundary."""

    def __init__(self, run: RuntimeOptions, options: Mapping[str, Any]) -> None:
        super().__init__(run, options)
        self.max_word_ngram: int = options["words"]
        self.max_character_ngram: int = options["characters"]
        if not self.max_word_ngram and not self.max_character_ngram:
            raise FoldstackError(
                "A `tfidf` model has no features: `word_ngrams` and `character_ngrams` are both 0. Set one above 0."
            )

    def extract_columns(self, rows: Rows) -> dict[str, pa.Array]:
        documents = [tokenize(text) for text in rows.strings()]
        word_counts, character_counts = self._count_word_ngrams(documents), self._count_character_ngrams(documents)
        counts = sparse.hstack([word_counts, character_counts], format="csr")
        counts.sort_indices()
        lengths = np.diff(counts.indptr)
        return {
            "ids": build_list_column(counts.indices.astype(np.int32), lengths),
            "counts": build_list_column(counts.data.clip(max=255).astype(np.uint8), lengths),
        }

    def _count_word_ngrams(self, documents: list[list[str]]) -> sparse.csr_array:
        if not self.max_word_ngram:
            return _create_zero_counts(len(documents))
        ngram_range = (1, self.max_word_ngram)
        return _hash_ngrams(documents, preprocessor=tuple, tokenizer=list, token_pattern=None, ngram_range=ngram_range)

    def _count_character_ngrams(self, documents: list[list[str]]) -> sparse.csr_array:
        """Hash each distinct word once, and multiply the result by the document-term matrix."""
        vocabulary: dict[str, int] = {}
        word_ids = [vocabulary.setdefault(word, len(vocabulary)) for document in documents for word in document]
        if not self.max_character_ngram or not word_ids:
            return _create_zero_counts(len(documents))
        row_offsets = np.cumsum([0, *map(len, documents)])
        document_terms = sparse.csr_array((np.ones(len(word_ids), np.float32), word_ids, row_offsets))
        ngram_range = (min(3, self.max_character_ngram), self.max_character_ngram)
        return document_terms @ _hash_ngrams(list(vocabulary), analyzer="char_wb", ngram_range=ngram_range)


def _hash_ngrams(documents: list, **options: object) -> sparse.csr_array:
    hasher = HashingVectorizer(n_features=BUCKET_COUNT, alternate_sign=False, norm=None, dtype=np.float32, **options)
    return sparse.csr_array(hasher.transform(documents))


def _create_zero_counts(row_count: int) -> sparse.csr_array:
    return sparse.csr_array((row_count, BUCKET_COUNT), dtype=np.float32)
