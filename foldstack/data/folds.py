"""Fold assignment from a column, a folds file or a computed split. Rows in fold -1 are always trained on."""

import hashlib
import logging

import numpy as np
import pyarrow.compute as pc
lazy import pandas as pd

from foldstack.data.dataset import Dataset
from foldstack.data.id_matching import read_by_id
from foldstack.data.locations import quote_value
from foldstack.data.parsing import encode_cells, is_blank, match_pattern, normalize_variants
from foldstack.data.splitting import split_groups
from foldstack.data.table import StringTable
from foldstack.errors import FoldstackError

log = logging.getLogger(__name__)

MAX_FOLDS = 100
_UNASSIGNED = -2


def assign_folds(train: Dataset, strata: np.ndarray, folds: int | str, encoding: str) -> np.ndarray:
    """Return each row's fold. `folds` is a fold count or the path of a folds file; `data.fold` overrides it."""
    if train.folds is not None:
        return _validate_folds(train, train.folds, "data.fold")
    if isinstance(folds, str):
        return _validate_folds(train, _read_folds_file(train, folds, encoding), folds)
    groups = _encode_groups(train, _encode_duplicates(train))
    group_count = groups.max() + 1
    if group_count < folds:
        noun, fix = ("distinct texts", "add rows") if train.groups is None else ("groups", "change data.group")
        hint = f"Set folds to {group_count}, or {fix}." if group_count > 1 else f"At least 2 are required: {fix}."
        raise FoldstackError(
            f"{train.locations.source_names} has fewer {noun} ({group_count}) than folds ({folds}). {hint}"
        )
    return groups if group_count == folds else split_groups(groups, strata, folds)


def count_cross_fold_duplicates(train: Dataset, folds: np.ndarray) -> int:
    """Return the number of rows whose text and passage also occur in another fold."""
    return int(_has_several_folds(_encode_duplicates(train), folds).sum())


def parse_folds(table: StringTable, column_name: str) -> np.ndarray:
    """Parse a fold column. If it is not all integers, its values other than -1 are numbered in sorted order."""
    table.locations.reject_rows(
        is_blank(table[column_name]),
        lambda _: f"column {quote_value(column_name)} is empty",
        "Give each row a fold, or -1 to always train on it.",
    )
    codes, spellings = encode_cells(table[column_name])
    names = pc.replace_substring(normalize_variants(spellings), "−", "-")
    if match_pattern(names, "^(-1|[0-9]{1,18})$").all():
        return names.cast("int64").to_numpy()[codes]
    fold_by_name = {name: fold for fold, name in enumerate(sorted({*names.to_pylist()} - {"-1"}))}
    return np.array([fold_by_name.get(name, -1) for name in names.to_pylist()], np.int64)[codes]


def _validate_folds(train: Dataset, folds: np.ndarray, source_name: str) -> np.ndarray:
    """Return the user-supplied `folds` if they allow cross-validation, and warn if they split a group."""
    distinct_folds = np.unique(folds)
    if len(distinct_folds) == 1:
        purpose = "validate" if distinct_folds[0] < 0 else "train"
        raise FoldstackError(
            f"{source_name}: every row is in fold {distinct_folds[0]}, which leaves no rows to {purpose} on. "
            "Use two or more folds, or one fold and -1 for the training rows."
        )
    if (fold_count := (distinct_folds >= 0).sum()) > MAX_FOLDS:
        raise FoldstackError(
            f"{source_name} has {fold_count:,} folds, and the limit is {MAX_FOLDS}. "
            "To keep related rows in one fold, use data.group."
        )
    if train.groups is not None:
        is_split = _has_several_folds(encode_cells(train.groups)[0], folds) & ~is_blank(train.groups)
        if is_split.any():
            log.warning(
                "%s assigns group %s to several folds, so scores may be biased by label leakage.",
                *(source_name, quote_value(train.groups[is_split.argmax()])),
            )
    return folds


