"""The settings of the model kinds that train a neural network."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from foldstack.config.backbone_checks import check_transformer_backbone
from foldstack.config.base import (
    Assets,
    ExpandedPath,
    Feature,
    OneOrMany,
    PluginReference,
    Settings,
    is_plugin_reference,
)
from foldstack.config.estimates import NetworkShape, ResourceEstimate, TableSize, estimate_network_job
from foldstack.config.experiment import ExperimentSettings
from foldstack.config.kind import Fraction, ModelSettings, TokenLimit
from foldstack.config.tasks import ROW_TASKS, WORD_TASKS, select_tasks
from foldstack.config.validation import format_suggestion

type PoolingName = Literal["cls", "mean", "max", "gem", "attention"] | PluginReference
type LossName = Literal["mse", "smooth_l1", "rmse", "bce", "cross_entropy", "kl"] | PluginReference

_TYPICAL_WINDOW_LENGTH = 512


class NetworkSettings(ModelSettings):
    """Settings of the kinds that train a neural network."""

    is_neural = True

    epochs: PositiveFloat = 2
    """Passes over the training rows. The final weights are kept: no epoch is selected on the validation fold."""
    batch_size: PositiveInt = 16
    """Rows per forward pass."""
    accumulation: PositiveInt = 1
    """Batches whose gradients are accumulated for one optimizer step."""
    learning_rate: PositiveFloat = 3e-5
    """The peak learning rate of the top layer."""
    schedule: Literal["linear", "cosine", "constant", "slanted_triangular"] = "linear"
    """How the learning rate decays after the warm-up."""
    warmup: Fraction = 0.1
    """The fraction of steps over which the learning rate increases."""
    weight_decay: NonNegativeFloat = 0.01
    """AdamW's weight decay, applied to matrices only."""
    max_gradient_norm: PositiveFloat | None = 1.0
    """Gradients are clipped to this norm."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The dropout probability in the trained layers."""
    loss: LossName | None = None
    """The default depends on the task. A plugin is a function of (outputs, labels) that returns a value per label or
    per row."""
    target_weights: dict[str, NonNegativeFloat] = {}
    """Weights in the loss, by target name."""
    rotation: float = 0.0
    """For two regression targets: rotate them by this many degrees for training, and rotate the predictions back."""
    ema: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Keep an exponential moving average of the weights with this decay, and predict with it."""
    fgm: PositiveFloat | None = None
    """The norm, over one window, of an adversarial perturbation of the first trained layer's input (FGM)."""
    awp: PositiveFloat | None = None
    """The size of an adversarial perturbation of the weights, relative to their norm (AWP)."""
    adversarial_start: Fraction = 0.0
    """The fraction of steps after which FGM and AWP start."""
    pooling: Annotated[OneOrMany[PoolingName], Field(min_length=1)] = ("mean",)
    """How a text's token states are reduced to one vector. The results of several poolings are concatenated."""

    def resolve_references(self, assets: Assets) -> Self:
        pooling = tuple(map(assets.resolve_code, self.pooling))
        return self.model_copy(update={"pooling": pooling, "loss": self.loss and assets.resolve_code(self.loss)})

    def estimate_training(self, assets: Assets, table: TableSize) -> ResourceEstimate:
        shape = self._get_shape(assets)
        token_count = self._estimate_token_count(table) * (2 if self.pseudo else 1)
        trained_weight_count = shape.count_weights(self._count_trained_layers(shape))
        activation_bytes = shape.estimate_activation_bytes(
            self.batch_size, token_count / table.row_count, self._count_retained_layers(shape)
        )
        # Per token and weight, a forward pass costs 2 operations and a backward pass 4. FGM and AWP each repeat both.
        pass_count = self.epochs * (1 + bool(self.fgm) + bool(self.awp))
        forward_cost = 2 * shape.count_weights()
        operation_count = token_count * (pass_count * (forward_cost + 4 * trained_weight_count) + forward_cost)
        return estimate_network_job(table, shape, operation_count, activation_bytes + 20 * trained_weight_count)

    def estimate_prediction(self, assets: Assets, table: TableSize, fit_count: int) -> ResourceEstimate:
        shape = self._get_shape(assets)
        operation_count = 2 * shape.count_weights() * self._estimate_token_count(table) * fit_count
        return estimate_network_job(table, shape, operation_count)

    def _get_shape(self, assets: Assets) -> NetworkShape:
        return NetworkShape()

    def _estimate_token_count(self, table: TableSize) -> float:
        """Return the number of tokens that the network processes in one pass over `table`."""
        return table.token_count

    def _count_trained_layers(self, shape: NetworkShape) -> int:
        return shape.layer_count

    def _count_retained_layers(self, shape: NetworkShape) -> int:
        """Return the number of layers whose activations are in memory at once during the backward pass."""
        return self._count_trained_layers(shape)

    def _iter_kind_conflicts(self, experiment: ExperimentSettings) -> Iterator[str]:
        task, task_spec, targets = experiment.task, experiment.task_spec, experiment.data.targets
        if self.loss and self.loss not in task_spec.losses and not is_plugin_reference(self.loss):
            yield f'loss "{self.loss}" is not a loss for task: {task}. Choose from: {", ".join(task_spec.losses)}.'
        if self.rotation and not (task_spec.supports_rotation and len(targets) == 2):
            valid_tasks = " or ".join(select_tasks(lambda spec: spec.supports_rotation))
            yield f"rotation is {self.rotation:g}, which requires task: {valid_tasks} with two targets. Remove it."
        if self.target_weights and not task_spec.supports_target_weights:
            yield f"target_weights does not apply to task: {task}. Remove it."
        for target in sorted(self.target_weights.keys() - set(targets)):
            yield f'target_weights: "{target}" is not in data.targets. {format_suggestion(target, targets)}'


