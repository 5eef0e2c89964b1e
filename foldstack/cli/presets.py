"""Selects the models that `foldstack init` writes, from the preset, the data and the hardware."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from foldstack.tasks.task import Task

type PresetName = Literal["fast", "balanced", "best"]

# The throughput of all-MiniLM-L6-v2 on one core: for embedding, and for training half of its layers.
EMBEDDING_TOKENS_PER_SECOND, TRAINING_TOKENS_PER_SECOND = 3000, 2300
# The time budgets on a CPU: for the frozen encoder, and for one seed of a fine-tuned encoder.
EMBEDDING_BUDGET_SECONDS = frozendict(fast=180, balanced=900, best=3600)
TRAINING_BUDGET_SECONDS = frozendict(balanced=1200, best=3600)
# The optimizer steps that fine-tuning needs: fewer for continuous labels, and more for each class or target.
CLASSIFICATION_STEP_COUNT, REGRESSION_STEP_COUNT, STEPS_PER_OUTPUT = 600, 300, 25
BATCH_SIZE = 16
MAX_EPOCHS = 5
MAX_STACKER_OUTPUT_COUNT = 10


@dataclass(frozen=True)
class EncoderPreset:
    name: str
    backbone: str
    layer_count: int
    learning_rate: float
    relative_cost: float
    """The time per token, relative to all-MiniLM-L6-v2."""


MINILM = EncoderPreset("minilm", "sentence-transformers/all-MiniLM-L6-v2", 6, 1e-4, 1)
MINILM_12 = EncoderPreset("minilm12", "sentence-transformers/all-MiniLM-L12-v2", 12, 1e-4, 2)
ROBERTA = EncoderPreset("roberta", "FacebookAI/roberta-base", 12, 4e-5, 8)
DEBERTA = EncoderPreset("deberta", "microsoft/deberta-v3-base", 12, 2e-5, 10)
MODERNBERT = EncoderPreset("modernbert", "answerdotai/ModernBERT-base", 22, 5e-5, 10)
MULTILINGUAL_MINILM = EncoderPreset(
    "minilm", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 12, 1e-4, 2
)
XLM_ROBERTA = EncoderPreset("xlm_roberta", "FacebookAI/xlm-roberta-base", 12, 3e-5, 8)
MDEBERTA = EncoderPreset("mdeberta", "microsoft/mdeberta-v3-base", 12, 2e-5, 10)

FINE_TUNED_ENCODERS = frozendict(
    {
        # (preset, has_gpu): (English encoders, multilingual encoders)
        ("balanced", False): ((MINILM,), (MULTILINGUAL_MINILM,)),
        ("best", False): ((MINILM_12, ROBERTA), (MULTILINGUAL_MINILM, XLM_ROBERTA)),
        ("balanced", True): ((DEBERTA,), (MDEBERTA,)),
        ("best", True): ((DEBERTA, MODERNBERT), (MDEBERTA, XLM_ROBERTA)),
    }
)
PRESET_SEEDS = frozendict(fast=[0], balanced=[0], best=[0, 1])


@dataclass(frozen=True, kw_only=True)
class DatasetProfile:
    """The properties of the data and the hardware that the selection of models depends on."""

    task: Task
    row_count: int
    train_token_count: float
    test_token_count: float = 0
    context_token_count: float = 0
    """Only a fine-tuned encoder reads the context."""
    fold_count: int
    has_passage: bool
    has_features: bool
    is_multilingual: bool
    cpu_count: int
    has_gpu: bool


@dataclass(frozen=True)
class ModelPreset:
    """One entry of the config's `models` section."""

    name: str
    settings: dict[str, Any]
    comment: str


def select_models(preset: PresetName, profile: DatasetProfile) -> list[ModelPreset]:
    models = [*_select_non_neural_models(profile), *_select_frozen_models(preset, profile)]
    if preset == "fast":
        return models
    encoders = FINE_TUNED_ENCODERS[preset, profile.has_gpu][profile.is_multilingual]
    models += [_configure_transformer(encoder, preset, profile) for encoder in encoders]
    return [*models, *_select_stackers([model.name for model in models if model.name != "trees"], profile)]


