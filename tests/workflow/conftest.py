import shutil

import pytest

from tests import tiny
from tests.experiment import NET, ROOT, TREES, Experiment, copy_experiment

MODELS = {"net": NET, "trees": TREES, "stack": TREES | {"inputs": ["net"]}}


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A transformer, trees and a stacker, run once. Do not modify it: use `experiment`."""
    experiment = Experiment(tmp_path_factory.mktemp("finished"), models=MODELS)
    tiny.save_encoder(experiment.directory / "encoder")
    experiment.first_run = experiment.run()
    return experiment


@pytest.fixture
def experiment(finished, tmp_path):
    """A copy of the finished experiment, in a directory whose name needs quoting."""
    return copy_experiment(finished, tmp_path / "my $(copy); it's {here}")


@pytest.fixture
def project(experiment, tmp_path):
    """A copy of foldstack itself, which `experiment` then runs."""
    experiment.root = tmp_path / "project"
    for name in ("foldstack", "rules", "scripts", "profiles", "snakemake_logger_plugin_foldstack"):
        shutil.copytree(ROOT / name, experiment.root / name)
    shutil.copy(ROOT / "Snakefile", experiment.root)
    return experiment.root