class PretrainingSettings(Settings):
    """Masked language model pretraining on the texts of `data.train`."""

    epochs: PositiveFloat = 1
    """Passes over the texts."""
    batch_size: PositiveInt = 16
    """Texts per optimizer step."""
    learning_rate: PositiveFloat = 5e-5
    """The peak learning rate."""
    masked: Annotated[float, Field(gt=0, lt=1)] = 0.15
    """The fraction of tokens to predict."""


class TransformerSettings(NetworkSettings):
    """A fine-tuned Hugging Face encoder."""

    backbone: str
    """A model name on the Hugging Face hub, or a directory."""
    revision: str | None = None
    """The branch, tag, commit or pull request (`refs/pr/3`) of `backbone` on the hub. The default is `main`."""
    overlap: Literal["none", "words", "ngrams", "phrases", "keyphrases", "marks"] = "none"
    """How the overlap between the text and its passage is represented in the encoder's input."""
    ngram: Annotated[int, Field(ge=1, le=10)] = 2
    """The n-gram length for `overlap: ngrams`."""
    passage: Literal["none", "concat", "shared"] = "none"
    """How the encoder reads the passage."""
    passage_refresh: PositiveInt = 32
    """For `passage: shared`: the number of steps after which a passage is encoded again."""
    context: bool = True
    """Whether the encoder reads the `data.context` columns."""
    max_length: TokenLimit | None = None
    """Truncate inputs to this many tokens. By default the entire text is encoded, in windows."""
    predict_max_length: TokenLimit | None = None
    """Overrides `max_length` for prediction."""
    head_learning_rate: PositiveFloat = 1e-3
    """The peak learning rate of the weights that are not pretrained."""
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The ratio of each layer's learning rate to that of the layer above it."""
    frozen_layers: NonNegativeInt = 0
    """The number of bottom layers that are not trained. The embeddings are frozen with them."""
    train_word_embeddings: bool = False
    """Also train the word embeddings. Requires `frozen_layers: 0`."""
    gradient_checkpointing: bool = False
    """Recompute activations in the backward pass, to save memory."""
    precision: Literal["auto", "fp32"] = "auto"
    """`auto`: bf16 if the hardware supports it, fp16 on older GPUs, otherwise fp32."""
    cuda_fast_path: bool = True
    """On a GPU: replay the layers from CUDA graphs in training, and compile them if the fits are long enough."""
    per_annotator: bool = False
    """For `words`: train one output per annotator, and predict their mean."""
    pretraining: PretrainingSettings | None = None
    """Adapt the backbone to the texts before fine-tuning."""

    @property
    def input_columns(self) -> tuple[str, ...]:
        return ("passage",) if self.passage == "shared" else ()

    @property
    def _appends_overlap_text(self) -> bool:
        """Whether the overlap is additional input text, as opposed to absent or marked on the text's tokens."""
        return self.overlap not in ("none", "marks")

    def resolve_references(self, assets: Assets) -> Self:
        """Resolve the references, and raise `FoldstackError` if the backbone does not support these settings."""
        backbone = assets.resolve_backbone(self.backbone, self.revision)
        if (backbone_config := assets.get_backbone_config(backbone)) is not None:
            check_transformer_backbone(self, backbone_config)
        if pretraining := self.pretraining:
            backbone = assets.resolve_preparation(
                "pretrain",
                backbone=backbone,
                epochs=pretraining.epochs,
                batch_size=pretraining.batch_size,
                learning_rate=pretraining.learning_rate,
                masked=pretraining.masked,
            )
        resolved_values = {"backbone": backbone, "revision": None, "pretraining": None}
        return super().resolve_references(assets).model_copy(update=resolved_values)

    def get_features(self, assets: Assets, per_word: bool, training: bool) -> dict[str, Feature]:
        overlap = Feature("overlap", {"form": self.overlap, "n": self.ngram}, ("passage",))
        max_length = self.max_length if training else self.predict_max_length or self.max_length
        tokens = Feature(
            "tokens",
            {"backbone": self.backbone, "max_length": max_length},
            columns=("context",) * self.context + ("passage",) * (self.passage == "concat"),
            needs={"overlap": overlap} if self._appends_overlap_text else {},
        )
        features = {"tokens": tokens}
        if self.overlap == "marks":
            features["overlap"] = overlap
        if self.frozen_layers:
            options = {"backbone": self.backbone, "layers": self.frozen_layers, "precision": self.precision}
            features["states"] = Feature("states", options, needs={"tokens": tokens})
        if per_word:
            features["words"] = Feature("words", {"tagger": assets.resolve_tagger()})
        return features

    def _get_shape(self, assets: Assets) -> NetworkShape:
        return NetworkShape.from_config(assets.get_backbone_config(self.backbone))

    def _estimate_token_count(self, table: TableSize) -> float:
        token_count = table.token_count * (2 if self._appends_overlap_text else 1)
        if self.passage == "concat":  # The passage fills the remainder of each row's window.
            return max(token_count, table.row_count * (self.max_length or _TYPICAL_WINDOW_LENGTH))
        return token_count * (2 if self.passage == "shared" else 1)

    def _count_trained_layers(self, shape: NetworkShape) -> int:
        return shape.layer_count - self.frozen_layers

    def _count_retained_layers(self, shape: NetworkShape) -> int:
        return 2 if self.gradient_checkpointing else super()._count_retained_layers(shape)

    def _iter_kind_conflicts(self, experiment: ExperimentSettings) -> Iterator[str]:
        yield from super()._iter_kind_conflicts(experiment)
        for key, value in (("overlap", self.overlap), ("passage", self.passage)):
            if value != "none" and not experiment.data.passage:
                yield f"{key} is {value}, which requires data.passage. Set data.passage, or set {key}: none."
        if self.per_annotator and not experiment.per_word:
            yield f"per_annotator requires task: {' or '.join(WORD_TASKS)}, but task is {experiment.task}. Remove it."
        if self.train_word_embeddings and self.frozen_layers:
            yield (
                f"train_word_embeddings requires frozen_layers: 0, but frozen_layers is {self.frozen_layers}. "
                "The embeddings are below the frozen layers, so they receive no gradient."
            )


