"""Generates the fixtures of bundle format 1 with the release that wrote that format (commit 5983041).

    git worktree add ../release 5983041
    python tests/bundle/generate_fixtures.py ../release [NAME ...]

The fixtures stand for the bundles and results that users already have. If a change stops one from predicting, add a
migration: do not regenerate it. This script imports nothing from the current checkout.
"""

import argparse
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import yaml
from safetensors.numpy import load_file, save_file

FIXTURES_DIRECTORY = Path(__file__).resolve().with_name("format-1")
ENCODER_WIDTH = 8
WEIGHT_SCALE = 15
"""At their initial scale, attention is nearly uniform, and an error in it would not reach the predictions."""

TEXT_DATA = {"train": "train.csv", "test": "test.csv", "id": "student_id", "text": "text"}
PASSAGE_DATA = TEXT_DATA | {
    "join": {"file": "prompts.csv", "key": "prompt_id"},
    "passage": "prompt_text",
    "context": ["prompt_question"],
    "targets": ["content", "wording"],
    "group": "prompt_id",
}
TRANSFORMER = {
    "kind": "transformer",
    "backbone": "bert",
    "frozen_layers": 1,
    "epochs": 2,
    "precision": "fp32",
    "learning_rate": 0.01,
    "head_learning_rate": 0.03,
}
LIGHTGBM = {"kind": "lightgbm", "rounds": 3, "learning_rate": 0.3, "params": {"min_data_in_leaf": 5}}
LINEAR = {"kind": "linear"}
TFIDF = {"kind": "tfidf", "word_ngrams": 1, "character_ngrams": 0}
MEAN_BLEND = {"method": "mean"}

CONFIGS = {
    "words": {
        "task": "words",
        "data": {"train": "train.txt", "test": "test.txt"},
        "models": {
            "annotators": TRANSFORMER | {"per_annotator": True},
            "transformer": TRANSFORMER | {"loss": "kl"},
            "lightgbm": LIGHTGBM,
            "linear": LINEAR,
        },
        "ensemble": MEAN_BLEND,
    },
    "binary": {
        "task": "binary",
        "data": TEXT_DATA | {"targets": ["good"], "positive": "yes"},
        "models": {
            "tfidf": {"kind": "tfidf", "word_ngrams": 2, "character_ngrams": 3, "class_weights": "balanced"},
            "linear": LINEAR,
            "bilstm": {"kind": "bilstm", "vectors": "vectors.txt", "hidden": 4, "pooling": ["gem", "attention"]},
            "stacker": LIGHTGBM | {"inputs": ["tfidf", "linear"]},
        },
        "ensemble": {"method": "rank"},
    },
    "multiclass": {
        "task": "multiclass",
        "data": TEXT_DATA | {"targets": ["level"], "features": ["style", "wording"]},
        "models": {
            "tfidf": TFIDF,
            "linear": LINEAR,
            "lightgbm": LIGHTGBM | {"statistics": False},
            "transformer": TRANSFORMER,
        },
        "ensemble": {"method": "ridge"},
    },
    "one-hot-single-model": {
        "task": "multiclass",
        "data": TEXT_DATA | {"targets": ["is_low", "is_medium", "is_high"]},
        "models": {"tfidf": TFIDF, "linear": LINEAR | {"refit": True}},
        "deploy": "linear",
    },
    "multilabel": {
        "task": "multilabel",
        "data": {"train": "train.csv", "test": "test.csv", "text": "text", "targets": ["good", "fluent"]},
        "models": {"tfidf": TFIDF, "linear": LINEAR, "lightgbm": LIGHTGBM},
        "ensemble": {"method": "greedy"},
    },
    "grades": {
        "task": "regression",
        "metric": "qwk",
        "decision": "labels",
        "data": PASSAGE_DATA | {"targets": ["grade"], "features": ["style"]},
        "models": {"linear": LINEAR, "lightgbm": LIGHTGBM, "stacker": LIGHTGBM | {"inputs": ["linear"]}},
        "ensemble": {"method": "ridge", "alpha": "auto"},
    },
    "scale": {
        "task": "regression",
        "decision": {"scale": [1, 4]},
        "data": TEXT_DATA | {"targets": ["grade"]},
        "models": {"tfidf": TFIDF, "unweighted": LIGHTGBM, "linear": LINEAR},
        "ensemble": {"weights": {"tfidf": 1, "unweighted": 0, "linear": 3}},
    },
    "transformer-options": {
        "task": "regression",
        "data": PASSAGE_DATA,
        "models": {
            "poolings": TRANSFORMER | {"pooling": ["cls", "max", "gem", "attention"], "seeds": [0, 1], "rotation": 30},
            "concat": TRANSFORMER | {"passage": "concat", "overlap": "words", "ema": 0.5},
            "ngrams": TRANSFORMER | {"overlap": "ngrams", "context": False, "max_length": 48},
            "phrases": TRANSFORMER | {"overlap": "phrases", "max_length": 32, "predict_max_length": 56},
            "keyphrases": TRANSFORMER | {"overlap": "keyphrases"},
            "unfrozen": TRANSFORMER
            | {"frozen_layers": 0, "train_word_embeddings": True, "overlap": "marks", "refit": True},
            "pretrained": TRANSFORMER | {"pretraining": {"epochs": 1}},
        },
        "ensemble": MEAN_BLEND,
    },
    "architectures": {
        "task": "regression",
        "data": PASSAGE_DATA,
        "models": {
            "deberta": TRANSFORMER | {"backbone": "deberta-v2", "overlap": "marks"},
            "mpnet": TRANSFORMER | {"backbone": "mpnet", "overlap": "marks"},
            "modernbert": TRANSFORMER | {"backbone": "modernbert", "overlap": "marks"},
        },
        "ensemble": MEAN_BLEND,
    },
    "plugins": {
        "task": "regression",
        "metric": ["mine.py:worst_error", "mcrmse"],
        "data": PASSAGE_DATA | {"features": ["style"]},
        "models": {
            "spread": TRANSFORMER | {"pooling": ["mean", "mine.py:Spread"]},
            "median": {"kind": "median.py:Median", "shrink": 0.5, "inputs": ["spread"]},
        },
        "ensemble": MEAN_BLEND,
    },
}

