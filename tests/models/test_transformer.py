import json
import signal
import weakref
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers
from safetensors.numpy import load_file

from foldstack.config.backbone_checks import check_transformer_backbone
from foldstack.config.networks import TransformerSettings
from foldstack.data.rows import Examples, Rows, build_list_column
from foldstack.errors import FoldstackError
from foldstack.models.base import RuntimeOptions, create_model, prepare_asset
from foldstack.models.featurize import Featurizer
from foldstack.nn import encoder_cache
from foldstack.nn.optimizer import ScaledAdamW
from foldstack.tasks.task import Task
from foldstack.text.word_traits import TRAIT_CARDINALITIES
from tests import tiny

SINGLE_TARGET, TWO_TARGETS = Task("regression", ("a",)), Task("regression", ("a", "b"))
BINARY, WORDS = Task("binary", ("a",), (("no", "yes"),)), Task("words", ("a",))
GENERATOR = np.random.default_rng(0)
TEXTS = [" ".join(GENERATOR.choice(list("abcdefgh"), size)) for size in [0, 100, *GENERATOR.integers(1, 12, 46)]]
LABELS = GENERATOR.normal(size=(48, 2))
PASSAGES = ["a b c d e f", "h g f e " * 30, ""] * 16


class StubAssets:
    def resolve_tagger(self):
        return ""


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return str(tiny.save_encoder(tmp_path_factory.mktemp("bert")))


def create_case(
    backbone, task=TWO_TARGETS, labels=LABELS, *, texts=TEXTS, passages=PASSAGES, scratch_directory=None, **options
):
    """Return an unfitted model with the settings `options`, and its training examples."""
    options = {"epochs": 1, "learning_rate": 3e-3, "head_learning_rate": 1e-2, "precision": "fp32"} | options
    settings = TransformerSettings(kind="transformer", backbone=str(backbone), **options)
    features = settings.get_features(StubAssets(), task.per_word, training=True)
    features.pop("words", None)
    columns = {"text": pa.array(texts), "passage": pa.array(passages[: len(texts)])}
    rows = Featurizer(task.per_word, RuntimeOptions()).build_rows(columns, settings.input_columns, features)
    if task.per_word:
        traits = np.zeros((rows.units, len(TRAIT_CARDINALITIES)), np.int16)
        is_uppercase = [word.isupper() for words in rows.split_words() for word in words]
        traits[:, list(TRAIT_CARDINALITIES).index("upper")] = is_uppercase
        rows = replace(rows, table=rows.table.append_column("words.traits", build_list_column(traits, rows.sizes)))
    labels = np.asarray(labels, np.float32).reshape(rows.units, -1)
    examples = Examples(rows, labels, np.ones(rows.units, np.float32))
    return create_model(settings.model_dump(), task, RuntimeOptions(scratch_directory=scratch_directory)), examples


def fit_predict(model, examples, seed=0):
    model.fit([examples], seed)
    return model.predict(examples.rows)


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("bert", {"overlap": "marks", "passage": "shared", "frozen_layers": 1, "fgm": 0.5, "awp": 0.01, "ema": 0.9}),
        ("roberta", {"overlap": "phrases", "passage": "concat", "pooling": ["cls", "max", "gem", "attention"]}),
        ("distilbert", {"passage": "shared", "gradient_checkpointing": True, "dropout": 0.1, "loss": "rmse"}),
        ("modernbert", {"frozen_layers": 1, "max_length": 16, "pooling": "cls", "layer_decay": 0.9}),
        ("deberta-v2", {"overlap": "marks", "frozen_layers": 1, "fgm": 0.5, "gradient_checkpointing": True}),
        ("mpnet", {"frozen_layers": 1, "dropout": 0.1, "pooling": ["cls", "mean"]}),
        ("albert", {"overlap": "marks", "train_word_embeddings": True}),
    ],
)
def test_loaded_model_reproduces_the_fitted_scores_for_each_row(tmp_path, architecture, options):
    backbone = tiny.save_encoder(tmp_path / "backbone", architecture)
    model, examples = create_case(backbone, **options)
    scores = fit_predict(model, examples)
    model.save(tmp_path)
    loaded_model, _ = create_case(backbone.rename(tmp_path / "moved"), **options)
    loaded_model.load(tmp_path)
    assert np.isfinite(scores).all()
    np.testing.assert_array_equal(loaded_model.predict(examples.rows), scores)
    single_row_scores = [loaded_model.predict(examples.rows[index : index + 1])[0] for index in range(4)]
    np.testing.assert_allclose(single_row_scores, scores[:4], atol=1e-5)


