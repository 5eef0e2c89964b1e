"""Selecting a bundle's models, copying their directories, and publishing the bundle."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from foldstack.bundle.manifest import BundledModel, BundleManifest
from foldstack.bundle.reading import read_bundle
from foldstack.bundle.writing import collect_required_models, mask_unweighted_members, publish_bundle, write_bundle
from foldstack.ensemble.blend import Blend
from foldstack.errors import FoldstackError
from foldstack.scoring.decision_rule import DecisionRule
from foldstack.tasks.task import Task

FIXTURE_BUNDLES = sorted(Path(__file__).with_name("format-1").resolve().glob("*/bundle"))


def list_files(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())


@pytest.fixture
def sources(tmp_path):
    """A store whose paths differ from the bundle's. The path of the unused fit is a string prefix of the other's."""
    store_directory = tmp_path / "store"
    for name in (
        "train/model=a/fold=0/seed=0/ab/model/weights.bin",
        "train/model=a/fold=0/seed=0/ab/model/job.json",
        "train/model=a/fold=0/seed=0/ab/oof.npy",
        "train/model=a/fold=0/seed=0/a/model/weights.bin",
        "code/cd/mine.py",
        "code/cd/imported.py",
        "code/cd/job.json",
        "code/cd/__pycache__/mine.pyc",
    ):
        (store_directory / name).parent.mkdir(parents=True, exist_ok=True)
        (store_directory / name).write_text(name)
    return {
        "train/a": store_directory / "train/model=a/fold=0/seed=0/a",
        "train/ab": store_directory / "train/model=a/fold=0/seed=0/ab",
        "code/cd": store_directory / "code/cd",
    }


@pytest.fixture
def manifest(sources):
    model = BundledModel({"kind": f"{sources['code/cd']}/mine.py:Mine"}, (f"{sources['train/ab']}/model",), (), {}, ())
    return BundleManifest(Task("regression", ("y",)), {}, None, {}, {"a": model}, ("a",), None, DecisionRule("scores"))


@pytest.mark.parametrize("fixture_bundle", FIXTURE_BUNDLES, ids=lambda path: path.parent.name)
def test_a_new_manifest_has_exactly_the_keys_and_values_of_format_1(fixture_bundle, tmp_path):
    fixture_sources = {path.relative_to(fixture_bundle).as_posix(): path for path in fixture_bundle.glob("*/*")}
    write_bundle(tmp_path, read_bundle(fixture_bundle, trust_code=True), fixture_sources, excluded_names=())
    actual_text, expected_text = ((path / "manifest.json").read_text() for path in (tmp_path, fixture_bundle))
    if fixture_bundle.parent.name == "regression":  # It predates the optional keys `metric` and `seeds`.
        actual, expected = json.loads(actual_text), json.loads(expected_text)
        expected["contents"]["metric"] = None
        for model in expected["contents"]["models"].values():
            model["seeds"] = 1
        assert actual | {"checksum": None} == expected | {"checksum": None}
    else:
        assert actual_text == expected_text


def test_only_referenced_directories_are_copied_to_their_bundle_locations(manifest, sources, tmp_path):
    (directory := tmp_path / "bundle").mkdir()
    write_bundle(directory, manifest, sources, excluded_names={"job.json"})
    assert list_files(directory) == [
        "code/cd/imported.py",
        "code/cd/mine.py",
        "manifest.json",
        "train/ab/model/job.json",
        "train/ab/model/weights.bin",
    ]
    stored_model = json.loads((directory / "manifest.json").read_text())["contents"]["models"]["a"]
    assert stored_model["settings"] == {"kind": "@bundle/code/cd/mine.py:Mine"}
    assert stored_model["fits"] == ["@bundle/train/ab/model"]


def test_publishing_moves_the_link_and_never_rewrites_a_bundle(manifest, sources, tmp_path):
    bundles_directory = tmp_path / "bundles"
    for key, metric_name in (("first", "rmse"), ("second", "mae"), ("first", "qwk")):
        publish_bundle(bundles_directory, key, replace(manifest, metric_name=metric_name), sources, ())
        assert (bundles_directory / "latest").readlink() == Path(key)
    assert read_bundle(bundles_directory / "first", trust_code=True).metric_name == "rmse"
    assert read_bundle(bundles_directory / "second", trust_code=True).metric_name == "mae"


def test_publishing_reclaims_the_temporary_directory_of_a_killed_job(manifest, sources, tmp_path):
    (stale_directory := tmp_path / "bundles/.foldstack/draft/train/stale").mkdir(parents=True)
    (stale_directory / "weights.bin").touch()
    publish_bundle(tmp_path / "bundles", "key", manifest, sources, ())
    assert not list(tmp_path.glob("bundles/**/stale"))


def test_a_corrupt_existing_bundle_does_not_become_latest(manifest, sources, tmp_path):
    for key in ("first", "second"):
        publish_bundle(tmp_path / "bundles", key, manifest, sources, ())
    (tmp_path / "bundles/first/code/cd/mine.py").unlink()
    with pytest.raises(FoldstackError, match=r"mine\.py is missing"):
        publish_bundle(tmp_path / "bundles", "first", manifest, sources, ())
    assert (tmp_path / "bundles/latest").readlink() == Path("second")


def test_publishing_does_not_replace_the_users_files(manifest, sources, tmp_path):
    (tmp_path / "latest").write_text("notes")
    with pytest.raises(FoldstackError, match="latest is not a link"):
        publish_bundle(tmp_path, "key", manifest, sources, ())
    with pytest.raises(FoldstackError, match="which is a file"):
        publish_bundle(tmp_path / "latest", "key", manifest, sources, ())
    assert (tmp_path / "latest").read_text() == "notes"


def test_an_unweighted_member_is_omitted_unless_a_stacker_reads_it():
    model = BundledModel({"kind": "transformer", "loss": "mine.py:loss"}, (), (), {}, ())
    models = {"stacker": replace(model, inputs=("input",)), "input": model, "unused": model, "imported": None}
    members = mask_unweighted_members(list(models), Blend("greedy", ((1, 0, 0, 0),)))
    required_models = collect_required_models(members, models)
    assert list(required_models) == ["input", "stacker"]
    assert required_models["input"].settings == {"kind": "transformer"}
    members = mask_unweighted_members(list(models), Blend("greedy", ((1, 0, 0, 0), (0, 0, 0, 1))))
    with pytest.raises(FoldstackError, match='"imported", which is external'):
        collect_required_models(members, models)
