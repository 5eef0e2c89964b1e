"""The scored outputs of a run, from which every file in the results directory is written."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from foldstack.config.experiment import DecisionSettings
from foldstack.data.rows import Rows
from foldstack.ensemble.blend import Blend
from foldstack.scoring.evaluation import Evaluator
from foldstack.scoring.ground_truth import GroundTruth
from foldstack.scoring.metrics import Metric, get_metric
from foldstack.tasks.task import Task

BLENDER_KIND = "blender"


@dataclass(frozen=True)
class SplitData:
    """The contents of the training file or the test file."""

    rows: Rows
    """Has the `text` column and, if configured, `passage`."""
    ids: pa.Table
    """One row per unit: the id column and, for per-word tasks, the original spelling in `word`."""
    slices: pa.Table
    """One row per data row: `group`, if configured, and the slice columns. May have no columns."""
    ground_truth: GroundTruth | None


@dataclass(frozen=True)
class LeaderboardEntry:
    """A model or a blender, with its scores and cost."""

    name: str
    kind: str
    """The model kind, or `BLENDER_KIND`."""
    evaluator: Evaluator
    """Holds the out-of-fold scores and their cross-fitted decisions."""
    test_scores: np.ndarray | None = None
    test_metrics: dict[str, float] | None = None
    """The value of each metric on the test file, if it has labels."""
    only_folds: tuple[int, ...] | None = None
    """The folds of a trial, or None if the entry covers all folds."""
    leakage_reason: str | None = None
    """Why the cross-validation score is biased by label leakage, as a clause that follows "because"."""
    inputs: tuple[str, ...] = ()
    teachers: tuple[str, ...] = ()
    core_seconds: float | None = None
    """The CPU time of its feature and training jobs, excluding those of its inputs and teachers."""
    wall_seconds: float | None = None
    """The summed wall time of the same jobs."""
    learning_curves: list[dict[str, list[float]]] = field(default_factory=list)
    """The lists `step` and `loss` for each fold and seed of a neural model."""

    @property
    def is_blender(self) -> bool:
        return self.kind == BLENDER_KIND

    @cached_property
    def cv_metrics(self) -> dict[str, float]:
        """The cross-validation value of each metric, primary metric first."""
        return self.evaluator.score_metrics()

    @property
    def primary_cv_metric(self) -> float:
        return next(iter(self.cv_metrics.values()))

    @property
    def primary_test_metric(self) -> float | None:
        return next(iter(self.test_metrics.values())) if self.test_metrics else None

    @cached_property
    def primary_metric_by_fold(self) -> dict[int, float]:
        return self.evaluator.score_folds()


@dataclass(frozen=True)
class RunResults:
    task: Task
    metric_names: tuple[str, ...]
    decision: str | DecisionSettings
    train: SplitData
    test: SplitData | None
    models: dict[str, LeaderboardEntry]
    blenders: dict[str, LeaderboardEntry]
    blend: Blend | None
    """None if the experiment has only trials and sweeps."""
    members: tuple[str, ...]
    """The blended models, in the order of `blend.weights`."""
    failed_models: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def primary_metric(self) -> Metric:
        return get_metric(self.metric_names[0])

    @property
    def ensemble(self) -> LeaderboardEntry | None:
        return self.blenders[self.blend.method] if self.blend else None

    def to_loss(self, metric_value: float) -> float:
        """Orient a value of the primary metric so that lower is better. NaN becomes infinity."""
        if np.isnan(metric_value):
            return np.inf
        return -metric_value if self.primary_metric.greater_is_better else metric_value

    @property
    def ranked_models(self) -> list[LeaderboardEntry]:
        """The models that cover all folds, best first."""
        entries = (entry for entry in self.models.values() if entry.only_folds is None)
        return sorted(entries, key=lambda entry: (self.to_loss(entry.primary_cv_metric), entry.name))

    @property
    def best_single_model(self) -> LeaderboardEntry | None:
        """The best model that is neither a stacker nor biased by label leakage."""
        return next((entry for entry in self.ranked_models if not entry.inputs and not entry.leakage_reason), None)

    @cached_property
    def trial_rankings(self) -> dict[tuple[int, ...], dict[str, float]]:
        """For each trial's `only_folds`, the primary metric there of every model that covers them, best first."""
        rankings = {}
        for folds in sorted({entry.only_folds for entry in self.models.values() if entry.only_folds}):
            metric_by_model = {
                name: entry.evaluator.score(np.isin(entry.evaluator.ground_truth.folds, folds))
                for name, entry in self.models.items()
                if set(folds) <= set(entry.only_folds or folds)
            }
            rankings[folds] = dict(sorted(metric_by_model.items(), key=lambda item: (self.to_loss(item[1]), item[0])))
        return rankings

    @property
    def blend_weights(self) -> dict[str, dict[str, float]]:
        """The weights by target, then by member."""
        if self.blend is None:
            return {}
        return {
            target: dict(sorted(zip(self.members, weights, strict=True)))
            for target, weights in zip(self.task.targets, self.blend.weights, strict=False)
        }
