"""Class labels: inferring the classes and the positive label, and encoding labels as probabilities."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldstack.data.locations import RowLocations, format_values, quote_value
from foldstack.data.parsing import (
    coerce_numbers,
    encode_cells,
    is_blank,
    merge_variants,
    normalize_variants,
    parse_numbers,
)
from foldstack.errors import FoldstackError

log = logging.getLogger(__name__)

MAX_CLASSES = 10_000
_POSITIVE_KEYS = frozenset({"1", "+1", "true", "t", "yes", "y", "positive", "pos"})
_NEGATIVE_KEYS = frozenset({"0", "-1", "false", "no", "n", "negative", "neg"})
_NEGATION_PREFIX = re.compile(r"^(not|non|no)[ _-]?")


@dataclass(frozen=True)
class TargetColumn:
    """An unparsed target column, with one cell and one location per unit."""

    name: str
    cells: pa.Array
    locations: RowLocations

    def __str__(self) -> str:
        return f"target {quote_value(self.name)}"

    def count_labels(self) -> dict[str, int]:
        """Return the row count of each label, most frequent first, with spelling variants merged."""
        codes, labels = encode_cells(merge_variants(self.cells, str(self), self.locations))
        counts = zip(labels.to_pylist(), np.bincount(codes).tolist(), strict=True)
        return {label: count for label, count in sorted(counts, key=lambda item: (-item[1], item[0])) if label}

    def find_label_indices(self, labels: Sequence[str]) -> np.ndarray:
        """Return each cell's index in `labels`, matching spelling variants, or -1."""
        codes, spellings = encode_cells(self.cells)
        return pc.index_in(normalize_variants(spellings), normalize_variants(labels)).fill_null(-1).to_numpy()[codes]

    def parse_numbers(self) -> np.ndarray:
        return parse_numbers(self.cells, str(self), self.locations)

    def create_constant_error(self) -> FoldstackError:
        is_empty = is_blank(self.cells)
        hint = "An empty cell means unknown: fill in the other values." if is_empty.any() else "Check data.targets."
        return FoldstackError(
            f"{self.locations.source_names}: {self} has only one value, {quote_value(self.cells[is_empty.argmin()])}, "
            f"so no model can be trained. {hint}"
        )


def infer_classes(target: TargetColumn) -> tuple[str, ...]:
    """Return the labels of `target`, sorted numerically if all are numbers, else alphabetically."""
    counts, source_names = target.count_labels(), target.locations.source_names
    if len(counts) > MAX_CLASSES:
        raise FoldstackError(
            f"{source_names}: {target} has {len(counts):,} classes, and the limit is {MAX_CLASSES:,}. "
            "If they are scores, set task to regression."
        )
    if singletons := [label for label, count in counts.items() if count == 1]:
        log.warning("%s: %s has classes with only one row: %s.", source_names, target, format_values(singletons))
    labels = sorted(counts, key=str.casefold)
    values = coerce_numbers(pa.array(labels))
    return tuple(labels if np.isnan(values).any() else (labels[i] for i in np.argsort(values, kind="stable")))


def infer_label_pair(target: TargetColumn, positive_label: str | None) -> tuple[str, str]:
    """Return the (negative, positive) labels of `target`. For a column of probabilities they are 0 and 1.

    The positive label is `positive_label`, else the conventionally positive one, else the less frequent one.
    """
    values = coerce_numbers(target.cells)[~is_blank(target.cells)]
    if ((values > 0) & (values < 1)).any():
        labels = ["0", "1"]
    elif len(labels := list(target.count_labels())) == 1:
        raise target.create_constant_error()
    target.locations.reject_rows(
        target.find_label_indices(labels[2:]) >= 0,
        lambda row: (
            f"{target} is {quote_value(target.cells[row])}, "
            f"but it can have only two labels: {format_values(labels[:2])}"
        ),
        "Correct these cells, clear them if the label is unknown, or set task to multiclass.",
    )
    majority, minority = labels
    keys = normalize_variants(labels).to_pylist()
    if positive_label is not None:
        positive_index = _find_equivalent_label(normalize_variants([positive_label])[0].as_py(), keys)
        if positive_index is None:
            raise FoldstackError(
                f"data.positive is {quote_value(positive_label)}, but {target} of {target.locations.source_names} "
                f"has the labels {format_values(labels)}. Set it to one of them."
            )
        return labels[1 - positive_index], labels[positive_index]
    polarities = [_get_polarity(*keys), _get_polarity(*reversed(keys))]
    negative, positive = (minority, majority) if polarities[0] > polarities[1] else (majority, minority)
    if not (max(polarities) > 0 > min(polarities)):
        log.warning(
            "The positive label of %s is assumed to be %s. Set data.positive to override it.",
            *(target, quote_value(positive)),
        )
    return negative, positive


