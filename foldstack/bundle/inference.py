"""Computes scores with a bundle's models, in bounded memory."""

import threading
from collections.abc import Iterable
from pathlib import Path

import numpy as np
lazy import psutil
lazy import torch

from foldstack.bundle.manifest import BundledModel, BundleManifest
from foldstack.config.models import get_settings_class
from foldstack.data.rows import Rows
from foldstack.errors import FoldstackError
from foldstack.gpu_support import probe_torch
from foldstack.models.base import Model, RuntimeOptions, create_model
from foldstack.models.featurize import ColumnMapping, Featurizer
from foldstack.models.prediction import iter_chunks, iter_loaded_models, predict_mean
from foldstack.tasks.task import Task

_MEMORY_TO_DISK_RATIO = 2
"""Weights that are stored in half precision take twice their file size in memory."""


class FoldModels:
    """The fits of one model: all resident in memory, or else loaded one after another for each chunk.

    With `soup`, a kind that supports weight averaging has one averaged fit per seed.
    """

    def __init__(
        self, bundled_model: BundledModel, task: Task, run: RuntimeOptions, is_resident: bool, soup: bool
    ) -> None:
        self._models = [create_model(bundled_model.settings, task, run)]
        directories = list(map(Path, bundled_model.fit_directories))
        averages_folds = soup and self._models[0].supports_weight_averaging
        group_count = bundled_model.seed_count if averages_folds else len(directories)
        self._directory_groups = [directories[offset::group_count] for offset in range(group_count)]
        self._is_resident = is_resident or group_count == 1
        if self._is_resident:
            self._models += [create_model(bundled_model.settings, task, run) for _ in range(1, group_count)]
            for model, directory_group in zip(self._models, self._directory_groups, strict=True):
                model.load_averaged(directory_group)

    def iter_models(self) -> Iterable[Model]:
        return self._models if self._is_resident else iter_loaded_models(self._models[0], self._directory_groups)


class InferenceEngine:
    def __init__(
        self,
        manifest: BundleManifest,
        thread_count: int,
        device: str | None,
        *,
        soup: bool = False,
        int8: bool = False,
        memory_budget_bytes: int | None = None,
    ) -> None:
        """`memory_budget_bytes` limits the resident weights. It defaults to half of the device's free memory."""
        if int8 and device not in (None, "cpu"):
            raise FoldstackError(f'`int8` runs only on a CPU, and `device` is "{device}". Remove one of the options.')
        run = RuntimeOptions(thread_count, "cpu" if int8 else _select_device(manifest, device), int8=int8)
        self._manifest = manifest
        self._featurizer = Featurizer(manifest.task.per_word, run)
        self._lock = threading.Lock()
        remaining_bytes = _get_free_bytes(run.device) // 2 if memory_budget_bytes is None else memory_budget_bytes
        model_bytes = {name: _estimate_model_bytes(model, soup) for name, model in manifest.models.items()}
        self._fold_models: dict[str, FoldModels] = {}
        for name in sorted(model_bytes, key=model_bytes.__getitem__):
            remaining_bytes -= model_bytes[name]
            self._fold_models[name] = FoldModels(
                manifest.models[name], manifest.task, run, is_resident=remaining_bytes >= 0, soup=soup
            )

    def predict_scores(self, columns: ColumnMapping) -> np.ndarray:
        """Return the scores of a dataset's `columns`, with shape (unit_count, output_count)."""
        task = self._manifest.task
        chunks = iter_chunks(Rows.from_columns(columns, task.per_word))
        with self._lock:
            chunk_scores = [self._predict_chunk({name: chunk.column(name) for name in columns}) for chunk in chunks]
        return np.concatenate([np.empty((0, len(task.outputs)), np.float32), *chunk_scores])

    def _predict_chunk(self, columns: ColumnMapping) -> np.ndarray:
        manifest = self._manifest
        model_scores: dict[str | None, np.ndarray] = {}
        for name, model in manifest.models.items():
            rows = self._featurizer.build_rows(columns, model.columns, model.features)
            rows = rows.append_inputs([model_scores[input_name] for input_name in model.inputs])
            model_scores[name] = predict_mean(self._fold_models[name].iter_models(), rows)
        if manifest.blend is None:
            return model_scores[manifest.members[0]]
        return manifest.blend.apply(manifest.task, [model_scores.get(name) for name in manifest.members])


def _select_device(manifest: BundleManifest, requested_device: str | None) -> str:
    """Validate `requested_device`, or choose a default without importing torch for tree and linear models."""
    if requested_device is None:
        uses_torch = any(_is_neural(model) or "backbone" in model.settings for model in manifest.models.values())
        return "cuda" if uses_torch and _can_use_gpu("cuda") else "cpu"
    device_type = requested_device.partition(":")[0]
    if device_type not in ("cpu", "cuda") or (requested_device != "cpu" and not _can_use_gpu(requested_device)):
        raise FoldstackError(
            f'`device` is "{requested_device}", which is not available. Use cpu, or cuda if PyTorch detects a GPU.'
        )
    return requested_device


def _can_use_gpu(device: str) -> bool:
    """`is_available` is true even if PyTorch has no kernels for the GPU's architecture."""
    return torch.cuda.is_available() and probe_torch(device).launch_error is None


def _get_free_bytes(device: str) -> int:
    host_bytes = psutil.virtual_memory().available
    return host_bytes if device == "cpu" else min(host_bytes, torch.cuda.mem_get_info(device)[0])


def _is_neural(model: BundledModel) -> bool:
    return get_settings_class(model.settings["kind"]).is_neural


def _estimate_model_bytes(model: BundledModel, soup: bool) -> int:
    """Estimate the memory of all of `model`'s fits. Each fit of a fine-tuned encoder holds a copy of the backbone."""
    directories = model.fit_directories
    if _is_neural(model) and (backbone := model.settings.get("backbone")):
        directories = (backbone,) * (model.seed_count if soup else len(directories))
    disk_bytes = sum(path.stat().st_size for directory in directories for path in Path(directory).rglob("*"))
    return _MEMORY_TO_DISK_RATIO * disk_bytes
