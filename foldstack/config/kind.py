"""The settings that all model kinds share, and the methods through which the planner queries a kind."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat

from foldstack.config.base import Assets, ExpandedPath, Feature, OneOrMany, Settings
from foldstack.config.estimates import ResourceEstimate, TableSize, estimate_table_job
from foldstack.config.tasks import TASK_SPECS

if TYPE_CHECKING:
    from foldstack.config.experiment import ExperimentSettings

type Fraction = Annotated[float, Field(ge=0, le=1)]
type Seed = Annotated[int, Field(ge=0, lt=2**31)]
type TokenLimit = Annotated[int, Field(ge=8)]


class PseudoLabelSettings(Settings):
    """Additional training rows, labelled by other models."""

    rows: ExpandedPath
    """A name under `translations`, `test`, or the path of an unlabelled file."""
    teachers: Annotated[OneOrMany[str], Field(min_length=1)]
    """The models whose mean prediction is the label. `ensemble` refers to the blend."""
    labelling: Literal["same_fold", "out_of_fold"] = "same_fold"
    """`same_fold`: each fold's student is trained on labels from that fold's teachers. With `out_of_fold`, its score
    is biased by label leakage."""
    training: Literal["joint", "pretrain"] = "joint"
    """Train on these rows together with the labelled rows (`joint`), or before them (`pretrain`)."""
    weight: PositiveFloat = 1.0
    """The weight of these rows in the loss."""
    original_label: Fraction = 0.0
    """For a translation: the weight of the original row's label in the new row's label."""


class ModelSettings(Settings):
    """Settings of every model kind."""

    supported_tasks: ClassVar[tuple[str, ...]] = tuple(TASK_SPECS)
    is_trainable: ClassVar[bool] = True
    """Whether the workflow trains the model. If not, its predictions are read from `prediction_files`."""
    is_neural: ClassVar[bool] = False
    """Whether training can use a GPU."""
    is_stochastic: ClassVar[bool] = True
    """Whether the fit depends on the seed. If not, only one seed is trained."""

    kind: str
    """`transformer`, `lightgbm`, `linear`, `frozen`, `tfidf`, `bilstm`, `external` or `my_file.py:Name`."""
    seeds: Annotated[OneOrMany[Seed], Field(min_length=1)] | None = None
    """Overrides the top-level `seeds` for this model."""
    only_folds: Annotated[OneOrMany[NonNegativeInt], Field(min_length=1)] | None = None
    """Train only these folds, as a trial."""
    refit: bool = False
    """Also train on all rows, and predict new rows with that fit instead of the fold models."""
    pseudo: PseudoLabelSettings | None = None
    """Pseudo-labelled rows to train on."""
    class_weights: Literal["balanced"] | dict[str, PositiveFloat] | None = None
    """For `binary` and `multiclass`: a weight per label, or `balanced` for the inverse of its frequency."""

    @property
    def input_models(self) -> tuple[str, ...]:
        """The names of the models whose predictions this model reads."""
        return ()

    @property
    def input_columns(self) -> tuple[str, ...]:
        """The column roles that the model reads besides the text: any of `context`, `passage` and `features`."""
        return ()

    @property
    def prediction_files(self) -> Mapping[str, str]:
        """The paths of precomputed predictions, by table (`train` or `test`). Empty for a trainable kind."""
        return {}

    def resolve_references(self, assets: Assets) -> Self:
        """Return a copy in which the names of backbones, files and plugins are replaced by references."""
        return self

    def get_features(self, assets: Assets, per_word: bool, training: bool) -> dict[str, Feature]:
        """Return the features that the model reads, by role. The settings must be resolved."""
        return {}

    def estimate_training(self, assets: Assets, table: TableSize) -> ResourceEstimate:
        """Estimate one fit on `table`. The settings must be resolved."""
        return estimate_table_job(table, is_parallel=True, extra_bytes=self._estimate_matrix_bytes(assets, table))

    def estimate_prediction(self, assets: Assets, table: TableSize, fit_count: int) -> ResourceEstimate:
        """Estimate predicting `table` with `fit_count` fits. The settings must be resolved."""
        return estimate_table_job(table, is_parallel=True)

    def _estimate_matrix_bytes(self, assets: Assets, table: TableSize) -> int:
        """Return the size of the training matrix and its working copies. Plugins use this default, TF-IDF's."""
        return 50 * table.text_character_count

    def iter_conflicts(self, experiment: ExperimentSettings) -> Iterator[str]:
        """Yield a message, starting with the key, for each setting that conflicts with another or with `experiment`."""
        task = experiment.task
        if task not in self.supported_tasks:
            yield f"kind: {self.kind} does not support task: {task}. It supports: {', '.join(self.supported_tasks)}."
        if self.class_weights and not experiment.task_spec.supports_class_weights:
            yield f"class_weights does not apply to task: {task}. Remove it."
        yield from self._iter_kind_conflicts(experiment)
        if pseudo := self.pseudo:
            if pseudo.rows == "test" and not experiment.data.test:
                yield "pseudo.rows is test, but data.test is not set. Set data.test, or choose other rows."
            if pseudo.original_label and pseudo.rows not in experiment.translations:
                yield (
                    f'pseudo.original_label is {pseudo.original_label}, but pseudo.rows is "{pseudo.rows}", which is '
                    "not a translation and so has no original labels. Remove original_label."
                )

    def _iter_kind_conflicts(self, experiment: ExperimentSettings) -> Iterator[str]:
        """Yield the conflicts that are specific to a subclass."""
        yield from ()


class StackerSettings(ModelSettings):
    """Settings of the kinds that can read other models' predictions."""

    inputs: OneOrMany[str] = ()
    """Models whose out-of-fold predictions are features of this model."""

    @property
    def input_models(self) -> tuple[str, ...]:
        return self.inputs
