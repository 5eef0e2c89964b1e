"""Chunked prediction with fitted models, shared by jobs and bundles."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from foldstack.data.rows import Rows
from foldstack.errors import FoldstackError
from foldstack.models.base import Model

log = logging.getLogger(__name__)

LOG_INTERVAL_SECONDS = 15


def iter_chunks(rows: Rows) -> Iterator[Rows]:
    """Yield `rows` in chunks of bounded size, and log the progress."""
    start_time = last_log_time = time.monotonic()
    processed_count = 0
    for chunk in rows.iter_chunks():
        yield chunk
        processed_count += len(chunk)
        now = time.monotonic()
        if now - last_log_time > LOG_INTERVAL_SECONDS and processed_count < len(rows):
            remaining_seconds = (now - start_time) * (len(rows) / processed_count - 1)
            log.info(f"{processed_count:,} of {len(rows):,} rows, {remaining_seconds:,.0f} s remaining")
            last_log_time = now


def predict_in_chunks(model: Model, rows: Rows) -> np.ndarray:
    """Return the float32 scores of `model` for `rows`, after validating their shape and finiteness."""
    scores = np.concatenate([model.predict(chunk) for chunk in iter_chunks(rows)], dtype=np.float32)
    expected_shape = (rows.units, len(model.task.outputs))
    method_name = f"`{type(model).__name__}.predict`"
    if scores.shape != expected_shape:
        raise FoldstackError(
            f"{method_name} returned an array of shape {scores.shape}. Expected (units, outputs) = {expected_shape}."
        )
    if not np.isfinite(scores).all():
        raise FoldstackError(f"{method_name} returned NaN or infinity. If training diverged, lower `learning_rate`.")
    return scores


def iter_loaded_models(model: Model, directory_groups: Iterable[Sequence[Path]]) -> Iterator[Model]:
    """For each of `directory_groups`, load its averaged weights into `model` and yield that same instance."""
    for directories in directory_groups:
        model.load_averaged(directories)
        yield model


def predict_mean(models: Iterable[Model], rows: Rows) -> np.ndarray:
    """Return the mean of the scores of `models`, which are the folds and seeds of one configured model."""
    score_sum, model_count = np.zeros(1), 0
    for model in models:
        score_sum = score_sum + predict_in_chunks(model, rows)
        model_count += 1
    return (score_sum / model_count).astype(np.float32)
