"""Each text's style statistics, and its similarity to its passage and context."""

import numpy as np
import pyarrow as pa

from foldstack.data.rows import Rows, build_list_column
from foldstack.models.base import FeatureExtractor
from foldstack.text.statistics import compute_statistics


class StatisticsExtractor(FeatureExtractor):
    """Column: `values`, float32 of shape (rows, statistics), in the column order that `text.statistics` fixes."""

    def extract_columns(self, rows: Rows) -> dict[str, pa.Array]:
        passages, contexts = (rows.strings(name) if name in rows else None for name in ("passage", "context"))
        values = compute_statistics(rows.strings(), passages, contexts).to_numpy(np.float32)
        return {"values": build_list_column(values, rows.sizes)}