def _get_polarity(key: str, opposite_key: str) -> int:
    """Return 1 for a positive label, such as `true`, or `spam` opposite `not spam`; -1 for a negative one; else 0."""
    if key in _POSITIVE_KEYS or _NEGATION_PREFIX.sub("", opposite_key) == key:
        return 1
    return -1 if key in _NEGATIVE_KEYS or _NEGATION_PREFIX.sub("", key) == opposite_key else 0


def encode_binary(target: TargetColumn, label_pair: Sequence[str]) -> np.ndarray:
    """Return each cell's probability of the positive label, `label_pair[1]`, or NaN for a blank."""
    codes, spellings = encode_cells(target.cells)
    keys = normalize_variants(label_pair).to_pylist()
    values = coerce_numbers(spellings) if {*keys} == {"0", "1"} else np.full(len(spellings), np.nan)
    values = np.where((values >= 0) & (values <= 1), 1 - values if keys[1] == "0" else values, np.nan)
    unparsed_indices = np.flatnonzero(np.isnan(values))
    unparsed_keys = normalize_variants(spellings.take(unparsed_indices)).to_pylist()
    values[unparsed_indices] = np.array([_find_equivalent_label(key, keys) for key in unparsed_keys], float)
    target.locations.reject_rows(
        np.isnan(values)[codes] & ~is_blank(target.cells),
        lambda row: f"{target} is {quote_value(target.cells[row])}, but its labels are {format_values(label_pair)}",
        "Correct these cells, or clear them if the label is unknown. Probabilities must be between 0 and 1.",
    )
    return values[codes]


def _find_equivalent_label(key: str, label_keys: Sequence[str]) -> int | None:
    """Return the index of `key` in `label_keys`, else of its only synonym, such as `1` for `true`, else None."""
    if key in label_keys:
        return label_keys.index(key)
    synonym_indices = [
        i for i, label in enumerate(label_keys) if {key, label} <= _POSITIVE_KEYS or {key, label} <= _NEGATIVE_KEYS
    ]
    is_conventional_pair = {*label_keys} <= _POSITIVE_KEYS | _NEGATIVE_KEYS
    return synonym_indices[0] if len(synonym_indices) == 1 and is_conventional_pair and key != "-1" else None


def encode_one_hot(target: TargetColumn, classes: Sequence[str]) -> np.ndarray:
    """Return (units, classes) float32. A label outside `classes` is all zeros, so every prediction for it is wrong."""
    indices, is_empty = target.find_label_indices(classes), is_blank(target.cells)
    if (is_unseen := (indices < 0) & ~is_empty).any():
        unseen_labels = format_values(target.cells.filter(is_unseen).unique())
        log.warning(
            "%s: %s has labels that the training data lacks: %s. Their rows (%d) count as errors.",
            *(target.locations[is_unseen.argmax()], target, unseen_labels, is_unseen.sum()),
        )
    labels = np.zeros((len(indices), len(classes)), np.float32)
    labels[indices >= 0, indices[indices >= 0]] = 1
    labels[is_empty] = np.nan
    return labels


def parse_class_probabilities(targets: Sequence[TargetColumn]) -> np.ndarray:
    """Parse one column of probabilities per class. A blank is 0, unless the entire row is blank."""
    probabilities = np.column_stack([target.parse_numbers() for target in targets])
    is_labeled = ~np.isnan(probabilities).all(axis=1)
    probabilities[is_labeled] = np.nan_to_num(probabilities[is_labeled])
    sums = probabilities.sum(axis=1)
    # Each probability may have been rounded to two decimals.
    tolerance = 0.01 + 0.005 * min(len(targets), 20)
    targets[0].locations.reject_rows(
        (probabilities < 0).any(axis=1) | (np.abs(sums - 1) > tolerance),
        lambda row: (
            f"the targets are {format_values(f'{value:g}' for value in probabilities[row])}, "
            "not probabilities that sum to 1"
        ),
        "If a row can have any number of labels, set task to multilabel.",
    )
    return (probabilities / sums[:, None]).astype(np.float32)
