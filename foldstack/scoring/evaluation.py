"""Scores predictions, using decision rules that were not fitted on the units being scored."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from foldstack.config.experiment import DecisionSettings
from foldstack.errors import FoldstackError
from foldstack.scoring.decision_rule import DecisionRule
from foldstack.scoring.decisions import fit_decision_rule, get_regression_levels
from foldstack.scoring.ground_truth import GroundTruth, has_scores
from foldstack.scoring.metrics import Metric, get_metric

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluator:
    """Computes metrics on any subset of units, from fixed scores and decisions."""

    ground_truth: GroundTruth
    scores: np.ndarray
    decisions: np.ndarray
    """Encoded like labels. Equal to `scores` if neither `decision` nor a metric requires decisions."""
    metrics: tuple[Metric, ...]
    decision: str | DecisionSettings

    @property
    def is_scorable(self) -> np.ndarray:
        """A mask of the units that have both labels and scores."""
        return self.ground_truth.is_labeled & has_scores(self.scores)

    def score(self, units: np.ndarray | None = None, metric: Metric | None = None) -> float:
        """Return `metric` (default: the first) on the scorable subset of `units` (default: all).

        `units` is a mask, or indices in which each row's units are contiguous and ascending. A row may be repeated.
        """
        metric = metric or self.metrics[0]
        indices = np.arange(len(self.ground_truth))[slice(None) if units is None else units]
        indices = indices[self.is_scorable[indices]]
        ground_truth = self.ground_truth[indices]
        # Renumber the rows, so that each occurrence of a repeated row counts separately.
        is_row_start = (np.diff(ground_truth.row_indices, prepend=-1) != 0) | (np.diff(indices, prepend=-1) <= 0)
        is_discretized = ground_truth.task.is_regression and self.decision != "scores"
        predictions = self.decisions if metric.reads_decisions or is_discretized else self.scores
        return metric(replace(ground_truth, row_indices=is_row_start.cumsum()), predictions[indices])

    def score_folds(self) -> dict[int, float]:
        """Return the first metric for each fold that has scorable units."""
        folds = self.ground_truth.folds
        return {fold: self.score(folds == fold) for fold in np.unique(folds[self.is_scorable]).tolist()}

    def score_metrics(self) -> dict[str, float]:
        """Return every metric, by name, on all scorable units."""
        return {metric.name: self.score(metric=metric) for metric in self.metrics}


def create_oof_evaluator(
    ground_truth: GroundTruth, oof_scores: np.ndarray, metric_names: Sequence[str], decision: str | DecisionSettings
) -> Evaluator:
    """Return an evaluator of `oof_scores` in which each fold uses the decision rule fitted on the remaining folds."""
    metrics = tuple(map(get_metric, metric_names))
    splits = ground_truth.assign_splits(has_scores(oof_scores))

    def predict_split(split: int) -> np.ndarray:
        train_mask = splits != split
        rule = _fit_evaluation_rule(ground_truth[train_mask], oof_scores[train_mask], metrics, decision)
        return rule.apply(oof_scores[~train_mask])

    return Evaluator(ground_truth, oof_scores, ground_truth.cross_fit(splits, predict_split), metrics, decision)


def score_test_set(
    train_ground_truth: GroundTruth,
    oof_scores: np.ndarray,
    test_ground_truth: GroundTruth,
    test_scores: np.ndarray,
    metric_names: Sequence[str],
    decision: str | DecisionSettings,
) -> dict[str, float]:
    """Return every metric, by name, on `test_scores`, using the decision rule fitted on all of `oof_scores`."""
    metrics = tuple(map(get_metric, metric_names))
    decisions = _fit_evaluation_rule(train_ground_truth, oof_scores, metrics, decision).apply(test_scores)
    return Evaluator(test_ground_truth, test_scores, decisions, metrics, decision).score_metrics()


def validate_scoring(ground_truth: GroundTruth, metric_names: Sequence[str], decision: str | DecisionSettings) -> None:
    """Raise, before training, the errors that scoring against `ground_truth` would raise after it."""
    task = ground_truth.task
    metrics = {name: get_metric(name) for name in metric_names}
    if len({metric.name for metric in metrics.values()}) < len(metrics):
        raise FoldstackError(
            f"`metric` is [{', '.join(metric_names)}], in which two metrics have the same name. "
            "Rename the plugin metric."
        )
    if task.is_regression and (decision != "scores" or any(metric.reads_decisions for metric in metrics.values())):
        outputs = zip(task.targets, ground_truth.labels.T, get_regression_levels(ground_truth, decision), strict=True)
        for target, labels, levels in outputs:
            if outside_count := np.count_nonzero((labels < levels[0]) | (labels > levels[-1])):
                log.warning(
                    f'{outside_count:,} labels of "{target}" lie outside `decision.scale` '
                    f"[{levels[0]:g}, {levels[-1]:g}], and can never be predicted."
                )
    if plugin_names := [name for name, metric in metrics.items() if metric.is_plugin]:
        perfect_scores = task.normalize_scores(np.nan_to_num(ground_truth.labels))
        score_test_set(ground_truth, perfect_scores, ground_truth, perfect_scores, plugin_names, decision)


def _fit_evaluation_rule(
    ground_truth: GroundTruth, scores: np.ndarray, metrics: Sequence[Metric], decision: str | DecisionSettings
) -> DecisionRule:
    """Fit the rule for `decision`. If that is `scores`, fit one for the first of `metrics` that reads decisions."""
    if decision == "scores" and (decision_metrics := [metric for metric in metrics if metric.reads_decisions]):
        return fit_decision_rule(ground_truth, scores, decision_metrics[0], "labels")
    return fit_decision_rule(ground_truth, scores, metrics[0], decision, warn=False)
