import re
import runpy
from pathlib import Path

import pandas as pd

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "example"


def test_make_script_reproduces_the_committed_files(tmp_path):
    runpy.run_path(str(EXAMPLE_DIRECTORY / "make.py"))["main"](tmp_path)
    for filename in ("prompts.csv", "summaries.csv", "new_summaries.csv"):
        assert (tmp_path / filename).read_bytes() == (EXAMPLE_DIRECTORY / filename).read_bytes()


def test_example_data_matches_its_readme():
    train = pd.read_csv(EXAMPLE_DIRECTORY / "summaries.csv")
    test = pd.read_csv(EXAMPLE_DIRECTORY / "new_summaries.csv")
    texts = pd.concat([train, test]).text
    assert set(train.prompt_id).isdisjoint(test.prompt_id)
    assert texts.is_unique
    assert texts.str.split().str.len().between(15, 60).all()
    assert len({*re.split(r"(?<=\.) ", text) for text in texts}) <= 104
