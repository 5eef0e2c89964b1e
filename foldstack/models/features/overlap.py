"""The overlap of each text with its passage: as text to append, or as a mark for each character."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from foldstack.data.rows import Rows, build_list_column
from foldstack.models.base import FeatureExtractor, RuntimeOptions
from foldstack.text.overlap import OverlapForm, compute_overlap_marks, format_overlaps


class OverlapExtractor(FeatureExtractor):
    """Columns: `marks` (uint8, one per character) if `form` is "marks", otherwise `appended` (string)."""

    def __init__(self, run: RuntimeOptions, options: Mapping[str, Any]) -> None:
        super().__init__(run, options)
        self.form: OverlapForm | Literal["marks"] = options["form"]
        self.ngram_size: int = options["n"]

    def extract_columns(self, rows: Rows) -> dict[str, pa.Array]:
        texts, passages = rows.strings(), rows.strings("passage")
        if self.form == "marks":
            marks = compute_overlap_marks(texts, passages)
            return {"marks": build_list_column(np.concatenate([np.zeros(0, np.uint8), *marks]), list(map(len, marks)))}
        return {"appended": pa.array(format_overlaps(self.form, texts, passages, self.ngram_size), pa.large_string())}
