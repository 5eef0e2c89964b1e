"""A grouped, stratified split in near-linear time."""

import numpy as np
lazy import pandas as pd

_TARGET_BIN_COUNT = 20_000
"""The approximate number of greedy steps. In larger datasets, small groups are packed into bins."""


def split_groups(groups: np.ndarray, strata: np.ndarray, fold_count: int) -> np.ndarray:
    """Return each row's fold. `groups`, numbered from 0, and `strata` have one entry per row.

    In order of decreasing size, each bin of groups goes to the fold with the fewest rows, both in the bin's strata and
    in total. That choice minimizes the increase in chi-squared distance from a balanced split.
    """
    strata = np.unique(strata, return_inverse=True)[1]
    stratum_sizes = np.bincount(strata)
    row_bins = _pack_groups(groups, strata, stratum_sizes, fold_count)[groups]
    # A sparse (bin, stratum) contingency table, sorted by bin.
    pairs, pair_counts = np.unique(row_bins * len(stratum_sizes) + strata, return_counts=True)
    pair_bins, pair_strata = np.divmod(pairs, len(stratum_sizes))
    bin_sizes = np.bincount(row_bins)
    bin_offsets = np.searchsorted(pair_bins, np.arange(len(bin_sizes) + 1))
    pair_fractions = pair_counts / stratum_sizes[pair_strata]

    stratum_fold_counts, fold_sizes = np.zeros((len(stratum_sizes), fold_count)), np.zeros(fold_count)
    bin_folds = np.empty(len(bin_sizes), np.int64)
    for bin_index in np.argsort(-bin_sizes, kind="stable"):
        bin_pairs = slice(bin_offsets[bin_index], bin_offsets[bin_index + 1])
        stratum_costs = (pair_fractions[bin_pairs, None] * stratum_fold_counts[pair_strata[bin_pairs]]).sum(axis=0)
        costs = stratum_costs + bin_sizes[bin_index] / len(groups) * fold_sizes
        bin_folds[bin_index] = fold = costs.argmin()
        stratum_fold_counts[pair_strata[bin_pairs], fold] += pair_counts[bin_pairs]
        fold_sizes[fold] += bin_sizes[bin_index]
    return bin_folds[row_bins]


def _pack_groups(groups: np.ndarray, strata: np.ndarray, stratum_sizes: np.ndarray, fold_count: int) -> np.ndarray:
    """Return each group's bin: one large group, or a few random small groups with the same rarest stratum."""
    group_sizes = np.bincount(groups)
    stratum_ranks = np.argsort(np.argsort(stratum_sizes, kind="stable"))
    rarest_ranks = np.full(len(group_sizes), len(stratum_sizes))
    np.minimum.at(rarest_ranks, groups, stratum_ranks[strata])
    permutation = np.random.default_rng(0).permutation(len(group_sizes))
    order = permutation[np.argsort(rarest_ranks[permutation], kind="stable")]
    group_sizes, rarest_ranks = group_sizes[order], rarest_ranks[order]

    rarest_sizes = np.sort(stratum_sizes)[rarest_ranks]
    capacities = np.minimum(len(groups) // _TARGET_BIN_COUNT, rarest_sizes // (10 * fold_count)).clip(min=1)
    offsets = pd.Series(group_sizes).groupby(rarest_ranks).cumsum().to_numpy() - group_sizes
    starts_bin = (
        (np.diff(rarest_ranks, prepend=-1) != 0)
        | (np.diff(offsets // capacities, prepend=-1) != 0)
        | (group_sizes >= capacities)
    )
    bins = np.empty(len(group_sizes), np.int64)
    bins[order] = np.cumsum(starts_bin) - 1
    return bins
