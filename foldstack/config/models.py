"""The registry of model kinds, and the settings of the kinds that train no neural network."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt

from foldstack.config.base import Assets, ExpandedPath, Feature
from foldstack.config.estimates import NetworkShape, TableSize
from foldstack.config.experiment import ExperimentSettings
from foldstack.config.kind import ModelSettings, StackerSettings, TokenLimit
from foldstack.config.lightgbm_params import iter_param_errors
from foldstack.config.networks import BiLSTMSettings, TransformerSettings
from foldstack.config.tasks import ROW_TASKS

_TRAINING_KEYS = frozenset({"seeds", "only_folds", "refit", "pseudo", "class_weights"})


class TabularSettings(ModelSettings):
    """Settings of the kinds that read a numeric feature matrix."""

    statistics: bool = True
    """Whether to use the text and overlap statistics. Without them, a stacker reads only its inputs."""

    @property
    def input_columns(self) -> tuple[str, ...]:
        return ("features",)

    def get_features(self, assets: Assets, per_word: bool, training: bool) -> dict[str, Feature]:
        if not self.statistics:
            return {}
        if per_word:
            return {"words": Feature("words", {"tagger": assets.resolve_tagger()})}
        return {"statistics": Feature("statistics", columns=("context", "passage"))}

    def _estimate_matrix_bytes(self, assets: Assets, table: TableSize) -> int:
        return 1500 * table.row_count

    def _iter_kind_conflicts(self, experiment: ExperimentSettings) -> Iterator[str]:
        if not (self.statistics or self.input_models or experiment.data.features):
            yield (
                "statistics is false, and there are no inputs or data.features, so the model has no features. "
                "Add some, or set statistics: true."
            )


class LightGBMSettings(TabularSettings, StackerSettings):
    """Gradient-boosted trees on the statistics, `data.features` and other models' predictions."""

    rounds: PositiveInt = 500
    """The number of boosting rounds. There is no early stopping on the validation fold."""
    learning_rate: PositiveFloat = 0.05
    """The shrinkage of each tree."""
    leaves: Annotated[int, Field(ge=2, le=131072)] | None = None
    """The maximum number of leaves per tree. The default grows with the number of training rows, from 4 to 63."""
    start: Literal["inputs", "constant"] | None = None
    """A stacker's initial score, which its trees correct: the mean of its inputs, or a constant. The default is
    `constant` with `data.group` or `data.fold`, otherwise `inputs`."""
    params: dict[str, Any] = {}
    """Additional parameters, passed to LightGBM under its parameter names or their aliases. A name that would have
    no effect is an error. `subsample` implies `bagging_freq: 1`. To weight classes, use `class_weights`."""

    def resolve_references(self, assets: Assets) -> Self:
        # An input's residuals contain each held-out group's offset, so trees fitted to them learn to identify groups.
        default_start = "constant" if assets.has_grouped_folds else "inputs"
        return self.model_copy(update={"start": (self.start or default_start) if self.inputs else None})

    def _iter_kind_conflicts(self, experiment: ExperimentSettings) -> Iterator[str]:
        yield from super()._iter_kind_conflicts(experiment)
        yield from iter_param_errors(self.params, is_regression=experiment.task == "regression")


class LinearSettings(TabularSettings):
    """Ridge or logistic regression on the statistics and `data.features`."""

    # Not a stacker: with a negative weight on an input, it could recover the held-out group's mean from the other
    # folds' predictions, which would bias grouped cross-validation.

    is_stochastic = False

    alpha: PositiveFloat | None = None
    """The L2 penalty. By default it is selected on the training rows."""


class FrozenSettings(ModelSettings):
    """A linear model on a frozen encoder's embeddings."""

    supported_tasks = ROW_TASKS
    is_stochastic = False

    backbone: str
    """A model name on the Hugging Face hub, or a directory."""
    revision: str | None = None
    """The branch, tag, commit or pull request (`refs/pr/3`) of `backbone` on the hub. The default is `main`."""
    prefix: str = ""
    """Prepended to each text, for encoders that expect a prefix such as `query: `."""
    max_length: TokenLimit | None = None
    """Truncate texts to this many tokens. By default the entire text is encoded, in windows."""
    alpha: PositiveFloat | None = None
    """The L2 penalty. By default it is selected on the training rows."""

    def resolve_references(self, assets: Assets) -> Self:
        backbone = assets.resolve_backbone(self.backbone, self.revision)
        return self.model_copy(update={"backbone": backbone, "revision": None})

    def get_features(self, assets: Assets, per_word: bool, training: bool) -> dict[str, Feature]:
        options = {"backbone": self.backbone, "prefix": self.prefix, "max_length": self.max_length}
        return {"embedding": Feature("embedding", options | {"pooling_version": 2})}

    def _estimate_matrix_bytes(self, assets: Assets, table: TableSize) -> int:
        return 16 * NetworkShape.from_config(assets.get_backbone_config(self.backbone)).hidden_size * table.row_count


class TfidfSettings(ModelSettings):
    """A linear model on the TF-IDF of word and character n-grams."""

    supported_tasks = ROW_TASKS
    is_stochastic = False

    word_ngrams: NonNegativeInt = 2
    """The maximum length of word n-grams; 0 disables them."""
    character_ngrams: NonNegativeInt = 4
    """The maximum length of character n-grams; 0 disables them."""
    alpha: PositiveFloat | None = None
    """The L2 penalty. By default it is selected on the training rows."""

    def get_features(self, assets: Assets, per_word: bool, training: bool) -> dict[str, Feature]:
        return {"ngrams": Feature("ngrams", {"words": self.word_ngrams, "characters": self.character_ngrams})}


class ExternalSettings(ModelSettings):
    """Predictions computed outside foldstack, in the layout of `results/oof.csv` and `results/test.csv`."""

    is_trainable = False

    oof: ExpandedPath
    """The file of out-of-fold predictions, computed on the same folds."""
    test: ExpandedPath | None = None
    """The file of predictions for `data.test`."""

    @property
    def prediction_files(self) -> Mapping[str, str]:
        return {"train": self.oof} | ({"test": self.test} if self.test else {})

    def _iter_kind_conflicts(self, experiment: ExperimentSettings) -> Iterator[str]:
        for key in sorted(self.model_fields_set & _TRAINING_KEYS):
            yield f"{key} does not apply to kind: external, which foldstack does not train. Remove it."


class PluginSettings(StackerSettings):
    """A model kind in the user's code. Keys that foldstack does not define are passed on to it."""

    model_config = ConfigDict(extra="allow")

    @property
    def input_columns(self) -> tuple[str, ...]:
        return ("context", "passage", "features")

    def resolve_references(self, assets: Assets) -> Self:
        return self.model_copy(update={"kind": assets.resolve_code(self.kind)})


MODEL_KINDS: frozendict[str, type[ModelSettings]] = frozendict(
    transformer=TransformerSettings,
    lightgbm=LightGBMSettings,
    linear=LinearSettings,
    frozen=FrozenSettings,
    tfidf=TfidfSettings,
    bilstm=BiLSTMSettings,
    external=ExternalSettings,
)


def get_settings_class(kind: str) -> type[ModelSettings]:
    return MODEL_KINDS.get(kind, PluginSettings)