def test_load_reuses_the_backbone_and_save_writes_only_trained_weights(bert, tmp_path, monkeypatch):
    model, examples = create_case(bert, frozen_layers=1, passage="shared")
    scores = []
    for seed in (0, 1):
        scores.append(fit_predict(model, examples, seed))
        (tmp_path / str(seed)).mkdir()
        model.save(tmp_path / str(seed))
    np.testing.assert_array_equal(fit_predict(model, examples, seed=0), scores[0])
    monkeypatch.setattr(encoder_cache, "load_pretrained", None)
    model.load(tmp_path / "1")
    np.testing.assert_array_equal(model.predict(examples.rows), scores[1])
    assert not any("layer.0" in key or "embeddings" in key for key in load_file(tmp_path / "1/weights.safetensors"))
    assert json.loads((tmp_path / "1/curve.json").read_text())["step"] == [1, 2, 3]


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("bert", {"passage": "shared", "frozen_layers": 1, "ema": 0.9}),
        ("deberta-v2", {"train_word_embeddings": True, "dropout": 0.1}),
        ("albert", {"gradient_checkpointing": True}),
    ],
)
def test_consecutive_fits_share_one_backbone_and_match_fits_with_a_new_one(
    tmp_path, monkeypatch, architecture, options
):
    backbone = tiny.save_encoder(tmp_path, architecture)
    expected_scores = fit_predict(*create_case(backbone, **options), seed=1)
    encoder_cache.ENCODER_CACHE.clear()
    fit_predict(*create_case(backbone, **options), seed=0)
    monkeypatch.setattr(encoder_cache, "load_pretrained", None)
    assert fit_predict(*create_case(backbone, **options), seed=1).tobytes() == expected_scores.tobytes()


def test_a_fit_does_not_take_the_backbone_of_a_model_that_is_still_in_use(bert):
    model, examples = create_case(bert)
    scores = fit_predict(model, examples, seed=0)
    fit_predict(*create_case(bert), seed=1)
    np.testing.assert_array_equal(model.predict(examples.rows), scores)


def test_the_previous_backbone_is_released_before_another_is_loaded(bert, monkeypatch):
    model, examples = create_case(bert)
    model.fit([examples], seed=0)
    get_weight, load_pretrained = weakref.ref(next(model.encoder.layers[0].parameters())), encoder_cache.load_pretrained
    del model

    def check_and_load(*arguments, **keywords):
        assert get_weight() is None
        return load_pretrained(*arguments, **keywords)

    monkeypatch.setattr(encoder_cache, "load_pretrained", check_and_load)
    model, examples = create_case(bert, dropout=0.1)
    model.fit([examples], seed=0)
    assert model.encoder.model.config.hidden_dropout_prob == 0.1


@pytest.mark.parametrize(
    ("device", "cuda_fast_path", "fit_count", "expected"),
    [("cuda", True, 1, [False]), ("cuda", True, 20, [True]), ("cuda", False, 20, []), ("cpu", True, 20, [])],
)
def test_graphs_require_a_gpu_and_compilation_requires_long_fits(bert, device, cuda_fast_path, fit_count, expected):
    model, _ = create_case(bert, cuda_fast_path=cuda_fast_path)
    encoder = model.encoder
    model.device, model.run = torch.device(device), RuntimeOptions(fit_count=fit_count)
    model.prepare_training(pass_count=10_000)
    assert [runner.is_compiled for runner in encoder.graph_runners.values()] == expected


def test_weights_for_different_settings_are_rejected_with_the_mismatched_key(bert, tmp_path):
    model, examples = create_case(bert, pooling=["mean", "max"])
    model.fit([examples], seed=0)
    model.save(tmp_path)
    with pytest.raises(FoldstackError, match=r"`head.output.weight` is \(2, 64\), expected \(2, 32\)"):
        create_case(bert, pooling="mean")[0].load(tmp_path)


@pytest.mark.parametrize("architecture", ["bert", "deberta-v2", "mpnet"])
def test_cached_hidden_states_do_not_change_the_scores(tmp_path, architecture):
    model, examples = create_case(tiny.save_encoder(tmp_path, architecture), frozen_layers=1, overlap="marks")
    uncached_rows = replace(examples.rows, table=examples.rows.table.drop_columns("states.values"))
    uncached_scores = fit_predict(model, replace(examples, rows=uncached_rows))
    np.testing.assert_allclose(uncached_scores, fit_predict(model, examples), atol=1e-4)


