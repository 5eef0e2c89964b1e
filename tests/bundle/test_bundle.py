"""Prediction and verification, on the format-1 regression fixture, which has every built-in kind."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file

import foldstack
from foldstack.bundle.inference import InferenceEngine
from foldstack.bundle.reading import read_bundle
from foldstack.bundle.serialization import compute_manifest_checksum
from foldstack.config.models import MODEL_KINDS
from foldstack.errors import FoldstackError
from foldstack.models.network import NetworkModel
from foldstack.nn import int8

FIXTURE_DIRECTORY = Path(__file__).parent / "format-1/regression"
TEST, PROMPTS, EXPECTED = (
    pd.read_csv(FIXTURE_DIRECTORY / f"{name}.csv") for name in ("test", "prompts", "predictions")
)
TARGETS = ["content", "wording"]
BF16_TOLERANCE = 0.003
"""The frozen encoder computes in bf16 on some processors."""


@pytest.fixture(scope="module")
def predictor():
    return foldstack.load(FIXTURE_DIRECTORY / "bundle", threads=1)


@pytest.fixture
def bundle(tmp_path):
    """The directory of a copy that the test may modify."""
    return (FIXTURE_DIRECTORY / "bundle").copy(tmp_path / "bundle")


def predict_scores(manifest, **options):
    return InferenceEngine(manifest, 1, "cpu", **options).predict_scores(build_input_columns())


def build_input_columns():
    table = TEST.merge(PROMPTS)
    return {"text": table.text.tolist(), "passage": table.prompt_text.tolist()}


def test_a_format_1_bundle_with_every_kind_predicts_a_frame_as_its_release_did(predictor):
    models = read_bundle(FIXTURE_DIRECTORY / "bundle", trust_code=False).models.values()
    assert {model.settings["kind"] for model in models} == MODEL_KINDS.keys() - {"external"}
    predictions = predictor.predict(TEST, join=PROMPTS)
    pd.testing.assert_frame_equal(predictions, EXPECTED, check_dtype=False, atol=BF16_TOLERANCE)


def test_two_models_on_one_backbone_store_it_once():
    assert len(list(FIXTURE_DIRECTORY.glob("bundle/**/model.safetensors"))) == 1


def test_predictions_keep_the_frames_index_and_need_no_id_or_join(predictor):
    frame = TEST.merge(PROMPTS).iloc[[7, 2]][["text", "prompt_text"]]
    predictions = predictor.predict(frame)
    assert predictions.index.tolist() == [7, 2]
    np.testing.assert_allclose(predictions[TARGETS], EXPECTED.loc[[7, 2], TARGETS], atol=BF16_TOLERANCE)


def test_an_empty_frame_returns_an_empty_frame(predictor):
    assert predictor.predict(TEST.head(0), join=PROMPTS).shape == (0, 3)


def test_models_read_the_passage_from_the_joined_table(predictor):
    predictions = predictor.predict(TEST, join=PROMPTS.assign(prompt_text="Volcanoes erupt when the pressure builds."))
    assert np.abs(predictions[TARGETS] - EXPECTED[TARGETS]).max(axis=None) > 0.05
    with pytest.raises(FoldstackError, match=r'no column "prompt_text".*join a table'):
        predictor.predict(TEST)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_a_file_streams_in_batches_without_reloading_weights(predictor, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr("foldstack.bundle.predictor.STREAM_BATCH_ROW_COUNT", 5)
    monkeypatch.delattr(NetworkModel, "restore_weights")
    TEST.to_csv(tmp_path / "new.csv.gz", sep=";", index=False, encoding="utf-16")
    output_path = tmp_path / f"scored{suffix}"
    PROMPTS.to_parquet(prompts_path := tmp_path / "prompts.parquet")
    row_count = predictor.predict_file(tmp_path / "new.csv.gz", output_path, join=[prompts_path], encoding="utf-16")
    readers = {
        ".csv": pd.read_csv,
        ".xlsx": lambda path: pd.read_excel(path, engine="calamine"),
        ".parquet": pd.read_parquet,
    }
    assert row_count == len(TEST)
    pd.testing.assert_frame_equal(readers[suffix](output_path), EXPECTED, check_dtype=False, atol=BF16_TOLERANCE)


def test_weights_over_the_memory_budget_produce_the_same_scores():
    manifest, columns = read_bundle(FIXTURE_DIRECTORY / "bundle", trust_code=False), build_input_columns()
    reloading_engine = InferenceEngine(manifest, 1, "cpu", memory_budget_bytes=0)
    np.testing.assert_array_equal(reloading_engine.predict_scores(columns), predict_scores(manifest))
    np.testing.assert_array_equal(reloading_engine.predict_scores(columns), reloading_engine.predict_scores(columns))


def test_a_soup_predicts_like_fits_that_all_have_the_mean_weights_of_their_seed(bundle):
    manifest = read_bundle(bundle, trust_code=False)
    network = manifest.models["net"]
    exact_scores, soup_scores = predict_scores(manifest), predict_scores(manifest, soup=True)
    one_fit_per_seed = replace(manifest, models=manifest.models | {"net": replace(network, seed_count=2)})
    np.testing.assert_array_equal(predict_scores(one_fit_per_seed, soup=True), exact_scores)

    weight_paths = [Path(directory, "weights.safetensors") for directory in network.fit_directories]
    first_weights, second_weights = map(load_file, weight_paths)
    mean_weights = {name: (first_weights[name] + second_weights[name]) / 2 for name in first_weights}
    for path in weight_paths:
        save_file(mean_weights, path)
    np.testing.assert_allclose(soup_scores, predict_scores(manifest), atol=2e-6)
    assert np.abs(soup_scores - exact_scores).max() > 2e-5


@pytest.mark.skipif(not int8.is_supported(), reason="int8 requires AVX2")
def test_int8_changes_predictions_slightly(predictor):
    quantized = foldstack.load(FIXTURE_DIRECTORY / "bundle", threads=1, int8=True).predict(TEST, join=PROMPTS)
    assert 0 < np.abs(quantized[TARGETS] - predictor.predict(TEST, join=PROMPTS)[TARGETS]).max(axis=None) < 0.02
    with pytest.raises(FoldstackError, match="only on a CPU"):
        foldstack.load(FIXTURE_DIRECTORY / "bundle", int8=True, device="cuda")


def test_evaluate_returns_the_score_of_the_predictions_and_requires_labels(predictor, tmp_path):
    expected_score = np.sqrt(np.square(EXPECTED[TARGETS] - TEST[TARGETS]).mean()).mean()
    join_paths = [FIXTURE_DIRECTORY / "prompts.csv"]
    evaluation = predictor.evaluate(FIXTURE_DIRECTORY / "test.csv", join=join_paths)
    assert evaluation.score == pytest.approx(expected_score, abs=BF16_TOLERANCE)
    TEST.drop(columns=TARGETS).to_csv(tmp_path / "new.csv", index=False)
    with pytest.raises(FoldstackError, match=r"no labels.*content, wording"):
        predictor.evaluate(tmp_path / "new.csv", join=join_paths)


def test_neither_an_input_nor_the_bundle_is_overwritten(bundle, tmp_path):
    predictor, input_path = foldstack.load(bundle, threads=1), (FIXTURE_DIRECTORY / "test.csv").copy_into(tmp_path)
    with pytest.raises(FoldstackError, match="is an input"):
        predictor.predict_file(input_path, input_path)
    with pytest.raises(FoldstackError, match="inside the bundle"):
        predictor.predict_file(input_path, bundle / "scored.csv")


def test_an_invalid_row_leaves_no_partial_output(predictor, tmp_path):
    TEST.assign(prompt_id=[*TEST.prompt_id[:-1], "unknown"]).to_csv(tmp_path / "new.csv", index=False)
    with pytest.raises(FoldstackError, match='line 13: prompt_id "unknown"'):
        predictor.predict_file(tmp_path / "new.csv", tmp_path / "scored.csv", join=[FIXTURE_DIRECTORY / "prompts.csv"])
    assert [path.name for path in tmp_path.iterdir()] == ["new.csv"]


def find_backbone_weights(bundle):
    return next(bundle.glob("backbone/*/model.safetensors"))


def corrupt_last_byte(path):
    path.write_bytes(path.read_bytes()[:-1] + b"\1")


def replace_manifest_text(bundle, old_text, new_text):
    path = bundle / "manifest.json"
    path.write_text(path.read_text().replace(old_text, new_text))


def update_manifest(bundle, keys, value):
    """Set the entry at the nested `keys` to `value`, and recompute the manifest's checksum."""
    parent = document = json.loads((bundle / "manifest.json").read_text())
    for key in keys[:-1]:
        parent = parent[key]
    parent[keys[-1]] = value
    (bundle / "manifest.json").write_text(json.dumps(document | {"checksum": compute_manifest_checksum(document)}))


