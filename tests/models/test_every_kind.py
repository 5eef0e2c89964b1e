"""The contract of `Model`, for every built-in kind on every task that it supports."""

import pickle
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from safetensors.numpy import load_file

from foldstack.config.models import MODEL_KINDS
from foldstack.data.rows import Examples, Rows
from foldstack.models.base import RuntimeOptions, create_model, prepare_asset
from foldstack.models.featurize import Featurizer
from foldstack.models.registry import MODEL_CLASSES
from foldstack.tasks.task import Task
from tests import tiny, tiny_tagger

TASKS = {
    "regression": Task("regression", ("a", "b")),
    "binary": Task("binary", ("a",), (("no", "yes"),)),
    "multiclass": Task("multiclass", ("a",), (("x", "y", "z"),)),
    "multilabel": Task("multilabel", ("a", "b"), (("no", "yes"),) * 2),
    "words": Task("words", ("a",)),
}
SETTINGS = {
    "transformer": {
        "backbone": "tiny",
        "epochs": 4,
        "learning_rate": 3e-3,
        "pooling": "max",
        "head_learning_rate": 3e-2,
        "train_word_embeddings": True,
    },
    "bilstm": {"vectors": "vectors.txt", "hidden": 8, "batch_size": 16, "learning_rate": 5e-2},
    "frozen": {"backbone": "tiny"},
    "lightgbm": {"rounds": 40, "learning_rate": 0.5},
    "linear": {},
    "tfidf": {},
}
TRAINABLE_KINDS = [kind for kind, settings_class in MODEL_KINDS.items() if settings_class.is_trainable]
CASES = [(kind, task_name) for kind in TRAINABLE_KINDS for task_name in MODEL_KINDS[kind].supported_tasks]

FILLER_WORDS = ["ox", "go", "pi", "ad", "id", "tv", "ma", "hi"]
SIGNAL_WORDS = ["?", "!", "7"]
"""Each text contains exactly one, which determines its labels. The text statistics also distinguish them."""
ROW_COUNT, TRAIN_INDICES, TEST_INDICES = 200, np.arange(160), np.arange(160, 200)

SINGLE_FIT_SCRIPT = """
import pickle, sys
from pathlib import Path
from foldstack.models.base import RuntimeOptions, create_model

settings, task, examples, seed = pickle.load(sys.stdin.buffer)
model = create_model(settings, task, RuntimeOptions())
model.fit([examples], seed)
model.save(Path(sys.argv[1]))
"""


@dataclass(frozen=True)
class TinyAssets:
    has_grouped_folds = False

    directory: Path

    def resolve_backbone(self, name, revision=None):
        return str(self.directory / name)

    resolve_file = resolve_backbone

    def resolve_code(self, name):
        return name

    def resolve_tagger(self):
        return str(self.directory / "taggers" / "averaged_perceptron_tagger_eng")

    def resolve_preparation(self, name, **options):
        rows = Rows.from_columns({"text": FILLER_WORDS + SIGNAL_WORDS})
        prepare_asset(name, options, rows, self.directory, RuntimeOptions())
        return str(self.directory)

    def get_backbone_config(self, reference):
        return None


@pytest.fixture(scope="module")
def assets(tmp_path_factory):
    directory, words = tmp_path_factory.mktemp("assets"), FILLER_WORDS + SIGNAL_WORDS
    tiny.save_encoder(directory / "tiny", layer_count=1)
    tiny_tagger.save_tagger(directory)
    lines = (f"{word} {' '.join(map(str, vector))}\n" for word, vector in zip(words, np.eye(len(words)), strict=True))
    (directory / "vectors.txt").write_text("".join(lines))
    return TinyAssets(directory)


def generate_dataset(task):
    """Return texts, and the labels that their `SIGNAL_WORDS` determine."""
    generator = np.random.default_rng(0)
    signal_indices = generator.integers(len(SIGNAL_WORDS), size=ROW_COUNT)
    documents = [
        generator.permutation([SIGNAL_WORDS[index], *generator.choice(FILLER_WORDS, generator.integers(1, 5))])
        for index in signal_indices
    ]
    one_hot = np.eye(len(SIGNAL_WORDS))[signal_indices]
    if task.per_word:
        labels = np.isin(np.concatenate(documents), SIGNAL_WORDS)[:, None]
    elif task.is_regression:
        labels = 10 + 3 * one_hot[:, :2]
    else:
        labels = one_hot[:, : len(task.outputs)]
    texts = [" ".join(words).replace(" ", "\n", row_index % 2) for row_index, words in enumerate(documents)]
    return texts, np.float32(labels)


