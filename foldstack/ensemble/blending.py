"""Cross-fits every blender on the members' OOF scores."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from foldstack.config.experiment import DecisionSettings, EnsembleSettings
from foldstack.ensemble.blend import Blend, BlendMethod
from foldstack.ensemble.gram import GramMatrices, compute_gram_matrices
from foldstack.ensemble.selection import select_blend_or_best_member
from foldstack.ensemble.weights import fit_greedy_weights, fit_ridge_weights, shrink_to_best_member, tune_ridge_weights
from foldstack.errors import FoldstackError
from foldstack.scoring.ground_truth import GroundTruth, has_scores
from foldstack.scoring.metrics import Metric
from foldstack.tasks.task import Task

log = logging.getLogger(__name__)

RANK_QUANTILE_COUNT = 257


@dataclass(frozen=True)
class BlendResult:
    blend: Blend
    """The blend for `ensemble.method` or `ensemble.weights`. Its OOF scores are `oof_scores[blend.method]`."""
    oof_scores: dict[str, np.ndarray]
    """The cross-fitted scores of every blender, with NaN for units that lack a score from any member."""


@dataclass(frozen=True)
class _CrossFittedBlender:
    final_blend: Blend
    """The blend for new rows."""
    split_blends: Sequence[Blend]
    """For each split, the blend fitted on the remaining splits."""


def fit_blenders(
    ground_truth: GroundTruth,
    member_scores: Sequence[np.ndarray],
    settings: EnsembleSettings,
    fixed_weights: Sequence[float] | None,
    metric: Metric,
    decision: str | DecisionSettings,
) -> BlendResult:
    """Cross-fit every blender on the units that all `member_scores` cover.

    `fixed_weights`, if not None, overrides `settings.method`.
    """
    task = ground_truth.task
    splits = ground_truth.assign_splits(np.logical_and.reduce([has_scores(scores) for scores in member_scores]))
    if splits.max() < 0:
        raise FoldstackError(
            "ensemble: no row has out-of-fold scores from every member. Train all members on the same folds."
        )
    output_count, split_count = ground_truth.labels.shape[1], splits.max() + 1
    train_masks = [(splits >= 0) & (splits != split) for split in range(split_count)]
    is_scale_invariant = _is_scale_invariant(task, metric, decision)
    grams = _compute_training_grams(ground_truth, member_scores, splits, train_masks)

    # Weight arrays have shape (splits, outputs or 1, members).
    ridge_weights, alphas = _fit_ridge_per_split(grams, settings.alpha, is_scale_invariant)
    greedy_weights = np.array(
        [[fit_greedy_weights(gram, is_scale_invariant) for gram in split_grams] for split_grams in grams]
    )
    regularized_weights = np.stack([ridge_weights, greedy_weights])
    if is_scale_invariant and task.has_binary_labels:
        regularized_weights = select_blend_or_best_member(
            regularized_weights, ground_truth, member_scores, train_masks, metric
        )
    else:
        for blender, split, output in np.ndindex(regularized_weights.shape[:3]):
            regularized_weights[blender, split, output] = shrink_to_best_member(
                regularized_weights[blender, split, output], grams[split][output], is_scale_invariant
            )
    greedy_weights = regularized_weights[1]
    if settings.alpha == "auto":  # A numeric alpha requests plain ridge regression.
        ridge_weights = regularized_weights[0]

    output_alphas = tuple(np.broadcast_to(alphas, output_count).tolist())
    blenders = {
        "ridge": _create_averaged_blender("ridge", ridge_weights, output_count, output_alphas),
        "mean": _create_constant_blender("mean", [1.0] * len(member_scores), output_count, split_count),
        "rank": _CrossFittedBlender(
            _fit_rank_blend(member_scores, splits >= 0), [_fit_rank_blend(member_scores, mask) for mask in train_masks]
        ),
        "greedy": _create_averaged_blender("greedy", greedy_weights, output_count),
    }
    if fixed_weights is not None:
        blenders["fixed"] = _create_constant_blender("fixed", fixed_weights, output_count, split_count)
    method = settings.method if fixed_weights is None else "fixed"

    if (is_degenerate := np.isnan(blenders["ridge"].final_blend.weights).any(axis=1)).any():
        target = task.targets[is_degenerate.argmax()]
        cause = f'the ridge coefficients for "{target}" sum to about zero, so they cannot be normalized to sum to 1'
        if method == "ridge":
            raise FoldstackError(
                f"ensemble: {cause}. The members' scores cancel out, or are uncorrelated with the target. "
                "Remove such models from `ensemble.members`, or set `ensemble.method` to `greedy` or `mean`."
            )
        log.info(f"The leaderboard omits the `ridge` blender: {cause}.")
        del blenders["ridge"]

    def predict_oof(split_blends: Sequence[Blend]) -> np.ndarray:
        return ground_truth.cross_fit(
            splits, lambda split: split_blends[split].apply(task, _select_units(member_scores, splits == split))
        )

    oof_scores = {name: predict_oof(blender.split_blends) for name, blender in blenders.items()}
    return BlendResult(blenders[method].final_blend, oof_scores)


def _is_scale_invariant(task: Task, metric: Metric, decision: str | DecisionSettings) -> bool:
    """Return whether `metric` ignores an increasing affine transform of the blend, as under a fitted threshold."""
    if task.has_exclusive_classes:
        return False
    if task.is_regression:
        return metric.name == "qwk" or (metric.is_scale_invariant and decision == "scores")
    has_fixed_threshold = isinstance(decision, DecisionSettings) and decision.threshold is not None
    return metric.is_scale_invariant or (metric.reads_decisions and not has_fixed_threshold)


def _compute_training_grams(
    ground_truth: GroundTruth,
    member_scores: Sequence[np.ndarray],
    splits: np.ndarray,
    train_masks: Sequence[np.ndarray],
) -> list[list[GramMatrices]]:
    """Return, by split and output, the Gram matrices of the split's training units.

    The training units are themselves divided into splits, so that alpha can be selected by nested cross-validation.
    """
    if len(train_masks) <= 2:
        return [
            compute_gram_matrices(ground_truth, member_scores, ground_truth.assign_splits(mask)) for mask in train_masks
        ]
    grams = compute_gram_matrices(ground_truth, member_scores, splits)
    return [[gram.exclude_split(split) for gram in grams] for split in range(len(train_masks))]


def _fit_ridge_per_split(
    grams: list[list[GramMatrices]], alpha: float | Literal["auto"], is_scale_invariant: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights, of shape (splits, outputs or 1, members), and each output's median alpha."""

    def fit_output(gram: GramMatrices) -> tuple[np.ndarray, float]:
        if alpha == "auto":
            return tune_ridge_weights(gram, is_scale_invariant)
        return fit_ridge_weights(gram, alpha), alpha

    fits = [list(map(fit_output, split_grams)) for split_grams in grams]
    weights = np.array([[output_weights for output_weights, _ in split_fits] for split_fits in fits])
    return weights, np.median([[output_alpha for _, output_alpha in split_fits] for split_fits in fits], axis=0)