def test_gradient_accumulation_matches_one_large_weighted_batch(bert):
    weights = np.linspace(0.1, 3, 48, dtype=np.float32)
    cases = [create_case(bert, batch_size=16), create_case(bert, batch_size=4, accumulation=4)]
    scores = [fit_predict(model, replace(examples, weights=weights)) for model, examples in cases]
    np.testing.assert_allclose(*scores, atol=1e-4)


def test_missing_label_is_equivalent_to_zero_weight(bert):
    model, examples = create_case(bert)
    is_ignored = np.arange(48) % 3 == 0
    unlabeled = replace(examples, labels=np.where(is_ignored[:, None], np.nan, examples.labels))
    zero_weight = replace(examples, labels=examples.labels + 9 * is_ignored[:, None], weights=np.float32(~is_ignored))
    np.testing.assert_allclose(fit_predict(model, unlabeled), fit_predict(model, zero_weight), atol=1e-4)


def test_target_with_zero_weight_does_not_affect_the_other_target(bert):
    cases = [create_case(bert, labels=LABELS * [1, sign], target_weights={"b": 0}) for sign in (1, -1)]
    np.testing.assert_array_equal(*(fit_predict(*case)[:, 0] for case in cases))


@pytest.mark.parametrize("rotation", [0, 30])
def test_scores_are_on_the_original_scale_of_the_targets(bert, rotation):
    texts, labels = ["a", "b", "c"] * 16, [[1000, 5], [1010, -5], [1020, 0]] * 16
    scores = fit_predict(*create_case(bert, labels=labels, texts=texts, rotation=rotation, epochs=12))
    np.testing.assert_allclose(scores, labels, atol=1)


@pytest.mark.parametrize(
    ("task", "prior"), [(BINARY, [0.06]), (Task("multiclass", ("a",), (("x", "y", "z"),)), [0.7, 0.2, 0.1])]
)
def test_training_starts_from_the_prior(bert, task, prior):
    scores = fit_predict(*create_case(bert, task, [prior] * 48, learning_rate=1e-9, head_learning_rate=1e-9))
    np.testing.assert_allclose(scores.mean(0), prior, atol=0.06)


def test_overlap_marks_are_learned_in_one_short_epoch_at_the_default_learning_rates(bert):
    texts, labels = ["a b c d"] * 480, [0, 1] * 240
    fields = TransformerSettings.model_fields
    defaults = {name: fields[name].default for name in ("learning_rate", "head_learning_rate")}
    options = {"texts": texts, "passages": ["d c b a", "a b c d"] * 240, "overlap": "marks", "frozen_layers": 1}
    scores = fit_predict(*create_case(bert, SINGLE_TARGET, labels, **options, **defaults))
    assert scores[1, 0] - scores[0, 0] > 0.3


def test_shared_passage_is_not_truncated_unlike_a_concatenated_passage(bert):
    passages = ["a b c d " * 80 + ending * 10 for ending in ("x ", "y ")] * 4  # Six windows each.
    options = {"texts": ["e f"] * 8, "passages": passages, "epochs": 80, "passage_refresh": 2}
    shared_scores = fit_predict(*create_case(bert, BINARY, [0, 1] * 4, passage="shared", **options))
    concat_scores = fit_predict(*create_case(bert, BINARY, [0, 1] * 4, passage="concat", **options | {"epochs": 1}))
    assert shared_scores[0, 0] < 0.2 < 0.8 < shared_scores[1, 0]
    assert concat_scores[0, 0] == pytest.approx(concat_scores[1, 0])


def test_interrupted_fit_resumes_with_the_same_passage_cache(bert, tmp_path, monkeypatch):
    options = {"passage": "shared", "passage_refresh": 4, "dropout": 0.1, "ema": 0.9, "frozen_layers": 1, "epochs": 2}
    expected_scores = fit_predict(*create_case(bert, **options))
    original_step, factors = ScaledAdamW.step, []

    def interrupt_second_step(self, factor):
        original_step(self, factor)
        factors.append(factor)
        if len(factors) == 2:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(ScaledAdamW, "step", interrupt_second_step)
    with pytest.raises(SystemExit):
        fit_predict(*create_case(bert, scratch_directory=tmp_path, **options))
    assert fit_predict(*create_case(bert, scratch_directory=tmp_path, **options)).tobytes() == expected_scores.tobytes()
    assert len(factors) == 6


