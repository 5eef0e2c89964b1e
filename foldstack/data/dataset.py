"""The rows of an input file, with columns arranged by their role in the config."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from foldstack.data.locations import RowLocations


@dataclass(frozen=True)
class Dataset:
    id_name: str
    """The name of the id column in every output file."""
    ids: pa.Array
    """One string per unit, as spelled in the file."""
    columns: dict[str, pa.Array]
    """Model inputs, one entry per row: `text` (large_string); `context` and `passage` (compact dictionaries of
    large_string), if configured; `features.<name>` (float64 or large_string)."""
    sizes: np.ndarray
    """The unit count of each row."""
    locations: RowLocations
    """For messages: `locations[row]` is a string such as `train.csv, line 412`."""
    targets: dict[str, pa.Array] | None = None
    """Unparsed target columns (large_string), one entry per unit. None if the file has no target columns."""
    votes: np.ndarray | None = None
    """For word files: (units, annotators), NaN for a missing vote."""
    weights: np.ndarray | None = None
    """One weight per row."""
    groups: pa.Array | None = None
    """One string per row."""
    folds: np.ndarray | None = None
    """The fold of each row, from the `data.fold` column."""
    slices: dict[str, pa.Array] = field(default_factory=dict)
    """The `data.slices` columns that the file has (large_string), one entry per row."""
    words: list[list[str]] | None = None
    """For word files: each row's words as spelled in the file, for the submission."""
