"""The top-level settings of an experiment, and its sections other than `models`."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from foldstack.config.base import ExpandedPath, OneOrMany, Settings
from foldstack.config.kind import ModelSettings, Seed
from foldstack.config.tasks import TASK_SPECS, TaskName, TaskSpec

type PathList = Annotated[OneOrMany[ExpandedPath], Field(min_length=1)]
type Label = Annotated[str, BeforeValidator(lambda label: str(label).lower() if isinstance(label, bool) else label)]
type BlenderName = Literal["ridge", "mean", "rank", "greedy"]

_DEFAULT_FORWARD_MODEL, _DEFAULT_TARGET_LANGUAGE = "Helsinki-NLP/opus-mt-en-zh", "cmn_Hans"


class JoinSettings(Settings):
    """A second table, such as the prompts, with one row per key."""

    file: PathList
    """The table's path, or a list of paths."""
    key: str
    """The column to join on. Both tables must have it."""


class DataSettings(Settings):
    """The input files, and the roles of their columns."""

    train: PathList
    """The labelled file, or a list of files."""
    test: PathList | None = None
    """The rows to predict. They are also scored if the file has the target columns."""
    join: JoinSettings | None = None
    """A table to join to `train` and `test`."""
    id: str | None = None
    """The column that identifies each row. By default rows are numbered from 0."""
    text: str | None = None
    """The text column. Required, except for `words`."""
    context: OneOrMany[str] = ()
    """Short columns that the encoder reads with the text."""
    passage: str | None = None
    """The column with the long source text that each text is about."""
    targets: OneOrMany[str] = ()
    """The columns to predict. Required, except for `words`."""
    positive: Label | None = None
    """For `binary` and `multilabel`: the positive label."""
    weight: str | None = None
    """The column with each row's weight in the loss."""
    group: str | None = None
    """Rows with the same value in this column are assigned to the same fold."""
    fold: str | None = None
    """A column of predefined folds, used instead of `folds`. Rows with -1 are in every training set."""
    features: OneOrMany[str] = ()
    """Additional input columns for `lightgbm`, `linear` and plugin kinds."""
    slices: OneOrMany[str] = ()
    """Columns by which the report breaks down scores. They are never a model's input."""
    encoding: str = "utf-8"
    """The encoding of text files."""
    sheet: str | None = None
    """The sheet to read from a workbook that has several."""


class TranslatorSettings(Settings):
    """The model for one direction of a back-translation."""

    model: str
    """A Hugging Face sequence-to-sequence model: a name on the hub, or a directory."""
    revision: str | None = None
    """The branch, tag, commit or pull request (`refs/pr/3`) of `model` on the hub. The default is `main`."""
    prompt: str = ""
    """Prepended to each sentence, for T5."""
    source: str | None = None
    """The source language's code, for NLLB and M2M100."""
    target: str | None = None
    """The target language's code, for NLLB, M2M100 and Marian models with several target languages. For
    `Helsinki-NLP/opus-mt-en-zh` without a `prompt`, the default is `cmn_Hans`."""

    @model_validator(mode="before")
    @classmethod
    def _expand_model_name(cls, value: Any) -> Any:
        values = {"model": value} if isinstance(value, str) else value
        if isinstance(values, dict) and values.get("model") == _DEFAULT_FORWARD_MODEL and not values.get("prompt"):
            return values | {"target": values.get("target") or _DEFAULT_TARGET_LANGUAGE}
        return values


class TranslationSettings(Settings):
    """A back-translation through a pivot language."""

    forward: TranslatorSettings = TranslatorSettings(model=_DEFAULT_FORWARD_MODEL)
    """The translator into the pivot language: a model name, or the settings below."""
    backward: TranslatorSettings = TranslatorSettings(model="Helsinki-NLP/opus-mt-zh-en")
    """The translator from the pivot language."""
    beams: PositiveInt = 1
    """The width of the beam search."""
    sample: PositiveInt | None = None
    """Translate only this many rows."""
    shards: PositiveInt | None = None
    """The number of parallel jobs. The default is proportional to the amount of text."""


