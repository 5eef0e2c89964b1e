"""Selects between a blend of binary scores and its best member, by ranking quality.

Weights minimize squared error, but F1 and AUC depend only on the order of the scores. The member that ranks best may
have a large squared error, for example when it was trained with class weights. With few positives, a small gain from
blending is mostly noise.
"""

from collections.abc import Sequence

import numpy as np

from foldstack.scoring.ground_truth import GroundTruth
from foldstack.scoring.metrics import Metric, binarize_labels

# Both are in standard errors over the positives. Those underestimate the noise, because every positive is compared
# with the same negatives.
MEMBER_MIN_Z_SCORE = 3.0
"""The margin by which the best member must outperform another member or a blend."""
BLEND_MIN_Z_SCORE = 4.0
"""The margin by which a blend must outperform a dominant member."""


def select_blend_or_best_member(
    weights: np.ndarray,
    ground_truth: GroundTruth,
    member_scores: Sequence[np.ndarray],
    train_masks: Sequence[np.ndarray],
    metric: Metric,
) -> np.ndarray:
    """Return a copy of `weights` in which each rejected blend is replaced by the best member's one-hot weights.

    `weights` has shape (blenders, splits, outputs, members). A split's weights are evaluated on `train_masks[split]`,
    the units on which they were fitted.
    """
    selected_weights = np.empty_like(weights)
    for split, output in np.ndindex(weights.shape[1:3]):
        indices = np.flatnonzero(train_masks[split] & ~np.isnan(ground_truth.labels[:, output]))
        is_positive = binarize_labels(ground_truth.labels[indices, output])
        output_scores = np.stack([scores[indices, output] for scores in member_scores])
        selected_weights[:, split, output] = _select_weights(
            weights[:, split, output], is_positive, output_scores, metric
        )
    return selected_weights


def _select_weights(
    candidates: np.ndarray, is_positive: np.ndarray, member_scores: np.ndarray, metric: Metric
) -> np.ndarray:
    """Accept or replace each row of `candidates`, which has shape (blenders, members).

    If the best member is dominant (it significantly outperforms all others), a blend must significantly outperform
    it. Otherwise a blend is accepted unless it is significantly worse.
    """
    if is_positive.sum() < 2 or is_positive.all():
        return candidates
    member_terms = np.array([_compute_ranking_terms(is_positive, scores, metric) for scores in member_scores])
    best_member = member_terms.mean(axis=1).argmax()
    best_terms = member_terms[best_member]
    is_dominant = all(
        _is_significantly_better(best_terms, terms, MEMBER_MIN_Z_SCORE)
        for terms in np.delete(member_terms, best_member, axis=0)
    )

    def is_accepted(weights: np.ndarray) -> bool:
        blend_terms = _compute_ranking_terms(is_positive, weights @ member_scores, metric)
        if is_dominant:
            return _is_significantly_better(blend_terms, best_terms, BLEND_MIN_Z_SCORE)
        return not _is_significantly_better(best_terms, blend_terms, MEMBER_MIN_Z_SCORE)

    best_member_weights = np.eye(len(member_scores))[best_member]
    return np.array([weights if is_accepted(weights) else best_member_weights for weights in candidates])


def _is_significantly_better(terms: np.ndarray, baseline_terms: np.ndarray, min_z_score: float) -> bool:
    """Return whether the mean paired difference from `baseline_terms` exceeds `min_z_score` standard errors."""
    gains = terms - baseline_terms
    return gains.mean() > min_z_score * gains.std(ddof=1) / np.sqrt(len(gains))


def _compute_ranking_terms(is_positive: np.ndarray, scores: np.ndarray, metric: Metric) -> np.ndarray:
    """Return one term per positive. Their mean is the AUC if `metric` is `auc`, and otherwise the average precision."""
    positive_scores = scores[is_positive]
    order = positive_scores.argsort()
    positives, negatives = positive_scores[order], np.sort(scores[~is_positive])
    true_negatives = np.searchsorted(negatives, positives)
    terms = np.empty(len(positives))
    if metric.name == "auc":
        terms[order] = (true_negatives + np.searchsorted(negatives, positives, side="right")) / (2 * len(negatives))
    else:
        true_positives = len(positives) - np.searchsorted(positives, positives)
        terms[order] = true_positives / (true_positives + len(negatives) - true_negatives)
    return terms
