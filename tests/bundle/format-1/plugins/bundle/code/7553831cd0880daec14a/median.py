import numpy as np
from constants import LENGTH_SCALE

from foldstack.models.base import Model


class Median(Model):
    def fit(self, stages, seed):
        self.median = np.nanmedian(stages[-1].labels, axis=0) * self.settings.shrink

    def predict(self, rows):
        assert self.task.link == "identity"
        assert len(self.task.outputs) == len(self.median)
        assert self.run.threads >= 1
        texts = rows.strings(), rows.strings("passage"), rows.strings("context")
        lengths = np.array([list(map(len, column)) for column in texts]).sum(axis=0) / LENGTH_SCALE
        is_plain = np.array([str(style) == "plain" for style in rows.column("features.style")])
        offsets = (lengths + is_plain)[:, None] + rows.matrix("input.0") * self.settings.shrink
        return np.tile(self.median, (rows.units, 1)) + offsets

    def save(self, folder):
        np.save(folder / "median.npy", self.median)

    def load(self, folder):
        self.median = np.load(folder / "median.npy")