def _has_several_folds(groups: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Return a mask of the rows whose group spans more than one fold."""
    return _compute_group_max(groups, folds) != -_compute_group_max(groups, -folds)


def _compute_group_max(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return, for each row, the maximum of `values` over its group."""
    maxima = np.full(groups.max() + 1, np.iinfo(np.int64).min)
    np.maximum.at(maxima, groups, values)
    return maxima[groups]


def _encode_duplicates(train: Dataset) -> np.ndarray:
    """Return codes that are equal for rows with the same text and passage. Empty texts are not duplicates."""
    texts = train.columns["text"]
    codes, _ = encode_cells(texts)
    if "passage" in train.columns:
        codes = codes + len(texts) * encode_cells(train.columns["passage"])[0]
    return pd.factorize(np.where(is_blank(texts), -1 - np.arange(len(texts)), codes))[0]


def _encode_groups(train: Dataset, duplicate_codes: np.ndarray) -> np.ndarray:
    """Number the sets of rows that share a fold from 0: `data.group` values in sorted order, then duplicate sets."""
    if train.groups is None:
        return duplicate_codes
    codes, names = encode_cells(train.groups)
    name_ranks = np.where(is_blank(train.groups), -1, pc.rank(names).to_numpy().astype(np.int64)[codes])
    groups = np.where(name_ranks >= 0, name_ranks, _compute_group_max(duplicate_codes, name_ranks))
    return np.unique(np.where(groups >= 0, groups, len(names) + 1 + duplicate_codes), return_inverse=True)[1]


def _read_folds_file(train: Dataset, path: str, encoding: str) -> np.ndarray:
    table, file_rows = read_by_id(path, train, ["fold"], encoding)
    file_rows = file_rows[_get_first_unit_indices(train)]
    is_new = file_rows < 0
    if is_new.all():
        raise FoldstackError(
            f"{path} has no id in common with {train.locations.source_names}: their first ids are "
            f"{quote_value(table[train.id_name][0])} and {quote_value(train.ids[0])}. Check folds and data.id."
        )
    file_folds = np.where(is_new, _UNASSIGNED, parse_folds(table, "fold")[file_rows])
    if not is_new.any():
        return file_folds
    log.warning(
        "%s lacks %d of the rows. Each gets the fold of its group, else of a duplicate, else one chosen by hash.",
        *(path, is_new.sum()),
    )
    return _assign_new_rows(train, file_folds)


def _assign_new_rows(train: Dataset, file_folds: np.ndarray) -> np.ndarray:
    """Give each `_UNASSIGNED` row the fold of its group, else of a duplicate, else one chosen by hash."""
    duplicate_codes = _encode_duplicates(train)
    groups = _encode_groups(train, duplicate_codes)
    folds = np.where(file_folds == _UNASSIGNED, _compute_group_max(groups, file_folds), file_folds)
    duplicate_folds = _compute_group_max(groups, _compute_group_max(duplicate_codes, file_folds))
    folds = np.where(folds == _UNASSIGNED, duplicate_folds, folds)

    unassigned_rows = np.flatnonzero(folds == _UNASSIGNED)
    candidate_folds = np.unique(file_folds[file_folds >= 0])
    if len(candidate_folds) < 2:
        # The validation rows of a single split were chosen deliberately, so new rows are trained on.
        candidate_folds = np.array([-1])
    # Hashing the group name or the text keeps a row's fold stable as more rows are added.
    texts = train.columns["text"]
    keys = pc.if_else(is_blank(texts), train.ids.take(_get_first_unit_indices(train)), texts)
    if train.groups is not None:
        named_rows = _compute_group_max(groups, np.where(is_blank(train.groups), -1, np.arange(len(groups))))
        keys = pc.if_else(named_rows >= 0, train.groups.take(named_rows.clip(min=0)), keys)
    hashes = [hashlib.blake2b(key.encode(), digest_size=4).digest() for key in keys.take(unassigned_rows).to_pylist()]
    folds[unassigned_rows] = candidate_folds[np.frombuffer(b"".join(hashes), "<u4") % len(candidate_folds)]
    return folds


def _get_first_unit_indices(dataset: Dataset) -> np.ndarray:
    return np.cumsum(dataset.sizes) - dataset.sizes
