"""Each word's row index in a prepared matrix of word vectors."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from foldstack.data.rows import Rows, build_list_column
from foldstack.models.base import FeatureExtractor, RuntimeOptions
from foldstack.models.preparations.vectors import VOCABULARY_FILE
from foldstack.text.normalization import find_spelling, split_words

UNKNOWN_WORD_ID = 0


class WordIdExtractor(FeatureExtractor):
    """Column: `ids` (int32). A text without words gets a single `UNKNOWN_WORD_ID`."""

    def __init__(self, run: RuntimeOptions, options: Mapping[str, Any]) -> None:
        super().__init__(run, options)
        vocabulary = json.loads((Path(options["vectors"]) / VOCABULARY_FILE).read_text())
        self.id_by_word = {word: word_id for word_id, word in enumerate(vocabulary, start=1)}
        self.normalize: bool = options["normalise"]

    def extract_columns(self, rows: Rows) -> dict[str, pa.Array]:
        get_word_id = cache(self._get_word_id)
        row_ids = [
            list(map(get_word_id, split_words(text, self.normalize))) or [UNKNOWN_WORD_ID] for text in rows.strings()
        ]
        return {"ids": build_list_column(np.array([*ids for ids in row_ids], np.int32), list(map(len, row_ids)))}

    def _get_word_id(self, word: str) -> int:
        spelling = find_spelling(word, self.id_by_word, self.normalize)
        return UNKNOWN_WORD_ID if spelling is None else self.id_by_word[spelling]
