"""Bundles written by the release of format 1 open and predict what that release did.

generate_fixtures.py lists the tasks and stored forms that each fixture covers.
"""

import sys
from pathlib import Path

import pandas as pd
import pytest

import foldstack

FIXTURES_DIRECTORY = Path(__file__).with_name("format-1")
FIXTURE_NAMES = sorted(path.parent.name for path in FIXTURES_DIRECTORY.glob("*/bundle"))
FP32_TOLERANCE = 5e-5
BF16_TOLERANCE = 0.003
"""For `regression`, whose frozen encoder computes in bf16 on some processors."""


def assert_matches_release(name, filename, output_directory, *, scores=False, soup=False):
    """Predict the input of the fixture `name`, and compare the output with the release's `filename`."""
    directory, output_path = FIXTURES_DIRECTORY / name, output_directory / filename
    predictor = foldstack.load(directory / "bundle", trust_code=name == "plugins", threads=1, device="cpu", soup=soup)
    join_paths = list(directory.glob("prompts.csv"))
    predictor.predict_file(next(directory.glob("test.*")), output_path, join=join_paths, scores=scores)
    tolerance = BF16_TOLERANCE if name == "regression" else FP32_TOLERANCE
    pd.testing.assert_frame_equal(pd.read_csv(output_path), pd.read_csv(directory / filename), rtol=0, atol=tolerance)


@pytest.fixture(autouse=True)
def no_bytecode(monkeypatch):
    """Importing a bundled plugin must not write `__pycache__` into the fixtures."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_scores_match_the_release(name, tmp_path):
    assert_matches_release(name, "scores.csv", tmp_path, scores=True)


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_predictions_match_the_release(name, tmp_path):
    assert_matches_release(name, "predictions.csv", tmp_path)


def test_soup_of_several_seeds_matches_the_release(tmp_path):
    assert_matches_release("transformer-options", "soup_scores.csv", tmp_path, scores=True, soup=True)
