"""The settings that each task accepts. The planner uses this table, since `foldstack.tasks` imports numpy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

type TaskName = Literal["regression", "binary", "multiclass", "multilabel", "words"]


@dataclass(frozen=True, kw_only=True)
class TaskSpec:
    metrics: tuple[str, ...]
    losses: tuple[str, ...]
    decisions: tuple[str, ...]
    per_word: bool = False
    """Whether the unit of prediction is a word instead of a row. Word files have a fixed layout and no columns."""
    multi_target_alternative: TaskName | None = None
    """For a task that takes exactly one target column: the task to use for several."""
    supports_positive_label: bool = False
    supports_class_weights: bool = False
    supports_target_weights: bool = False
    supports_rotation: bool = False

    @property
    def default_metric(self) -> str:
        return self.metrics[0]

    @property
    def default_decision(self) -> str:
        return self.decisions[0]


_BINARY_DECISIONS = ("labels", "scores", "threshold", "min_precision")

TASK_SPECS: frozendict[str, TaskSpec] = frozendict(
    regression=TaskSpec(
        metrics=("mcrmse", "rmse", "mae", "pearson", "spearman", "qwk"),
        losses=("mse", "smooth_l1", "rmse"),
        decisions=("scores", "labels", "scale"),
        supports_target_weights=True,
        supports_rotation=True,
    ),
    binary=TaskSpec(
        metrics=("f1", "macro_f1", "accuracy", "auc", "average_precision", "log_loss"),
        losses=("bce",),
        decisions=_BINARY_DECISIONS,
        multi_target_alternative="multilabel",
        supports_positive_label=True,
        supports_class_weights=True,
    ),
    multiclass=TaskSpec(
        metrics=("accuracy", "macro_f1", "f1", "auc", "average_precision", "log_loss"),
        losses=("cross_entropy",),
        decisions=("labels", "scores"),
        supports_class_weights=True,
    ),
    multilabel=TaskSpec(
        metrics=("macro_f1", "f1", "accuracy", "auc", "average_precision", "log_loss"),
        losses=("bce",),
        decisions=_BINARY_DECISIONS,
        supports_positive_label=True,
        supports_target_weights=True,
    ),
    words=TaskSpec(
        metrics=("match_m", "rmse", "mae", "pearson", "spearman", "log_loss"),
        losses=("bce", "kl"),
        decisions=("scores",),
        per_word=True,
    ),
)


def select_tasks(predicate: Callable[[TaskSpec], bool]) -> tuple[str, ...]:
    """Return the names of the tasks whose spec satisfies `predicate`."""
    return tuple(name for name, spec in TASK_SPECS.items() if predicate(spec))


ROW_TASKS = select_tasks(lambda spec: not spec.per_word)
WORD_TASKS = select_tasks(lambda spec: spec.per_word)
