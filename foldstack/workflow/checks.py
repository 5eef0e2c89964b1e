"""The errors in a config that only show once the data has been split into folds."""

from collections.abc import Iterator

from foldstack.config.dependencies import ENSEMBLE
from foldstack.workflow.planner import Planner


def iter_plan_errors(planner: Planner) -> Iterator[str]:
    experiment = planner.experiment
    for name in experiment.models:
        inputs = planner.dependencies.get_inputs(name)
        for fold in sorted(set(planner.get_folds(name)) - set(planner.folds)):
            yield f"models.{name}.only_folds has {fold}, and the folds are {', '.join(map(str, planner.folds))}."
        if inputs and len(planner.folds) < 2:
            yield f"models.{name}.inputs: a stacker trains on the other folds' predictions, and there is one fold."
        for source in inputs:
            if not planner.covers_all_folds(source):
                yield f'models.{name}.inputs: "{source}" sets only_folds, and a stacker needs every fold.'
        yield from (f"models.{name}.pseudo: {error}" for error in _iter_teacher_errors(planner, name))
    for name in planner.members:
        if not planner.covers_all_folds(name):
            yield f'ensemble: "{name}" sets only_folds, and a member needs every fold.'
        if experiment.data.test and not planner.can_predict(name):
            yield f'ensemble: "{name}" lacks external predictions for data.test. Set its `test`, or remove the member.'


def _iter_teacher_errors(planner: Planner, name: str) -> Iterator[str]:
    experiment = planner.experiment
    if (pseudo := experiment.models[name].pseudo) is None:
        return
    if not planner.can_predict(name, pseudo.rows):
        yield f'its inputs include an external model, which has no predictions for "{pseudo.rows}".'
    for teacher in planner.dependencies.get_teachers(name):
        is_external = teacher != ENSEMBLE and not experiment.models[teacher].is_trainable
        if is_external and pseudo.labelling == "same_fold":
            yield f'"{teacher}" is external, so it has no fold models to label with. Set labelling: out_of_fold.'
        if not (planner.can_predict(teacher, pseudo.rows) or (is_external and pseudo.rows in experiment.translations)):
            yield f'"{teacher}" needs external predictions for "{pseudo.rows}", and there are none.'
        if teacher == ENSEMBLE:
            if not planner.members:
                yield "the ensemble has no members, so it cannot be a teacher."
            continue
        required_folds = planner.get_folds(name) if pseudo.labelling == "same_fold" else planner.folds
        for fold in sorted(set(required_folds) - set(planner.get_folds(teacher))):
            yield f'"{teacher}" is not trained on fold {fold}. Add that fold to its only_folds.'
