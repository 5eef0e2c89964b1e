import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np

from tests.experiment import ROOT, Experiment


def test_the_wheel_runs_among_other_libraries_and_shares_the_checkouts_keys(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site-packages")
    (site / "numpy").symlink_to(Path(np.__file__).parent)
    experiment = Experiment(tmp_path / "experiment", folds=2)
    experiment.configure()
    environment = experiment.environment | {"PYTHONPATH": str(site)}
    subprocess.run([sys.executable, "-m", "foldstack", "run"], cwd=experiment.directory, env=environment, check=True)
    assert experiment.read_metrics()["models"].keys() == {"trees"}
    assert experiment.plan().jobs == []
