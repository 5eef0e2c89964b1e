"""`kind: frozen`: a linear model on a frozen encoder's embeddings."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from foldstack.config.models import FrozenSettings
from foldstack.data.rows import Examples, Rows
from foldstack.models.base import Model
from foldstack.models.linear_solver import Coefficients, fit_coefficients
from foldstack.models.links import apply_inverse_link


class FrozenModel(Model[FrozenSettings]):
    def fit(self, stages: Sequence[Examples], seed: int) -> None:
        stage_data = ((_normalize_embeddings(stage.rows), stage) for stage in stages)
        self.coefficients = fit_coefficients(stage_data, self.task.link, self.settings.alpha, self.run.threads)

    def predict(self, rows: Rows) -> np.ndarray:
        return apply_inverse_link(self.coefficients.predict_raw(_normalize_embeddings(rows)), self.task.link)

    def save(self, directory: Path) -> None:
        self.coefficients.save(directory)

    def load(self, directory: Path) -> None:
        self.coefficients = Coefficients.load(directory)


def _normalize_embeddings(rows: Rows) -> np.ndarray:
    """Return the embeddings of `rows` with unit L2 norm, so that `alpha` has the same scale for every encoder."""
    embeddings = rows.matrix("embedding.vector").astype(np.float32)
    embeddings /= np.sqrt(np.einsum("rc,rc->r", embeddings, embeddings)).clip(1e-12)[:, None]
    return embeddings
