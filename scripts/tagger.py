"""Stores NLTK's part-of-speech tagger, from NLTK's data path or else from the network."""

import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from importlib.resources.abc import Traversable
from pathlib import Path

import nltk

from foldstack.errors import FoldstackError
from foldstack.execution.runner import run_job
from foldstack.models.base import RuntimeOptions

TAGGER = "averaged_perceptron_tagger_eng"


def main(output_directory: Path, runtime: RuntimeOptions) -> None:
    if _copy_tagger(nltk.data.path, output_directory):
        return
    # NLTK downloads only into a directory that no other account can write to, and the store's mode follows the umask.
    with tempfile.TemporaryDirectory() as download_directory:
        is_downloaded = nltk.download(TAGGER, download_dir=download_directory, quiet=True)
        if not (is_downloaded and _copy_tagger([download_directory], output_directory)):
            raise FoldstackError(
                f"NLTK's tagger could not be downloaded. Run `python -m nltk.downloader -d DIR {TAGGER}` on a machine "
                "with a network, and set NLTK_DATA=DIR."
            )


def _copy_tagger(data_paths: Iterable[str], output_directory: Path) -> bool:
    """Copy the first complete tagger under `data_paths`, and return whether there is one.

    The files are JSON data, so their owner and mode do not matter. `nltk.data.find` skips group-writable ones.
    """
    file_names = nltk.PerceptronTagger(load=False).param_files()
    for data_path in data_paths:
        try:
            for directory in _iter_tagger_directories(Path(data_path)):
                if all((directory / name).is_file() for name in file_names):
                    for name in file_names:
                        (output_directory / name).write_bytes((directory / name).read_bytes())
                    return True
        except (PermissionError, zipfile.BadZipFile) as error:
            raise FoldstackError(
                f"NLTK's tagger in {data_path} cannot be read ({error}). Replace it, or set NLTK_DATA to another copy."
            ) from None
    return False


def _iter_tagger_directories(data_path: Path) -> Iterator[Traversable]:
    """Yield the locations that NLTK searches under `data_path`, which is a directory or a zip archive."""
    yield data_path / "taggers" / TAGGER
    members_by_archive = {
        data_path / "taggers" / f"{TAGGER}.zip": f"{TAGGER}/",
        data_path / "taggers.zip": f"taggers/{TAGGER}/",
        data_path: f"taggers/{TAGGER}/",
    }
    yield from (zipfile.Path(archive, member) for archive, member in members_by_archive.items() if archive.is_file())


if __name__ == "__main__":
    run_job(globals()["snakemake"], main)
