"""Reads batches from list columns, such as those of the `tokens` feature."""

import numpy as np
import pyarrow.compute as pc
lazy import torch

from foldstack.data.rows import Rows, to_numpy
lazy from foldstack.nn.packing import PackedTokens


def get_list_lengths(rows: Rows, name: str) -> np.ndarray:
    """Return the length of each row's list in the column `name`, without reading the lists' values."""
    return to_numpy(pc.list_value_length(rows.table[name]))[rows.index].astype(np.int64)


def concatenate_lists(rows: Rows, name: str, row_indices: np.ndarray) -> np.ndarray:
    return np.concatenate([rows.get_values(name, row_index) for row_index in row_indices])


def pack_tokens(rows: Rows, row_indices: np.ndarray, device: torch.device) -> PackedTokens:
    ids, lengths, type_ids = (
        concatenate_lists(rows, name, row_indices) for name in ("tokens.ids", "tokens.lengths", "tokens.type_ids")
    )
    return PackedTokens.from_arrays(ids, lengths, device, type_ids)