def _create_averaged_blender(
    method: BlendMethod, split_weights: np.ndarray, output_count: int, alphas: tuple[float, ...] | None = None
) -> _CrossFittedBlender:
    """Return a blender that applies the mean of `split_weights`, (splits, outputs or 1, members), to new rows."""

    def create_blend(weights: np.ndarray) -> Blend:
        return Blend(method, _to_tuples(np.broadcast_to(weights, (output_count, weights.shape[1]))), alphas)

    return _CrossFittedBlender(create_blend(split_weights.mean(axis=0)), list(map(create_blend, split_weights)))


def _create_constant_blender(
    method: BlendMethod, weights: Sequence[float], output_count: int, split_count: int
) -> _CrossFittedBlender:
    total = sum(weights)
    if not total > 1e-6 * sum(map(abs, weights)):
        raise FoldstackError(
            f"`ensemble.weights` sum to {total:g}, but are divided by their sum, which must be above zero by more than "
            "rounding error. Increase the positive weights."
        )
    blend = Blend(method, (tuple(weight / total for weight in weights),) * output_count)
    return _CrossFittedBlender(blend, [blend] * split_count)


def _fit_rank_blend(member_scores: Sequence[np.ndarray], mask: np.ndarray) -> Blend:
    member_count, output_count = len(member_scores), member_scores[0].shape[1]
    weights = ((1 / member_count,) * member_count,) * output_count
    if not mask.any():
        return Blend("rank", weights)
    indices = np.linspace(0, mask.sum() - 1, RANK_QUANTILE_COUNT).round().astype(int)
    quantiles = np.array([np.sort(scores, axis=0)[indices] for scores in _select_units(member_scores, mask)])
    return Blend("rank", weights, quantiles=tuple(map(_to_tuples, quantiles.transpose(2, 0, 1))))


def _select_units(member_scores: Sequence[np.ndarray], mask: np.ndarray) -> list[np.ndarray]:
    indices = np.flatnonzero(mask)
    return [scores[indices] for scores in member_scores]


def _to_tuples(matrix: np.ndarray) -> tuple[tuple[float, ...], ...]:
    return tuple(map(tuple, matrix.tolist()))