class EnsembleSettings(Settings):
    """How the members are blended."""

    method: BlenderName = "ridge"
    """The blender whose output is the ensemble. The leaderboard scores every blender."""
    alpha: PositiveFloat | Literal["auto"] = 500.0
    """The ridge penalty. With `auto`, each fold's penalty is selected on the other folds."""
    members: Annotated[OneOrMany[str], Field(min_length=1)] | None = None
    """The models to blend. By default, every model that is trained on all folds, is not part of a sweep and has no
    label leakage."""
    weights: Annotated[dict[str, float], Field(min_length=1)] | None = None
    """Fixed weights by model name, used instead of a blender."""


class DecisionSettings(Settings):
    """Instead of `scores` or `labels`, `decision` may be a mapping with exactly one of these keys."""

    scale: tuple[float, float] | None = None
    """Round regression scores to steps of 1, from the first number to the second."""
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    """A fixed threshold."""
    min_precision: Annotated[float, Field(gt=0, le=1)] | None = None
    """Use the lowest threshold that reaches this out-of-fold precision."""

    @model_validator(mode="after")
    def _validate_rule(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError("takes exactly one of scale, threshold and min_precision")
        if self.scale and self.scale[0] >= self.scale[1]:
            raise ValueError(f"has scale {list(self.scale)}, but its minimum must come first and be below its maximum")
        return self


def _reject_number(value: object) -> object:
    """Prevent an out-of-range fold count from being coerced to a path."""
    if isinstance(value, int | float):
        raise ValueError(f"is {value}, but should be an integer from 2 to 100, or the path of a folds.csv")
    return value


class ExperimentSettings(Settings):
    """The top level of a config."""

    task: TaskName
    """The type of prediction."""
    metric: OneOrMany[str] = ()
    """A metric name or `my_file.py:Name`, or a list of them. The first ranks the models. Each task has a default."""
    decision: Literal["scores", "labels"] | DecisionSettings | None = None
    """What `predictions.csv` contains. The default is `scores` for `regression` and `words`, otherwise `labels`."""
    data: DataSettings
    """The input files and columns."""
    folds: Annotated[int, Field(ge=2, le=100)] | Annotated[ExpandedPath, BeforeValidator(_reject_number)] = 5
    """The number of folds, or the path of a `folds.csv`."""
    seeds: Annotated[OneOrMany[Seed], Field(min_length=1)] = (0,)
    """Each model is trained once per fold and seed."""
    translations: dict[str, TranslationSettings] = {}
    """Back-translations, by name, for `pseudo.rows`."""
    models: Annotated[dict[str, ModelSettings], Field(min_length=1)]
    """The models, by name."""
    ensemble: EnsembleSettings = EnsembleSettings()
    """The blend."""
    deploy: str = "ensemble"
    """What a bundle contains: `ensemble`, or the name of one model."""
    jobs_per_gpu: PositiveInt | None = None
    """The number of local jobs that share a GPU. By default up to 4, as far as their estimated memory fits."""
    results: ExpandedPath = "results"
    """The directory for results."""
    store: ExpandedPath = "store"
    """The directory that caches every job's output."""
    bundles: ExpandedPath = "bundles"
    """The directory for bundles."""

    @property
    def task_spec(self) -> TaskSpec:
        return TASK_SPECS[self.task]

    @property
    def per_word(self) -> bool:
        """Whether the unit of prediction is a word instead of a row."""
        return self.task_spec.per_word

    @property
    def has_grouped_folds(self) -> bool:
        """Whether the folds come from `data.group` or `data.fold`."""
        return bool(self.data.group or self.data.fold)

    @property
    def metrics(self) -> tuple[str, ...]:
        """`metric`, or the task's default."""
        return self.metric or (self.task_spec.default_metric,)

    @property
    def effective_decision(self) -> str | DecisionSettings:
        """`decision`, or the task's default."""
        return self.decision or self.task_spec.default_decision

    def dump_decision(self) -> str | dict[str, Any]:
        """Return `effective_decision` as a JSON value."""
        decision = self.effective_decision
        return decision if isinstance(decision, str) else decision.model_dump(mode="json")