# Between them, these use each name of the plugin interface that prediction can reach.
PLUGIN_SOURCES = {
    "mine.py": '''\
import torch

from foldstack.nn.pooling import segment_mean


class Spread(torch.nn.Module):
    """The standard deviation of each row's tokens: (tokens, width) -> (rows, width)."""

    def __init__(self, width):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(width))

    def forward(self, states, row_of_token, rows):
        mean = segment_mean(states, row_of_token, rows)
        return self.gain * (segment_mean((states - mean[row_of_token]) ** 2, row_of_token, rows) + 1e-6).sqrt()


def worst_error(labels, scores):
    return abs(labels - scores).max()


worst_error.greater_is_better = False
''',
    "median.py": """\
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
""",
    "constants.py": "LENGTH_SCALE = 4000\n",
}


def import_release_module(release_directory: Path, name: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, release_directory / "tests" / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def run_release(release_directory: Path, project_directory: Path, *arguments: str) -> None:
    """Run the release's `foldstack` command in `project_directory`."""
    variables = {"PYTHONPATH": str(release_directory), "NLTK_DATA": str(project_directory / "nltk")}
    command = [sys.executable, "-m", "foldstack", *arguments]
    subprocess.run(command, cwd=project_directory, env=os.environ | variables, check=True)


def write_config(project_directory: Path, config: dict) -> None:
    (project_directory / "config.yaml").write_text(yaml.safe_dump(config | {"folds": 2}, sort_keys=False))


def format_slide(slide_index: int, text: str) -> str:
    """Return the first ten words of `text` in CAD21's layout, on two lines, with three annotators' tags."""
    lines = []
    for word_index, word in enumerate(text.split()[:10]):
        tags = ["B" if len(word) > min_length else "O" for min_length in (3, 5, 7)]
        count = tags.count("B")
        word_id = f"S-{slide_index}-{word_index // 5}-{word_index}"
        lines.append(f"{word_id}\t{word}\t{'|'.join(tags)}\t{count}|0|{3 - count}\t{count / 3:.4f}\n")
    return "".join(lines)


def write_tables(release_directory: Path, project_directory: Path) -> None:
    """Write samples of the example's rows, with derived targets for every task."""
    (release_directory / "example/prompts.csv").copy_into(project_directory)
    for name, source_name, step in (("train", "summaries.csv", 2), ("test", "new_summaries.csv", 5)):
        table = pd.read_csv(release_directory / "example" / source_name).iloc[::step]
        level = pd.cut(table.content, [-9, -0.5, 0.5, 9], labels=["low", "so, so", "high"])
        table.assign(
            good=np.where(table.content > 0, "yes", "no"),
            fluent=(table.wording > 0).astype(int),
            level=level,
            is_low=(level == "low").astype(int),
            is_medium=(level == "so, so").astype(int),
            is_high=(level == "high").astype(int),
            grade=np.digitize(table.content, [-0.8, 0, 0.8]) + 1,
            style=pd.cut(table.content + table.wording, [-99, -1, 1, 99], labels=["terse", "plain", "rich"]),
        ).to_csv(project_directory / f"{name}.csv", index=False)
        slides = (format_slide(index, text) for index, text in enumerate(table.text[::2]))
        (project_directory / f"{name}.txt").write_text("\n".join(slides))


def write_assets(release_directory: Path, project_directory: Path) -> None:
    """Write the encoders, tagger, word vectors and plugins that `CONFIGS` name."""
    tiny = import_release_module(release_directory, "tiny")
    tiny.WIDTH = ENCODER_WIDTH
    for architecture, layer_count in (("bert", 2), ("deberta-v2", 2), ("mpnet", 2), ("modernbert", 3)):
        path = tiny.encoder(project_directory / architecture, architecture, layers=layer_count) / "model.safetensors"
        weights = {name: array * (WEIGHT_SCALE if array.ndim == 2 else 1) for name, array in load_file(path).items()}
        save_file(weights, path, metadata={"format": "pt"})
    import_release_module(release_directory, "tiny_tagger").tagger(project_directory / "nltk")

    words = sorted({*" ".join(pd.read_csv(project_directory / "train.csv").text).lower().split()})[::4]
    vectors = np.random.default_rng(0).normal(size=(len(words), 4)).round(2)
    lines = (" ".join([word, *map(str, vector)]) + "\n" for word, vector in zip(words, vectors, strict=True))
    (project_directory / "vectors.txt").write_text("".join(lines))
    for filename, source in PLUGIN_SOURCES.items():
        (project_directory / filename).write_text(source)


def write_expected_outputs(release_directory: Path, fixture_directory: Path) -> None:
    """Predict the fixture's input with the release: predictions, scores and, for several seeds, the soup's scores."""
    arguments = ["predict", "bundle", next(fixture_directory.glob("test.*")).name, "--threads=1", "--trust-code"]
    if (fixture_directory / "prompts.csv").exists():
        arguments.append("--join=prompts.csv")
    outputs = {"predictions.csv": [], "scores.csv": ["--scores"]}
    models = json.loads((fixture_directory / "bundle/manifest.json").read_text())["contents"]["models"]
    if any(model.get("seeds", 1) > 1 for model in models.values()):
        outputs["soup_scores.csv"] = ["--scores", "--soup"]
    for filename, flags in outputs.items():
        run_release(release_directory, fixture_directory, *arguments, *flags, "-o", filename)
    for cache_directory in list(fixture_directory.rglob("__pycache__")):
        shutil.rmtree(cache_directory)


def generate_bundle(release_directory: Path, project_directory: Path, fixture_directory: Path, config: dict) -> None:
    write_config(project_directory, config)
    run_release(release_directory, project_directory, "run", "bundle")
    (project_directory / "bundles/latest").resolve().copy(fixture_directory / "bundle")
    (project_directory / config["data"]["test"]).copy_into(fixture_directory)
    if "join" in config["data"]:
        (project_directory / "prompts.csv").copy_into(fixture_directory)
    write_expected_outputs(release_directory, fixture_directory)


def copy_regression_bundle(release_directory: Path, fixture_directory: Path) -> None:
    """Copy the release's own fixture. It has every built-in kind, and predates the keys `seeds` and `metric`."""
    for name in ("bundle", "test.csv", "prompts.csv"):
        (release_directory / "tests/bundle/format-1" / name).copy_into(fixture_directory)
    write_expected_outputs(release_directory, fixture_directory)


def generate_results(release_directory: Path, project_directory: Path, fixture_directory: Path) -> None:
    """Save a project directory, without its store, after two runs with different settings."""
    config = {"task": "regression", "data": PASSAGE_DATA}
    # Only a backbone on the Hugging Face hub creates foldstack.lock. Planning downloads its config.json alone.
    hub_model = {"kind": "frozen", "backbone": "sentence-transformers/all-MiniLM-L6-v2"}
    write_config(project_directory, config | {"models": {"frozen": hub_model}})
    run_release(release_directory, project_directory, "plan")
    for round_count in (10, 20):
        models = {"trees": {"kind": "lightgbm", "rounds": round_count}, "linear": LINEAR}
        write_config(project_directory, config | {"models": models})
        run_release(release_directory, project_directory, "run")
    for name in ("config.yaml", "foldstack.lock", "train.csv", "test.csv", "prompts.csv", "results"):
        (project_directory / name).copy_into(fixture_directory, preserve_metadata=True)


def main() -> None:
    all_names = ["regression", *CONFIGS, "results"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("release_directory", type=Path, help="a checkout of the release")
    parser.add_argument("names", nargs="*", choices=all_names, help="the fixtures to replace; by default, all")
    options = parser.parse_args()
    release_directory = options.release_directory.resolve()
    with tempfile.TemporaryDirectory() as temporary_directory:
        project_directory = Path(temporary_directory)
        write_tables(release_directory, project_directory)
        write_assets(release_directory, project_directory)
        for name in options.names or all_names:
            fixture_directory = FIXTURES_DIRECTORY / name
            shutil.rmtree(fixture_directory, ignore_errors=True)
            fixture_directory.mkdir(parents=True)
            if name == "regression":
                copy_regression_bundle(release_directory, fixture_directory)
            elif name == "results":
                generate_results(release_directory, project_directory, fixture_directory)
            else:
                generate_bundle(release_directory, project_directory, fixture_directory, CONFIGS[name])


if __name__ == "__main__":
    main()
