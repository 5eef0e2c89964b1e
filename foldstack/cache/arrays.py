"""The files in which jobs pass columns and scores to each other."""

from collections.abc import Iterable
from pathlib import Path

lazy import numpy as np
lazy import pyarrow as pa

SCORES_FILE = "scores.npy"
VALUES_FILE = "values.npy"
VALIDATION_MASK_FILE = "validation_mask.npy"
COLUMNS_FILE = "columns.arrow"
CURVES_FILE = "curves.json"
ROUND_TRIPS_FILE = "round_trips.json"
MODEL_DIRECTORY = "model"


def read_scores(directory: Path) -> np.ndarray:
    return np.load(directory / SCORES_FILE)


def read_values(directory: Path) -> np.ndarray:
    return np.load(directory / VALUES_FILE)


def read_columns(directory: Path) -> pa.Table:
    """Memory-map the table in `directory`, so that jobs share its pages and read only those that they access."""
    return pa.ipc.open_file(pa.memory_map(str(directory / COLUMNS_FILE))).read_all()


def write_columns(directory: Path, chunks: Iterable[pa.Table]) -> None:
    """Write `chunks` as one table in `directory`, with one chunk in memory at a time."""
    chunks = iter(chunks)
    first_chunk = next(chunks)
    with pa.ipc.new_file(str(directory / COLUMNS_FILE), first_chunk.schema) as writer:
        writer.write_table(first_chunk)
        del first_chunk
        for chunk in chunks:
            writer.write_table(chunk)
