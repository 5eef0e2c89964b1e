"""Each row's encoder input: the text, then the context, the appended overlap and the passage."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldstack.data.rows import Rows, build_list_column, to_arrow
from foldstack.models.base import FeatureExtractor, RuntimeOptions
from foldstack.models.tokenizer import EncodedText, Tokenizer, map_characters_to_words

ROWS_PER_BLOCK = 2048
SCHEMA = pa.schema(
    {
        "ids": pa.large_list(pa.int32()),
        "type_ids": pa.large_list(pa.int8()),
        "character_indices": pa.large_list(pa.int32()),
        "lengths": pa.large_list(pa.int32()),
        "is_truncated": pa.bool_(),
    }
)


class TokenExtractor(FeatureExtractor):
    """Columns: those of `SCHEMA`, which are the fields of `TokenWindows`."""

    def __init__(self, run: RuntimeOptions, options: Mapping[str, Any]) -> None:
        super().__init__(run, options)
        self.tokenizer = Tokenizer(options["backbone"], options["max_length"])

    def extract_columns(self, rows: Rows) -> dict[str, pa.Array]:
        blocks = (rows[start : start + ROWS_PER_BLOCK] for start in range(0, len(rows), ROWS_PER_BLOCK))
        table = pa.Table.from_batches(list(map(self._tokenize_rows, blocks)), SCHEMA)
        return {name: table[name].combine_chunks() for name in SCHEMA.names}

    def get_warning(self, rows: Rows, columns: pa.Table) -> str | None:
        if truncated_count := pc.sum(columns["is_truncated"]).as_py():
            return (
                f"A maximum length of {self.tokenizer.max_length} tokens truncates {truncated_count:,} of "
                f"{len(rows):,} texts. Unset `max_length` and `predict_max_length` to encode complete texts."
            )
        return None

    def _tokenize_rows(self, rows: Rows) -> pa.RecordBatch:
        encode = self._encode_all_words if rows.per_word else self.tokenizer.encode_texts
        segments = (self._encode_column(rows, name) for name in ("context", "overlap.appended", "passage"))
        row_windows = [
            self.tokenizer.build_windows(text, context, extra_segments, truncate=not rows.per_word)
            for text, context, *extra_segments in zip(encode(rows.strings()), *segments, strict=True)
        ]
        columns = [
            _build_integer_lists([windows.ids for windows in row_windows], np.int32),
            _build_integer_lists([windows.type_ids for windows in row_windows], np.int8),
            _build_integer_lists([windows.character_indices for windows in row_windows], np.int32),
            _build_integer_lists([windows.lengths for windows in row_windows], np.int32),
            to_arrow(np.array([windows.is_truncated for windows in row_windows], np.uint8)).cast(pa.bool_()),
        ]
        return pa.RecordBatch.from_arrays(columns, schema=SCHEMA)

    def _encode_column(self, rows: Rows, name: str) -> Sequence[Sequence[int]]:
        """Return each row's token ids for the column `name`, or no ids if `rows` lacks that column."""
        if name not in rows:
            return [()] * len(rows)
        strings = rows.strings(name)
        distinct_strings = list(dict.fromkeys(strings))
        encodings = dict(zip(distinct_strings, self.tokenizer.encode_texts(distinct_strings), strict=True))
        return [encodings[string].ids for string in strings]

    def _encode_all_words(self, texts: Sequence[str]) -> list[EncodedText]:
        """Encode `texts`, and insert the unknown token for each word that the tokenizer drops."""
        encodings = self.tokenizer.encode_texts([text.replace("\n", " ") for text in texts])
        completed_encodings = []
        for text, encoding in zip(texts, encodings, strict=True):
            word_indices = map_characters_to_words(text)
            word_ends = np.flatnonzero(np.diff(word_indices, append=word_indices[-1] + 1))
            has_token = np.isin(word_indices[word_ends], word_indices[encoding.character_indices])
            dropped_word_ends = word_ends[~has_token].tolist()
            ids = np.array(encoding.ids + [self.tokenizer.unknown_id] * len(dropped_word_ends))
            character_indices = np.array(encoding.character_indices + dropped_word_ends)
            order = np.argsort(word_indices[character_indices], kind="stable")
            completed_encodings.append(EncodedText(ids[order].tolist(), character_indices[order].tolist()))
        return completed_encodings


def _build_integer_lists(lists: list[list[int]], dtype: type[np.integer]) -> pa.Array:
    """Convert `lists` to a list column through NumPy, because `pa.array` would import pandas."""
    return build_list_column(np.fromiter(chain.from_iterable(lists), dtype), list(map(len, lists)))
