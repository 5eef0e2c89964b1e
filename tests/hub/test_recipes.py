"""Every shipped recipe and preset trains on replicas of its models and on synthetic data, and its bundle predicts."""

import gc
import random
import re
import subprocess
import sys
from pathlib import Path

import nltk
import numpy as np
import pandas as pd
import pytest
import yaml

import foldstack
from foldstack.cli.init import write_config
from foldstack.cli.presets import FINE_TUNED_ENCODERS
from tests.experiment import ROOT
from tests.hub.jobs import execute_jobs, plan_config
from tests.tiny_tagger import save_tagger
from tests.tiny_translators import CORPUS

pytestmark = pytest.mark.filterwarnings("ignore:Recommended. pip install sacremoses")

RECIPES = sorted(path.name for path in (ROOT / "recipes").glob("*.yaml"))
PRESETS = [
    ("fast", False, False),
    ("fast", True, True),
    *((*key, is_multilingual) for key in FINE_TUNED_ENCODERS for is_multilingual in (False, True)),
]
WORDS = " ".join(CORPUS).split()
ROW_COUNT = 20


def generate_texts(count, word_count=6):
    return [" ".join(random.Random(index).choices(WORDS, k=word_count)) for index in range(count)]


def write_file(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def write_table(path, **columns):
    write_file(path, pd.DataFrame(columns).to_csv(index=False))


def write_commonlit():
    scores = np.random.default_rng(0).normal(size=(2, ROW_COUNT))
    for path in ("data/commonlit/summaries_train.csv", "commonlit-sample.csv"):
        ids = {"student_id": range(ROW_COUNT), "prompt_id": np.arange(ROW_COUNT) % 4}
        write_table(path, **ids, text=generate_texts(ROW_COUNT), content=scores[0], wording=scores[1])
    prompts = {"prompt_id": range(4), "prompt_question": CORPUS[2], "prompt_text": generate_texts(4, word_count=30)}
    write_table("data/commonlit/prompts_train.csv", **prompts)


def write_banking77():
    for split in ("train", "test"):
        categories = np.resize(["card", "refund", "transfer"], ROW_COUNT)
        write_table(f"data/banking77/{split}.csv", text=generate_texts(ROW_COUNT), category=categories)


def write_quora():
    labels = np.arange(ROW_COUNT) % 2
    write_table("data/quora/train.csv", qid=range(ROW_COUNT), question_text=generate_texts(ROW_COUNT), target=labels)
    for seed, name in enumerate(["glove.840B.300d.txt", "paragram_300_sl999.txt"]):
        generator = np.random.default_rng(seed)
        lines = (f"{word} {' '.join(map(str, generator.normal(size=8)))}\n" for word in sorted(set(WORDS)))
        write_file(f"data/quora/{name}", "".join(lines))


def write_cad21():
    generator = random.Random(0)
    for file_index, name in enumerate(["train-p1.txt", "train-p2.txt", "dev.txt"]):
        lines = []
        for slide_index, text in enumerate(generate_texts(ROW_COUNT // 2), file_index * ROW_COUNT):
            for word_index, word in enumerate(text.split()):
                tags = generator.choices("BO", k=8)
                counts, score = f"{tags.count('B')}|0|{tags.count('O')}", tags.count("B") / 8
                lines.append(f"S-{slide_index}-0-{word_index}\t{word}\t{'|'.join(tags)}\t{counts}\t{score}\t")
            lines.append("")
        write_file(f"data/cad21/{name}", "\n".join(lines))


DATA_WRITERS = {"banking77": write_banking77, "cad21": write_cad21, "commonlit": write_commonlit, "quora": write_quora}


@pytest.fixture(autouse=True)
def tagger(tmp_path, monkeypatch):
    save_tagger(tmp_path / "nltk_data")
    monkeypatch.setenv("NLTK_DATA", str(tmp_path / "nltk_data"))
    monkeypatch.setattr(nltk.data, "path", [str(tmp_path / "nltk_data")])


@pytest.fixture(autouse=True)
def frozen_heap():
    """As in a job's process, a garbage collection between fits skips the objects of the imported libraries."""
    gc.freeze()
    yield
    gc.unfreeze()


def assert_bundle_predicts(config_path):
    """Run the config. Its bundle must predict finite scores that vary, and for a test file those of the run."""
    execute_jobs(plan_config(config_path))
    config = yaml.safe_load(Path(config_path).read_text())
    data, results_directory = config["data"], Path(config.get("results", "results"))
    (input_path,) = np.atleast_1d(data.get("test") or data["train"])
    join_paths = [data["join"]["file"]] if "join" in data else []
    predictor = foldstack.load("bundles/latest", threads=1, device="cpu")
    row_count = predictor.predict_file(input_path, "scores.csv", join=join_paths, scores=True)

    scores = pd.read_csv("scores.csv", index_col=0)
    assert row_count == len(scores) >= ROW_COUNT
    assert np.isfinite(scores).all(axis=None)
    assert (scores.nunique() > 1).all()
    if "test" in data:
        pd.testing.assert_frame_equal(scores, pd.read_csv(results_directory / "test.csv", index_col=0), atol=3e-3)
    leaderboard = (results_directory / "leaderboard.txt").read_text()
    assert [name for name in config["models"] if name not in leaderboard] == []


def copy_recipe_with_data(recipe):
    DATA_WRITERS[recipe.removesuffix(".yaml").partition("-")[0]]()
    return (ROOT / "recipes" / recipe).copy(recipe)


@pytest.mark.parametrize("recipe", RECIPES)
def test_recipe_runs_unedited_through_to_predict(hub, recipe):
    assert_bundle_predicts(copy_recipe_with_data(recipe))


@pytest.mark.parametrize(
    ("recipe", "rule"), [("cad21.yaml", "tagger"), ("commonlit.yaml", "translate"), ("quora.yaml", "prepare")]
)
def test_rules_declare_every_input_of_a_recipe(hub, recipe, rule):
    """A dry run resolves each rule's params, and fails if one has a path that is not among the rule's inputs."""
    command = [sys.executable, "-m", "snakemake", "ensemble", "bundle", "--dry-run", "--cores", "1"]
    options = ["--snakefile", ROOT / "Snakefile", "--configfile", copy_recipe_with_data(recipe)]
    dry_run = subprocess.run([*command, *options], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert dry_run.returncode == 0, dry_run.stdout
    assert re.search(rf"^{rule} +\d+$", dry_run.stdout, re.MULTILINE)


@pytest.mark.parametrize(("preset", "has_gpu", "is_multilingual"), PRESETS)
def test_preset_runs_unedited_through_to_predict(hub, preset, has_gpu, is_multilingual):
    labels = np.random.default_rng(0).normal(size=ROW_COUNT)
    write_table("train.csv", text=generate_texts(ROW_COUNT), score=labels, school=np.arange(ROW_COUNT) % 2)
    data = {"train": "train.csv", "test": "train.csv", "text": "text", "targets": ["score"], "group": "school"}
    write_config(Path("config.yaml"), data, None, preset, is_multilingual=is_multilingual, has_gpu=has_gpu)
    assert_bundle_predicts("config.yaml")
