"""Finds settings that are valid individually but conflict with each other."""

from collections.abc import Iterator

from foldstack.config.base import is_plugin_reference
from foldstack.config.dependencies import ENSEMBLE, ModelDependencies
from foldstack.config.experiment import ExperimentSettings
from foldstack.config.validation import format_suggestion

_WORD_FILE_KEYS = frozenset({"train", "test", "encoding"})


def iter_conflicts(dependencies: ModelDependencies) -> Iterator[str]:
    """Yield an error message for each conflict in the experiment."""
    experiment = dependencies.experiment
    yield from _iter_data_conflicts(experiment)
    yield from _iter_scoring_conflicts(experiment)
    yield from _iter_ensemble_conflicts(dependencies)
    for name, model in experiment.models.items():
        yield from (f"models.{name}.{message}" for message in model.iter_conflicts(experiment))


def _iter_data_conflicts(experiment: ExperimentSettings) -> Iterator[str]:
    task, task_spec, data = experiment.task, experiment.task_spec, experiment.data
    if task_spec.per_word:
        for key in sorted(data.model_fields_set - _WORD_FILE_KEYS):
            yield f"data.{key} does not apply to task: {task}, whose files have a fixed layout. Remove it."
        if experiment.translations:
            yield f"translations does not apply to task: {task}, because translation changes the words. Remove it."
    else:
        yield from (f"data.{key} is required." for key in ("text", "targets") if not getattr(data, key))
    if task_spec.multi_target_alternative and len(data.targets) > 1:
        yield (
            f"data.targets has {len(data.targets)} columns, but task: {task} takes one. "
            f"Use task: {task_spec.multi_target_alternative}."
        )
    if data.positive is not None and not task_spec.supports_positive_label:
        yield f"data.positive does not apply to task: {task}. Remove it."
    if data.fold and isinstance(experiment.folds, str):
        yield f'data.fold ("{data.fold}") and folds ("{experiment.folds}") both define the folds. Remove one.'


def _iter_scoring_conflicts(experiment: ExperimentSettings) -> Iterator[str]:
    task, task_spec = experiment.task, experiment.task_spec
    for metric in experiment.metrics:
        if metric not in task_spec.metrics and not is_plugin_reference(metric):
            yield f'metric "{metric}" is not a metric for task: {task}. {format_suggestion(metric, task_spec.metrics)}'
    decision = experiment.effective_decision
    (name,) = (decision,) if isinstance(decision, str) else decision.model_dump(exclude_none=True)
    if name not in task_spec.decisions:
        yield f'decision "{name}" does not apply to task: {task}. Choose from: {", ".join(task_spec.decisions)}.'


def _iter_ensemble_conflicts(dependencies: ModelDependencies) -> Iterator[str]:
    experiment, sweeps = dependencies.experiment, dependencies.sweeps
    ensemble = experiment.ensemble
    if ensemble.weights:
        if ensemble.members and set(ensemble.members) != set(ensemble.weights):
            yield "ensemble.members and ensemble.weights list different models. Remove ensemble.members."
        if (weight_sum := sum(ensemble.weights.values())) <= 0:
            yield f"ensemble.weights sum to {weight_sum:g}, but the sum must be positive."
        for name in sorted(ensemble.weights.keys() & sweeps.keys()):
            yield f'ensemble.weights: "{name}" is a sweep. List its variants, such as "{sweeps[name][0]}".'
    if experiment.deploy not in (valid_names := (ENSEMBLE, *experiment.models)):
        yield f'deploy: there is no model "{experiment.deploy}". {format_suggestion(experiment.deploy, valid_names)}'
