"""Storing and loading NLTK's tagger, whatever the files' mode, owner or container."""

import os
import runpy
import shutil
from pathlib import Path

import nltk
import pytest

from foldstack.data.rows import Rows
from foldstack.errors import FoldstackError
from foldstack.models.base import RuntimeOptions, create_feature_extractor
from foldstack.text.word_traits import TAG_IDS, TRAIT_CARDINALITIES
from tests.tiny_tagger import save_tagger

SCRIPT = Path(__file__).parents[2] / "scripts/tagger.py"
TAGGER = "averaged_perceptron_tagger_eng"
TEXT = "The small pen runs in Paris"
EXPECTED_TAGS = [TAG_IDS[tag] for tag in ("DT", "JJ", "NN", "VBZ", "IN", "NNP")]


@pytest.fixture(autouse=True)
def data_directory(tmp_path, monkeypatch):
    """NLTK's only data path, under Ubuntu's default umask. Downloading fails."""
    monkeypatch.setattr(nltk.data, "path", [str(tmp_path / "nltk_data")])
    monkeypatch.setattr(nltk, "download", lambda *_, **__: False)
    previous_umask = os.umask(0o002)
    yield tmp_path / "nltk_data"
    os.umask(previous_umask)


def store_tagger(tmp_path):
    (output_directory := tmp_path / "stored").mkdir()
    runpy.run_path(str(SCRIPT))["main"](output_directory, RuntimeOptions())
    return output_directory


def compute_tags(tagger_directory):
    extractor = create_feature_extractor("words", {"tagger": str(tagger_directory)}, RuntimeOptions())
    columns = extractor.extract_columns(Rows.from_columns({"text": [TEXT]}, per_word=True))
    traits = Rows.from_columns({"text": [TEXT]} | columns, per_word=True).matrix("traits")
    return traits[:, list(TRAIT_CARDINALITIES).index("tag")].tolist()


def test_a_group_writable_tagger_is_stored_and_loaded(tmp_path, data_directory):
    save_tagger(data_directory)
    stored_directory = store_tagger(tmp_path)
    assert [path.stat().st_mode & 0o777 for path in stored_directory.iterdir()] == [0o664] * 3
    assert compute_tags(stored_directory) == EXPECTED_TAGS


@pytest.mark.skipif(os.geteuid() != 0, reason="Changing a file's owner requires root.")
def test_a_tagger_that_another_account_owns_is_loaded(tmp_path):
    directory = save_tagger(tmp_path / "bundle")
    for path in (directory, *directory.iterdir()):
        path.chmod(0o755)
        os.chown(path, 1000, 1000)
    assert compute_tags(directory) == EXPECTED_TAGS


@pytest.mark.parametrize(("archive", "root", "member"), [(f"taggers/{TAGGER}", "taggers", TAGGER), ("taggers", "", "")])
def test_a_zipped_tagger_is_stored(tmp_path, data_directory, archive, root, member):
    save_tagger(tmp_path / "source")
    shutil.make_archive(data_directory / archive, "zip", tmp_path / "source" / root, member or "taggers")
    assert compute_tags(store_tagger(tmp_path)) == EXPECTED_TAGS


def test_an_incomplete_tagger_is_downloaded_to_a_directory_that_nltk_accepts(tmp_path, data_directory, monkeypatch):
    def download_package(name, download_dir, quiet):
        return name == TAGGER and nltk.pathsec.is_private_dir(download_dir) and save_tagger(Path(download_dir))

    next(save_tagger(data_directory).iterdir()).unlink()
    monkeypatch.setattr(nltk, "download", download_package)
    assert compute_tags(store_tagger(tmp_path)) == EXPECTED_TAGS


def test_a_failed_download_names_the_offline_alternative(tmp_path):
    with pytest.raises(FoldstackError, match=r"could not be downloaded.*NLTK_DATA=DIR"):
        store_tagger(tmp_path)


def test_a_corrupt_archive_is_reported(tmp_path, data_directory):
    (data_directory / "taggers").mkdir(parents=True)
    (data_directory / "taggers" / f"{TAGGER}.zip").write_text("truncated")
    with pytest.raises(FoldstackError, match="nltk_data cannot be read"):
        store_tagger(tmp_path)