def update_network_setting(bundle, key, value):
    update_manifest(bundle, ("contents", "models", "net", "settings", key), value)


def link_weights_outside(bundle):
    path = find_backbone_weights(bundle)
    path.symlink_to(path.move_into(bundle.parent))


@pytest.mark.parametrize(
    ("corrupt_bundle", "expected_message"),
    [
        (lambda bundle: corrupt_last_byte(find_backbone_weights(bundle)), "its checksum"),
        (lambda bundle: find_backbone_weights(bundle).unlink(), "model.safetensors is missing"),
        (lambda bundle: find_backbone_weights(bundle).with_name("adapter_config.json").touch(), "is not listed"),
        (lambda bundle: (bundle / "manifest.json").unlink(), "has no manifest.json"),
        (lambda bundle: (bundle / "manifest.json").write_text('{"format": 1, "con'), "not valid JSON"),
        (lambda bundle: (bundle / "manifest.json").write_text("[]"), "does not conform to format 1"),
        (lambda bundle: update_manifest(bundle, ("contents", "rule", "kind"), "argmax"), "does not conform"),
        (lambda bundle: update_manifest(bundle, ("files",), []), "does not conform"),
        (lambda bundle: update_network_setting(bundle, "kind", None), "does not conform"),
        (lambda bundle: replace_manifest_text(bundle, "wording", "wordinG"), "manifest.json does not match"),
        (lambda bundle: replace_manifest_text(bundle, '"format": 1', '"format": 2'), "format 2.*Upgrade"),
        (lambda bundle: update_manifest(bundle, ("files", "../x"), ""), "outside"),
        (link_weights_outside, "outside"),
        (lambda bundle: update_manifest(bundle, ("contents", "models", "net", "fits"), ["some/fit"]), "outside"),
        (lambda bundle: update_network_setting(bundle, "backbone", "@bundle/../encoder"), "outside"),
        (lambda bundle: update_network_setting(bundle, "backbone", "some/model"), "outside"),
        (lambda bundle: update_network_setting(bundle, "pooling", ["mine.py:Pool"]), "trust_code"),
    ],
)
def test_a_corrupt_or_newer_bundle_is_rejected_with_the_reason(bundle, corrupt_bundle, expected_message):
    corrupt_bundle(bundle)
    with pytest.raises(FoldstackError, match=expected_message):
        foldstack.load(bundle)


def test_hidden_files_and_converted_line_endings_are_not_corruption(bundle):
    find_backbone_weights(bundle).with_name(".DS_Store").touch()
    replace_manifest_text(bundle, "\n", "\r\n")
    assert read_bundle(bundle, trust_code=False).task.targets == tuple(TARGETS)
