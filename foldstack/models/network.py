"""The base class of the neural kinds: label scaling, loss weighting, prediction and serialization."""

import json
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from foldstack.config.base import is_plugin_reference
from foldstack.config.networks import NetworkSettings
from foldstack.data.rows import Examples, Rows
from foldstack.errors import FoldstackError
from foldstack.models.base import LOSS_CURVE_FILE, Model
from foldstack.models.target_scaling import TargetScaler
from foldstack.nn.checkpoints import Stateful
from foldstack.nn.devices import map_batches, to_device
from foldstack.nn.losses import LOSSES, Loss, LossTargets, create_weighted_loss
from foldstack.nn.packing import get_segment_ids
from foldstack.nn.pooling import POOLINGS, Pooling, segment_mean
from foldstack.nn.training import TrainingOptions, TrainingStage, count_passes, train_module
from foldstack.plugins import load_plugin

WEIGHTS_FILE = "weights.safetensors"
MAX_CURVE_POINTS = 100


class BatchBuilder(Protocol):
    """Converts the rows of one table to a module's input."""

    token_counts: np.ndarray
    """The length of each row."""
    sort_keys: np.ndarray
    """A forward pass is fastest with its rows in ascending order of this key."""

    def build_batch(self, row_indices: np.ndarray) -> tuple[Any, np.ndarray]:
        """Return the module's input for `row_indices`, and the unit index of each row of the module's output."""