def _select_non_neural_models(profile: DatasetProfile) -> list[ModelPreset]:
    tree_settings: dict[str, Any] = {"kind": "lightgbm"}
    if profile.task.per_word:
        feature_description = "word features"
        # Word features are few and highly predictive, so searching for the best split beats a random split.
        tree_settings |= {"leaves": 20, "learning_rate": 0.03, "params": {"extra_trees": False}}
    else:
        feature_description = "text and overlap statistics" if profile.has_passage else "text statistics"
    feature_description += " and data.features" * profile.has_features
    trees = ModelPreset("trees", tree_settings, f"boosted trees on {feature_description}")
    if profile.has_passage or profile.task.per_word:
        return [trees, ModelPreset("linear", {"kind": "linear"}, "a linear model on the same features")]
    tfidf = ModelPreset("tfidf", {"kind": "tfidf"}, "a linear model on word and character n-grams")
    return [tfidf, trees] if profile.has_features or profile.task.is_regression else [tfidf]


def _select_frozen_models(preset: PresetName, profile: DatasetProfile) -> list[ModelPreset]:
    # With passages, embeddings mainly identify the passage, which does not generalize to a new one.
    if profile.task.per_word or profile.has_passage:
        return []
    encoder = MULTILINGUAL_MINILM if profile.is_multilingual else MINILM
    token_count = profile.train_token_count + profile.test_token_count
    cpu_seconds = token_count * encoder.relative_cost / (EMBEDDING_TOKENS_PER_SECOND * profile.cpu_count)
    if cpu_seconds > EMBEDDING_BUDGET_SECONDS[preset] and not profile.has_gpu:
        return []
    return [ModelPreset("frozen", {"kind": "frozen", "backbone": encoder.backbone}, "a linear model on embeddings")]


def _configure_transformer(encoder: EncoderPreset, preset: PresetName, profile: DatasetProfile) -> ModelPreset:
    steps_per_epoch = profile.row_count * (profile.fold_count - 1) / profile.fold_count / BATCH_SIZE
    step_count = REGRESSION_STEP_COUNT if profile.task.is_regression else CLASSIFICATION_STEP_COUNT
    step_count += STEPS_PER_OUTPUT * len(profile.task.outputs)
    epoch_count = min(MAX_EPOCHS, math.ceil(step_count / steps_per_epoch))
    if profile.has_gpu:
        epoch_count, frozen_layer_count = max(2, epoch_count), 0
    else:
        epoch_count, frozen_layer_count = _limit_to_cpu_budget(epoch_count, encoder, preset, profile)

    settings: dict[str, Any] = {"kind": "transformer", "backbone": encoder.backbone}
    if profile.has_passage:
        settings["overlap"] = "marks"
    if frozen_layer_count:
        settings["frozen_layers"] = frozen_layer_count
    settings |= {"epochs": epoch_count, "learning_rate": encoder.learning_rate}
    return ModelPreset(encoder.name, settings, "a fine-tuned encoder")


def _limit_to_cpu_budget(
    epoch_count: int, encoder: EncoderPreset, preset: PresetName, profile: DatasetProfile
) -> tuple[int, int]:
    """Return the number of epochs, at most `epoch_count`, and of frozen layers for the time budget of `preset`."""
    tokens_per_epoch = (profile.train_token_count + profile.context_token_count) * (profile.fold_count - 1)
    seconds_per_epoch = tokens_per_epoch * encoder.relative_cost / (TRAINING_TOKENS_PER_SECOND * profile.cpu_count)
    budget_epochs = TRAINING_BUDGET_SECONDS[preset] / seconds_per_epoch
    # Training all layers takes twice as long as training half of them, and gains little when overlap marks are used.
    if budget_epochs >= 2 * epoch_count and not profile.has_passage:
        frozen_layer_count = 0
    elif budget_epochs >= 1:
        frozen_layer_count = encoder.layer_count // 2
    else:
        frozen_layer_count = encoder.layer_count * 2 // 3
    return min(epoch_count, max(1, math.floor(budget_epochs))), frozen_layer_count


def _select_stackers(input_names: list[str], profile: DatasetProfile) -> list[ModelPreset]:
    # LightGBM grows separate trees per output. With many classes they are slow, and each class has too few rows.
    if len(profile.task.outputs) > MAX_STACKER_OUTPUT_COUNT:
        return []
    settings = {"kind": "lightgbm", "inputs": input_names}
    return [ModelPreset("stack", settings, "trees on their out-of-fold predictions")]
