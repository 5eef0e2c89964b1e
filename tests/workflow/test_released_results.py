"""`results/` and `foldstack.lock` as the first release wrote them."""

import shutil
from pathlib import Path

import numpy as np
import yaml

from tests.experiment import ROOT, Experiment

FIXTURE = ROOT / "tests/bundle/format-1/results"


def test_a_run_on_released_results_gives_the_same_scores_and_continues_the_history(tmp_path):
    directory = Path(shutil.copytree(FIXTURE, tmp_path / "project"))
    experiment = Experiment(directory)
    experiment.settings = yaml.safe_load((directory / "config.yaml").read_text())
    names = list(experiment.read_published_tables())
    released_scores = {name: experiment.read_scores(name) for name in names}
    released_metrics, released_history = experiment.read_metrics(), (directory / "results/history.csv").read_text()

    experiment.run()
    assert sorted(experiment.read_published_tables()) == sorted(names)
    for name, scores in released_scores.items():
        assert list(experiment.read_scores(name)) == list(scores)
        np.testing.assert_allclose(experiment.read_scores(name), scores, atol=1e-5)
    assert experiment.read_metrics().keys() == released_metrics.keys()
    assert (directory / "results/history.csv").read_text().startswith(released_history)
    changes = experiment.read_table("results/history.csv")["changed"].iloc[-1].split("; ")
    assert {change.split(".")[0] for change in changes} == {"code"}
    assert (directory / "foldstack.lock").read_bytes() == (FIXTURE / "foldstack.lock").read_bytes()
