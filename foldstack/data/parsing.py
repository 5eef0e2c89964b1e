"""Normalizing cells to strings that are independent of the file format, and parsing numbers and spelling variants."""

import datetime
import json
import logging
from collections.abc import Sequence
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import pandas as pd

from foldstack.data.locations import RowLocations, quote_value

log = logging.getLogger(__name__)

NUMBER_PATTERN = r"^[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?$"
_THOUSANDS_PATTERN = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"


def format_cell(value: object) -> str:
    """Return the string that a CSV file would hold for the typed `value`."""
    match value:
        case str():
            # JSON can hold an unpaired surrogate, which UTF-8 cannot encode.
            return value if value.isascii() else value.encode(errors="replace").decode()
        case _ if value is None or value is pd.NA or value is pd.NaT:
            return ""
        case bool() | np.bool_():
            return str(value).lower()
        case Decimal() if value.is_finite() and value == int(value):
            return str(int(value))
        case float() | np.floating() | Decimal():
            number = float(str(value))
            return "" if number != number else str(int(number)) if number.is_integer() else repr(number)
        case datetime.datetime():
            return value.isoformat(" ").removesuffix(" 00:00:00")
        case bytes():
            return value.decode(errors="replace")
        case list() | dict():
            return json.dumps(value, ensure_ascii=False, default=format_cell)
    return str(value)


def normalize_cells(values: Sequence[object] | pa.Array) -> pa.Array:
    """Convert `values` to trimmed NFC strings with LF line breaks. A missing value becomes the empty string."""
    if not isinstance(values, pa.Array):
        cells = pa.array(map(format_cell, values), pa.large_string(), size=len(values))
    elif pa.types.is_dictionary(values.type):
        return normalize_cells(values.dictionary).take(values.indices).fill_null("")
    elif values.type in (pa.string(), pa.large_string(), pa.string_view()) or pa.types.is_integer(values.type):
        cells = values.cast(pa.large_string()).fill_null("")
    else:
        return normalize_cells(convert_float32(values).to_pylist())
    cells = pc.replace_substring(pc.replace_substring(cells, "\r\n", "\n"), "\r", "\n")
    return pc.utf8_normalize(pc.utf8_trim_whitespace(cells), "NFC")


def convert_float32(values: pa.Array) -> pa.Array:
    """Convert float32 `values` to the float64 with the same decimal digits: 0.1, not 0.10000000149."""
    return values.cast(pa.string()).cast(pa.float64()) if values.type == pa.float32() else values


def is_blank(cells: pa.Array) -> np.ndarray:
    return np.asarray(pc.equal(cells, ""))


def match_pattern(cells: pa.Array, pattern: str) -> np.ndarray:
    """Return a mask of the `cells` that contain a match of the regular expression `pattern`."""
    return np.asarray(pc.match_substring_regex(cells, pattern))


def encode_cells(cells: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Return each cell's index among the distinct values, and those values in order of first occurrence."""
    if pa.types.is_dictionary(cells.type):
        codes, used_indices = pd.factorize(cells.indices.to_numpy())
        return codes, cells.dictionary.take(used_indices)
    encoded = cells.dictionary_encode()
    return encoded.indices.to_numpy().astype(np.int64), encoded.dictionary


def compact_dictionary(cells: pa.Array) -> pa.Array:
    """Dictionary-encode `cells` with no unused entries, in order of first use, so equal columns have equal bytes."""
    codes, values = encode_cells(cells)
    return pa.DictionaryArray.from_arrays(codes.astype(np.int32), values)


def normalize_variants(cells: pa.Array | Sequence[str]) -> pa.Array:
    """Return keys that are equal for `cells` that differ only in letter case, in spacing, or as 1 does from 1.0."""
    cells = pc.utf8_lower(pc.utf8_normalize(cells if isinstance(cells, pa.Array) else normalize_cells(cells), "NFKC"))
    cells = pc.replace_substring_regex(cells, r"[\x{200b}\x{feff}]", "")
    cells = pc.utf8_trim_whitespace(pc.replace_substring_regex(cells, r"\s+", " "))
    return pc.replace_substring_regex(cells, r"^(-?[0-9]+)[.,]0+$", r"\1")


def merge_variants(cells: pa.Array, column_description: str, locations: RowLocations) -> pa.Array:
    """Replace every variant of a value with its most frequent spelling, and log a warning if there is any."""
    codes, spellings = encode_cells(cells)
    key_codes, keys = encode_cells(normalize_variants(spellings))
    if len(keys) == len(spellings):
        return cells
    order = np.lexsort((pc.rank(spellings).to_numpy(), -np.bincount(codes), key_codes))
    canonical_codes = order[np.searchsorted(key_codes[order], key_codes)]
    variant_codes = np.flatnonzero(canonical_codes != np.arange(len(spellings)))
    examples = ", ".join(
        f"{quote_value(spellings[code])} as {quote_value(spellings[canonical_codes[code]])}"
        for code in variant_codes[:5]
    )
    log.warning(
        "%s: %s has variant spellings in %d of its rows. Reading %s.",
        *(locations.source_names, column_description, np.isin(codes, variant_codes).sum(), examples),
    )
    return spellings.take(canonical_codes[codes])


def coerce_numbers(cells: pa.Array) -> np.ndarray:
    """Convert `cells` to float64, with NaN for any that is not a number. The decimal mark is a point or a comma."""
    cells = pc.replace_substring(cells, "−", "-")
    cells = pc.if_else(pc.match_substring_regex(cells, NUMBER_PATTERN), cells, None)
    return pc.replace_substring(cells, ",", ".").cast(pa.float64()).fill_null(np.nan).to_numpy()


def parse_numbers(
    cells: pa.Array, column_description: str, locations: RowLocations, hint: str = "Correct or clear these cells."
) -> np.ndarray:
    """Convert `cells` to float64, with NaN for a blank. Raise unless every other cell is an unambiguous float32."""
    values = coerce_numbers(cells)
    locations.reject_rows(
        ~(np.abs(values) <= np.finfo(np.float32).max) & ~is_blank(cells),
        lambda row: (
            f"{column_description} is {quote_value(cells[row])}, "
            + ("not a number" if np.isnan(values[row]) else "too large for float32")
        ),
        hint,
    )
    if (has_comma := match_pattern(cells, ",")).any():
        is_ambiguous = match_pattern(cells, _THOUSANDS_PATTERN)
        comma_is_decimal = locations.decimal_comma | (has_comma & ~is_ambiguous).any()
        point_is_decimal = (match_pattern(cells, r"\.") & ~is_ambiguous).any()
        locations.reject_rows(
            is_ambiguous & np.where(has_comma, ~comma_is_decimal, comma_is_decimal & ~point_is_decimal),
            lambda row: (
                f"{column_description} is {quote_value(cells[row])}, "
                "which could have a decimal mark or a thousands separator"
            ),
            "Write the column with decimal points and no thousands separators.",
        )
    return values
