"""The labels of all folds, which only scoring jobs read."""

from pathlib import Path

import numpy as np

from foldstack.scoring.ground_truth import GroundTruth, create_ground_truth
from foldstack.tasks.task import Task


def read_ground_truth(task: Task, directory: Path) -> GroundTruth:
    return create_ground_truth(task, *(np.load(directory / f"{name}.npy") for name in ("labels", "sizes", "folds")))
