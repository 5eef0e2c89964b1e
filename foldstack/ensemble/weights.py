"""Fits ridge and greedy weights for one output."""

import numpy as np

from foldstack.ensemble.gram import GramMatrices

GREEDY_STEP_COUNT = 100
RELATIVE_ALPHAS = np.logspace(2, -5, 15)
"""The grid for `alpha: auto`, as multiples of the best member's sum of squared errors."""


def fit_ridge_weights(gram: GramMatrices, alpha: float) -> np.ndarray:
    """Return ridge coefficients without an intercept, divided by their sum. Return NaNs if the sum is about zero."""
    matrix, member_count = gram.uncentered.sum(axis=0), gram.member_count
    # All-zero labels, which a rare label can produce, carry no information about the weights.
    if member_count == 1 or not matrix[-1, -1]:
        return np.full(member_count, 1 / member_count)
    coefficients = np.linalg.lstsq(matrix[:-1, :-1] + alpha * np.eye(member_count), matrix[:-1, -1])[0]
    total = coefficients.sum()
    return coefficients / (total if abs(total) > 0.01 * np.abs(coefficients).sum() else np.nan)


def tune_ridge_weights(gram: GramMatrices, is_scale_invariant: bool) -> tuple[np.ndarray, float]:
    """Return non-negative ridge weights, found by backward elimination, and their cross-validated alpha."""
    # No alpha zeroes an uninformative member's weight: a small one fits its noise, and a large one equalizes weights.
    member_mask = gram.select_informative_members(is_scale_invariant)
    while True:
        selected_gram = gram.select_members(member_mask)
        alpha = _select_alpha(selected_gram, is_scale_invariant)
        weights = np.zeros(gram.member_count)
        weights[member_mask] = fit_ridge_weights(selected_gram, alpha)
        if not weights.min() < 0:  # Also true for NaN weights.
            return weights, alpha
        member_mask[weights.argmin()] = False


def fit_greedy_weights(gram: GramMatrices, is_scale_invariant: bool) -> np.ndarray:
    """Run forward selection with replacement over the informative members, and return the best step's weights."""
    one_hot_weights = np.eye(gram.member_count)[gram.select_informative_members(is_scale_invariant)]
    selection_counts = np.zeros(gram.member_count)
    best_weights, min_loss = one_hot_weights[0], np.inf
    for step in range(1, GREEDY_STEP_COUNT + 1):
        losses = gram.compute_loss((selection_counts + one_hot_weights) / step, is_scale_invariant)
        selection_counts += one_hot_weights[losses.argmin()]
        if losses.min() < min_loss:
            best_weights, min_loss = selection_counts / step, losses.min()
    return best_weights


def shrink_to_best_member(weights: np.ndarray, gram: GramMatrices, is_scale_invariant: bool) -> np.ndarray:
    """Interpolate from the best member to `weights`, maximizing the gain minus its standard error over splits.

    When folds are groups, a weak member's bias can cancel the best member's bias in a few of them by chance.
    """
    splits = np.flatnonzero(gram.label_counts).tolist()
    if len(splits) < 2 or np.isnan(weights).any() or not gram.uncentered[:, -1, -1].any():
        return weights
    one_hot_weights = np.eye(gram.member_count)[gram.select_informative_members(is_scale_invariant)]
    best_member_weights = one_hot_weights[gram.compute_loss(one_hot_weights, is_scale_invariant).argmin()]
    candidates = best_member_weights + np.linspace(0, 1, 21)[:, None] * (weights - best_member_weights)
    losses = np.array([gram.select_split(split).compute_loss(candidates, is_scale_invariant) for split in splits])
    gains, split_fractions = losses[:, :1] - losses, gram.label_counts[splits] / gram.label_counts.sum()
    deviations = gains - np.outer(split_fractions, gains.sum(axis=0))
    standard_error = np.linalg.norm(deviations, axis=0) * np.sqrt(len(splits) / (len(splits) - 1))
    return candidates[(gains.sum(axis=0) - standard_error).argmax()]


def _select_alpha(gram: GramMatrices, is_scale_invariant: bool) -> float:
    """Return the alpha with the lowest loss in cross-validation over the splits of `gram`."""
    alphas = RELATIVE_ALPHAS * max(gram.compute_loss(np.eye(gram.member_count), is_scale_invariant=False).min(), 0)
    losses = np.zeros(len(alphas))
    for split in range(gram.split_count):
        train_gram = gram.exclude_split(split)
        weights = np.array([fit_ridge_weights(train_gram, alpha) for alpha in alphas])
        losses += gram.select_split(split).compute_loss(weights, is_scale_invariant)
    return float(alphas[np.nan_to_num(losses, nan=np.inf).argmin()])
