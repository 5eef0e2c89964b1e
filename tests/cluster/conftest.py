from pathlib import Path

import pytest

from tests import tiny
from tests.experiment import DATA, Experiment


def pytest_configure(config):
    config.addinivalue_line("markers", "slurm: starts a one-node SLURM")


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return tiny.save_encoder(tmp_path_factory.mktemp("encoder"), layer_count=1)


@pytest.fixture
def experiment(tmp_path):
    """Two folds and no test file, beside the probes."""
    experiment = Experiment(tmp_path / "experiment", folds=2, data=DATA | {"test": None})
    Path(__file__).with_name("probes.py").copy_into(experiment.directory)
    return experiment


@pytest.fixture
def net(encoder):
    return {"kind": "transformer", "backbone": str(encoder), "epochs": 1, "loss": "probes.py:compute_loss"}