class BiLSTMSettings(NetworkSettings):
    """A bidirectional LSTM on word vectors."""

    supported_tasks = ROW_TASKS

    vectors: Annotated[OneOrMany[ExpandedPath], Field(min_length=1)]
    """GloVe, fastText or word2vec files, all of the same dimension."""
    vector_weights: OneOrMany[PositiveFloat] | None = None
    """Each file's weight in the average. Equal by default."""
    extra_words: NonNegativeInt = 50_000
    """The number of words at the start of each file that are also added to the vocabulary, for new texts."""
    normalise: bool = True
    """Expand contractions, and look up a missing word in other letter cases and by its stem."""
    hidden: PositiveInt = 128
    """The hidden size of each direction."""
    epochs: PositiveFloat = 4
    """Passes over the training rows."""
    batch_size: PositiveInt = 128
    """Rows per forward pass."""
    learning_rate: PositiveFloat = 3e-3
    """The peak learning rate."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """The dropout probability on the word vectors and before the head."""
    pooling: Annotated[OneOrMany[PoolingName], Field(min_length=1)] = ("mean", "max")
    """How a text's word states are reduced to one vector. The results of several poolings are concatenated."""

    def resolve_references(self, assets: Assets) -> Self:
        directory = assets.resolve_preparation(
            "vectors",
            files=[assets.resolve_file(path) for path in self.vectors],
            weights=self.vector_weights,
            extra_words=self.extra_words,
            normalise=self.normalise,
        )
        return super().resolve_references(assets).model_copy(update={"vectors": (directory,), "vector_weights": None})

    def get_features(self, assets: Assets, per_word: bool, training: bool) -> dict[str, Feature]:
        return {
            "word_ids": Feature("word_ids", {"vectors": self.vectors[0], "normalise": self.normalise}),
            "statistics": Feature("statistics"),
        }

    def _iter_kind_conflicts(self, experiment: ExperimentSettings) -> Iterator[str]:
        yield from super()._iter_kind_conflicts(experiment)
        if self.vector_weights and len(self.vector_weights) != len(self.vectors):
            yield (
                f"vector_weights has length {len(self.vector_weights)}, but vectors has length {len(self.vectors)}. "
                "Provide one weight per file."
            )