class NetworkModel[S: NetworkSettings](Model[S]):
    """A subclass builds a module, whose `forward(inputs, step)` returns raw outputs, and the batches for it."""

    module: nn.Module
    target_scaler: TargetScaler

    @abstractmethod
    def build_module(self, prior: Tensor) -> nn.Module:
        """Return a module with one output per element of `prior`, which initializes its output bias."""

    @abstractmethod
    def create_batch_builder(self, rows: Rows) -> BatchBuilder: ...

    def get_learning_rates(self) -> dict[Tensor, float]:
        return dict.fromkeys(self.module.parameters(), self.settings.learning_rate)

    def get_stage_labels(self, stages: Sequence[Examples]) -> list[np.ndarray]:
        return [stage.labels for stage in stages]

    def prepare_training(self, pass_count: int) -> None:
        """Configure the module, which is on its device, for a fit of `pass_count` forward and backward passes."""

    @property
    def uses_loss_scaling(self) -> bool:
        return False

    @property
    def extra_state(self) -> Stateful | None:
        """State outside the module's tensors that a checkpoint must include."""
        return None

    @cached_property
    def device(self) -> torch.device:
        return torch.device(self.run.device)

    @property
    def poolings(self) -> list[Pooling]:
        return list(map(_resolve_pooling, self.settings.pooling))

    def fit(self, stages: Sequence[Examples], seed: int) -> None:
        torch.set_num_threads(self.run.threads)
        stages = [stage for stage in stages if len(stage.rows)]
        labels = self.get_stage_labels(stages)
        self.target_scaler = TargetScaler.fit(self.task.link, labels[-1], stages[-1].weights, self.settings.rotation)
        torch.manual_seed(seed)
        self.module = self.build_module(self.target_scaler.prior).to(self.device)
        training_stages = list(map(self._build_training_stage, stages, labels, strict=True))
        options = TrainingOptions(
            **{field.name: getattr(self.settings, field.name) for field in fields(TrainingOptions)}
        )
        self.prepare_training(count_passes(training_stages, options))
        self._step_losses = train_module(
            self.module,
            self.get_learning_rates(),
            training_stages,
            options,
            seed,
            loss_scaling=self.uses_loss_scaling,
            scratch_directory=self.run.scratch_directory,
            extra_state=self.extra_state,
        )

    def _build_training_stage(self, examples: Examples, labels: np.ndarray) -> TrainingStage:
        builder, row_of_unit = self.create_batch_builder(examples.rows), get_segment_ids(examples.rows.sizes)
        loss_name = self.settings.loss or self.task.default_loss
        loss_function = _resolve_loss(loss_name)
        labels = self.target_scaler.transform_labels(labels)
        target_weights = self.settings.target_weights if self.task.has_independent_outputs else {}
        output_weights = np.array([target_weights.get(output, 1) for output in self.task.outputs], np.float32)
        # Normalized over the stage, not the batch, so that a row has the same weight in every batch.
        total_weight = (examples.weights @ (~np.isnan(labels) * output_weights)).sum(dtype=np.float64)
        unit_weights = examples.weights * np.float32(len(examples.rows) / (total_weight or 1))

        def compute_loss(row_indices: np.ndarray, step: int) -> Tensor:
            order = np.argsort(builder.sort_keys[row_indices], kind="stable")
            inputs, unit_indices = builder.build_batch(row_indices[order])
            outputs = self.module(inputs, step)
            if loss_name == "kl":  # KL compares words. In the other losses, every subword has its word's label.
                unit_indices, word_of_subword = np.unique(unit_indices, return_inverse=True)
                outputs = segment_mean(outputs, to_device(word_of_subword, self.device), len(unit_indices))
            batch_labels = labels[unit_indices]
            weights = ~np.isnan(batch_labels) * unit_weights[unit_indices, None] * output_weights
            batch_row_of_unit = np.unique(row_of_unit[unit_indices], return_inverse=True)[1]
            targets = LossTargets(
                to_device(np.nan_to_num(batch_labels), self.device).float(),
                to_device(weights, self.device).float(),
                to_device(batch_row_of_unit, self.device),
                len(row_indices),
            )
            return loss_function(outputs, targets)

        return TrainingStage(compute_loss, builder.token_counts)

    def predict(self, rows: Rows) -> np.ndarray:
        torch.set_num_threads(self.run.threads)
        builder = self.create_batch_builder(rows)

        def predict_batch(row_indices: np.ndarray) -> tuple[np.ndarray, Tensor]:
            inputs, unit_indices = builder.build_batch(row_indices)
            return unit_indices, self.module(inputs)

        scores = np.zeros((rows.units, len(self.target_scaler.mean)), np.float32)
        prediction_counts = np.zeros(rows.units, np.float32)  # A word has one prediction per subword.
        order = np.argsort(builder.sort_keys, kind="stable")
        # A list, so that a GPU has every batch queued before the host waits for a result.
        for _, (unit_indices, outputs) in list(map_batches(predict_batch, order, builder.token_counts, self.device)):
            np.add.at(scores, unit_indices, self.target_scaler.compute_scores(outputs))
            np.add.at(prediction_counts, unit_indices, 1)
        scores /= prediction_counts[:, None]
        # With `per_annotator`, a word has one column per annotator.
        return scores.mean(axis=1, keepdims=True) if self.task.per_word else scores

    def save(self, directory: Path) -> None:
        tensors = {key: tensor.cpu().contiguous().clone() for key, tensor in self._get_trained_tensors().items()}
        (directory / WEIGHTS_FILE).write_bytes(save(tensors | self.target_scaler.to_tensors()))
        loss_bins = np.array_split(self._step_losses, min(MAX_CURVE_POINTS, len(self._step_losses)))
        curve = {
            "step": np.cumsum(list(map(len, loss_bins))).tolist(),
            "loss": [float(losses.mean()) for losses in loss_bins],
        }
        (directory / LOSS_CURVE_FILE).write_text(json.dumps(curve))

    def load(self, directory: Path) -> None:
        self.restore_weights(load_file(directory / WEIGHTS_FILE), directory)

    def restore_weights(self, tensors: dict[str, Tensor], directory: Path) -> None:
        """Build the module and copy the stored `tensors` into it. `directory` is their source, for error messages."""
        self.target_scaler = TargetScaler.from_tensors(self.task.link, tensors)
        self.module = self.build_module(self.target_scaler.prior).to(self.device).eval()
        trained_tensors = self._get_trained_tensors()
        expected_tensors = trained_tensors | self.target_scaler.to_tensors()
        expected_shapes = {key: tuple(tensor.shape) for key, tensor in expected_tensors.items()}
        stored_shapes = {key: tuple(tensor.shape) for key, tensor in tensors.items()}
        if mismatches := expected_shapes.items() ^ stored_shapes.items():
            key, _ = min(mismatches)
            raise FoldstackError(
                f"{directory / WEIGHTS_FILE} does not match the model's settings: `{key}` is "
                f"{stored_shapes.get(key, 'absent')}, expected {expected_shapes.get(key, 'absent')}. Retrain the model."
            )
        for key, tensor in trained_tensors.items():
            tensor.copy_(tensors[key])

    def _get_trained_tensors(self) -> dict[str, Tensor]:
        """Return the trainable parameters and the buffers, such as a plugin pooling's running statistics.

        The keys are part of the bundle format. The modules of `foldstack.nn` keep them stable.
        """
        return {
            key: tensor.detach()
            for key, tensor in self.module.state_dict(keep_vars=True).items()
            if tensor.requires_grad or not isinstance(tensor, nn.Parameter)
        }


def _resolve_pooling(name: str) -> Pooling:
    if not is_plugin_reference(name):
        return POOLINGS[name]
    pooling = load_plugin(name)
    if not (isinstance(pooling, type) and issubclass(pooling, nn.Module)):
        raise FoldstackError(
            f"The pooling {Path(name).name} must be a torch.nn.Module subclass with __init__(width) and "
            "forward(states, row_of_token, rows)."
        )
    return pooling


def _resolve_loss(name: str) -> Loss:
    if not is_plugin_reference(name):
        return LOSSES[name]
    loss = load_plugin(name)
    if not callable(loss):
        raise FoldstackError(f"The loss {Path(name).name} must be a function of (outputs, labels).")
    return create_weighted_loss(loss() if isinstance(loss, type) else loss)