@pytest.mark.parametrize("options", [{}, {"loss": "kl"}, {"per_annotator": True}])
def test_every_word_is_scored_and_capitalization_is_used_with_an_uncased_tokenizer(bert, options):
    texts = ["red PENS\n\u200b pens", "pens RED " * 30 + "red", "PENS red"] * 4
    labels = np.array([word.isupper() for text in texts for word in text.split()], np.float32)
    model, examples = create_case(bert, WORDS, labels, texts=texts, epochs=12, batch_size=4, **options)
    examples_with_votes = replace(examples, votes=np.column_stack([labels, labels, np.where(labels, 1, np.nan)]))
    model.fit([examples[np.arange(2)], examples_with_votes], seed=0)
    scores = model.predict(examples.rows)
    assert scores.shape == (len(labels), 1)
    assert scores[labels == 1].min() > scores[labels == 0].max()


def test_plugin_pooling_and_loss_are_used(bert, tmp_path):
    (tmp_path / "plugin.py").write_text(
        "import torch\n"
        "class TokenCount(torch.nn.Module):\n"
        "    def __init__(self, width): super().__init__()\n"
        "    def forward(self, states, row_of_token, rows): return row_of_token.bincount()[:, None].float()\n"
        "def compute_loss(outputs, labels): return (outputs + 1) ** 2\n"
    )
    pooling, loss = f"{tmp_path}/plugin.py:TokenCount", f"{tmp_path}/plugin.py:compute_loss"
    options = {"pooling": pooling, "loss": loss, "head_learning_rate": 0.1, "epochs": 15}
    scores = fit_predict(*create_case(bert, SINGLE_TARGET, [0, 2] * 24, texts=["a b", "c d"] * 24, **options))
    assert np.ptp(scores) == 0
    assert scores[0, 0] == pytest.approx(0, abs=0.15)  # One standard deviation below the mean.
    with pytest.raises(FoldstackError, match=r"plugin.py:compute_loss must be a torch.nn.Module"):
        fit_predict(*create_case(bert, pooling=loss))


@pytest.mark.parametrize(
    ("options", "config", "message"),
    [
        ({"passage": "shared"}, {"model_type": "modernbert"}, "absolute positions"),
        ({"frozen_layers": 6}, {"model_type": "distilbert", "n_layers": 6}, "at most 5"),
        ({"frozen_layers": 1}, {"model_type": "albert"}, "share their weights"),
        ({}, {"model_type": "t5", "is_encoder_decoder": True}, "Choose an encoder"),
        ({}, {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}, "Choose an encoder"),
        ({}, {"model_type": "bert", "auto_map": {"AutoModel": "remote.Model"}}, "its own code"),
    ],
)
def test_unsupported_backbone_is_rejected_from_its_config(options, config, message):
    with pytest.raises(FoldstackError, match=message):
        check_transformer_backbone(TransformerSettings(kind="transformer", backbone="any", **options), config)


@pytest.mark.parametrize("architecture", ["bert", "roberta", "electra", "distilbert", "modernbert", "deberta-v2"])
def test_pretraining_a_headless_checkpoint_learns_the_masked_tokens(tmp_path, monkeypatch, architecture):
    monkeypatch.setenv("FOLDSTACK_CHECKPOINT_SECONDS", "0.1")
    backbone = tiny.save_encoder(tmp_path / "backbone", architecture, layer_count=1)
    output_directory, run = tmp_path / "pretrained", RuntimeOptions(scratch_directory=tmp_path / "scratch")
    options = {"backbone": str(backbone), "epochs": 10, "batch_size": 4, "learning_rate": 1e-2, "masked": 0.3}
    prepare_asset(
        "pretrain", options, Rows.from_columns({"text": ["a a a a a a a a"] * 7 + [""]}), output_directory, run
    )
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(output_directory)
    language_model = transformers.AutoModelForMaskedLM.from_pretrained(output_directory)
    with torch.no_grad():
        logits = language_model(torch.tensor([tokenizer.encode("a [MASK]")]))[0]
    assert tokenizer.decode(logits[0, 2].argmax()) == "a"
    assert np.isfinite(fit_predict(*create_case(output_directory, epochs=0.1))).all()