def invert_labels(examples):
    """Return the rows of `examples` with labels that contradict the original labels."""
    labels = examples.labels
    return replace(examples, labels=np.roll(labels, 1, axis=1) if labels.shape[1] > 1 else 1 - labels)


class ModelCase:
    """One kind on one task: its data, a fitted model, and that model's test scores."""

    def __init__(self, kind, task, assets, **overrides):
        self.task, self.assets = task, assets
        self.settings = MODEL_KINDS[kind](kind=kind, **SETTINGS[kind] | overrides).resolve_references(assets)
        self.featurizer = Featurizer(task.per_word, RuntimeOptions())
        self.texts, labels = generate_dataset(task)
        examples = Examples(self.build_rows(self.texts), labels, np.ones(len(labels), np.float32))
        self.train, self.test = examples[TRAIN_INDICES], examples[TEST_INDICES]
        self.model = self.fit_model(self.train)
        self.scores = self.model.predict(self.test.rows)

    def build_rows(self, texts):
        features = self.settings.get_features(self.assets, self.task.per_word, training=True)
        columns = {"text": pa.array(texts), "passage": pa.array(["ox go ? hi"] * len(texts))}
        requested_columns = self.settings.input_columns
        if "passage" not in requested_columns:
            del columns["passage"]
        return self.featurizer.build_rows(columns, requested_columns, features)

    def create_model(self):
        return create_model(self.settings.model_dump(), self.task, RuntimeOptions())

    def fit_model(self, *stages, seed=0):
        model = self.create_model()
        model.fit(stages, seed)
        return model

    def compute_r2(self, model, labels=None):
        """Return the minimum over the outputs of the test R² of `model`."""
        labels = self.test.labels if labels is None else labels
        return (1 - np.square(model.predict(self.test.rows) - labels).mean(axis=0) / labels.var(axis=0)).min()


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def case(request, assets):
    kind, task_name = request.param
    return ModelCase(kind, TASKS[task_name], assets)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def save_model(model, directory):
    """Save `model` to the new `directory`, and return the contents of its files by name."""
    directory.mkdir()
    model.save(directory)
    return read_files(directory)


def test_synthetic_signal_is_learned(case):
    assert case.compute_r2(case.model) > 0.7


def test_scores_are_valid_for_the_link_on_any_text(case):
    rows = case.build_rows(["?", "unheard-of 文字 🙂", "pen " * 300 + "!", "\u200b" if case.task.per_word else ""])
    scores = case.model.predict(rows)
    assert scores.shape == (rows.units, len(case.task.outputs))
    assert scores.dtype == np.float32
    assert np.isfinite(scores).all()
    if case.task.outputs_probabilities:
        assert ((scores >= 0) & (scores <= 1)).all()
    if case.task.has_exclusive_classes:
        assert scores.sum(axis=1) == pytest.approx(1, abs=1e-5)


def test_load_restores_the_scores_even_after_loading_another_fit(case, tmp_path):
    save_model(case.fit_model(invert_labels(case.train[:20])), tmp_path / "inverted")
    files = save_model(case.model, tmp_path / "model")
    model = case.create_model()
    for name in "inverted", "model":
        model.load(tmp_path / name)
        scores = model.predict(case.test.rows)
    assert scores.tobytes() == case.scores.tobytes()
    assert not any(bytes(case.assets.directory) in contents for contents in files.values())


def test_fit_is_byte_identical_for_the_same_seed_and_rows_in_a_different_table(case, tmp_path):
    texts = [case.texts[index] for index in TRAIN_INDICES] + ["pen ? ! 7 unheard"] * len(TEST_INDICES)
    refitted_model = case.fit_model(replace(case.train, rows=case.build_rows(texts)[TRAIN_INDICES]))
    assert save_model(refitted_model, tmp_path / "refitted") == save_model(case.model, tmp_path / "original")
    assert refitted_model.predict(case.test.rows).tobytes() == case.scores.tobytes()


