"""The dependency graph of an experiment's models, and the label leakage that it implies."""

import graphlib
from collections.abc import Mapping
from dataclasses import dataclass

from foldstack.config.experiment import ExperimentSettings
from foldstack.config.validation import format_suggestion
from foldstack.errors import FoldstackError

ENSEMBLE = "ensemble"
"""The reserved name that refers to the blend in `pseudo.teachers` and `deploy`."""


@dataclass(frozen=True)
class ModelDependencies:
    experiment: ExperimentSettings
    sweeps: Mapping[str, tuple[str, ...]]
    """The names of each sweep's variants, by the sweep's name."""

    def get_inputs(self, name: str) -> tuple[str, ...]:
        """Return the models whose predictions the model `name` reads as features."""
        return self._resolve_names(self.experiment.models[name].input_models, f"models.{name}.inputs")

    def get_teachers(self, name: str) -> tuple[str, ...]:
        """Return the models, possibly including `ENSEMBLE`, that compute pseudo-labels for the model `name`."""
        pseudo = self.experiment.models[name].pseudo
        return self._resolve_names(pseudo.teachers, f"models.{name}.pseudo.teachers", (ENSEMBLE,)) if pseudo else ()

    def get_explicit_members(self) -> tuple[str, ...]:
        """Return the models in `ensemble.weights` or `ensemble.members`, or () if neither is set."""
        ensemble = self.experiment.ensemble
        if ensemble.weights:
            return self._resolve_names(tuple(ensemble.weights), "ensemble.weights")
        return self._resolve_names(ensemble.members or (), "ensemble.members")

    def is_sweep_variant(self, name: str) -> bool:
        return any(name in variants for variants in self.sweeps.values())

    def get_leakage_reason(self, name: str) -> str | None:
        """Return why a fold's labels influence the predictions of the model `name` for that fold, or None.

        The indirect influence that all stacking has is not reported.
        """
        models = self.experiment.models
        pseudo = models[name].pseudo
        if pseudo and pseudo.labelling == "out_of_fold":
            return "its teachers were trained on its validation fold"
        for teacher in self.get_teachers(name):
            if teacher == ENSEMBLE or models[teacher].input_models:
                return f"its teacher {teacher} was fitted on the labels of every fold"
        for dependency in (*self.get_teachers(name), *self.get_inputs(name)):
            if self.get_leakage_reason(dependency):
                return f"it depends on {dependency}, whose score is biased by label leakage"
        return None

    def validate_graph(self) -> None:
        """Raise `FoldstackError` if the graph refers to an undefined model or has a cycle."""
        graph = {name: (*self.get_inputs(name), *self.get_teachers(name)) for name in self.experiment.models}
        try:
            graphlib.TopologicalSorter(graph | {ENSEMBLE: self.get_explicit_members()}).prepare()
        except graphlib.CycleError as error:
            raise FoldstackError(
                f"`models` has a dependency cycle: {' → '.join(error.args[1])}. "
                "Remove one of these models from inputs, pseudo.teachers or the ensemble."
            ) from None

    def _resolve_names(
        self, names: tuple[str, ...], location: str, reserved_names: tuple[str, ...] = ()
    ) -> tuple[str, ...]:
        """Validate the `names` at `location` in the config, and replace each sweep's name by its variants' names."""
        valid_names = (*self.experiment.models, *self.sweeps, *reserved_names)
        for name in names:
            if name not in valid_names:
                raise FoldstackError(f'{location}: there is no model "{name}". {format_suggestion(name, valid_names)}')
        return tuple(dict.fromkeys(*self.sweeps.get(name, (name,)) for name in names))