@pytest.mark.parametrize("kind", TRAINABLE_KINDS)
def test_fit_after_another_fit_is_byte_identical_to_a_fit_in_a_fresh_process(kind, assets, tmp_path):
    stateful_settings = {"dropout": 0.1, "passage": "shared", "ema": 0.9, "epochs": 1} if kind == "transformer" else {}
    case = ModelCase(kind, TASKS["multiclass"], assets, **stateful_settings)  # Fits and predicts with seed 0.
    examples, seed = case.train[40:], 1
    subprocess.run(
        [sys.executable, "-c", SINGLE_FIT_SCRIPT, tmp_path],
        input=pickle.dumps((case.settings.model_dump(), case.task, examples, seed)),
        check=True,
    )
    expected_files = read_files(tmp_path)
    assert save_model(case.fit_model(examples, seed=seed), tmp_path / "second_fit") == expected_files


def test_seed_changes_the_scores_only_for_stochastic_kinds(case):
    scores = [case.fit_model(case.train[:60], seed=seed).predict(case.test.rows) for seed in (0, 1)]
    assert np.array_equal(*scores) != case.settings.is_stochastic


def test_row_scores_are_independent_of_the_other_rows_and_their_order(case):
    row_scores = np.split(case.scores, np.cumsum(case.test.rows.sizes)[:-1])
    assert case.model.predict(case.test.rows[::-1]) == pytest.approx(np.concatenate(row_scores[::-1]), abs=1e-4)
    assert case.model.predict(case.build_rows([case.texts[TEST_INDICES[3]]])) == pytest.approx(row_scores[3], abs=1e-4)


def test_missing_labels_and_zero_weight_rows_are_ignored(case):
    labels, inverted = case.train.labels.copy(), invert_labels(case.train)
    mask_shape = (len(labels), 1) if case.task.has_exclusive_classes else labels.shape
    labels += np.where(np.random.default_rng(0).random(mask_shape) < 0.4, np.nan, 0)
    model = case.fit_model(replace(case.train, labels=labels) + replace(inverted, weights=0 * inverted.weights))
    assert case.compute_r2(model) > 0.7


def test_soft_labels_are_learned_without_rounding(case):
    def smooth_labels(labels):
        return np.float32(0.4 * labels + 0.6 / max(labels.shape[1], 2))

    model = case.fit_model(replace(case.train, labels=smooth_labels(case.train.labels)))
    assert case.compute_r2(model, smooth_labels(case.test.labels)) > 0.7


def test_second_stage_starts_from_the_first_stage_and_overrides_it(case):
    small_stage = case.train[:12]
    single_stage_r2 = case.compute_r2(case.fit_model(small_stage))
    assert case.compute_r2(case.fit_model(case.train, small_stage)) > min(single_stage_r2, 0.99)
    assert case.compute_r2(case.fit_model(invert_labels(case.train[:16]), case.train)) > 0.5


@pytest.mark.parametrize(
    ("kind", "task_name", "file_name", "expected_keys"),
    [
        ("linear", "binary", "coefficients.safetensors", {"weights", "bias"}),
        ("linear", "binary", "scaling.safetensors", {"low", "high", "mean", "spread", "gaps", "levels"}),
        ("linear", "words", "lexicon.safetensors", {"keys", "totals"}),
        ("tfidf", "binary", "ngrams.safetensors", {"ids", "idf"}),
        ("bilstm", "binary", "weights.safetensors", {"mean", "spread", "scale.rotation", "scale.mean", "scale.spread"}),
    ],
)
def test_saved_files_contain_the_keys_of_the_bundle_format(kind, task_name, file_name, expected_keys, assets, tmp_path):
    ModelCase(kind, TASKS[task_name], assets).model.save(tmp_path)
    assert load_file(tmp_path / file_name).keys() >= expected_keys


def test_every_trainable_kind_is_registered():
    assert MODEL_CLASSES.keys() == set(TRAINABLE_KINDS)
