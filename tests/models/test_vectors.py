import gzip
import json

import numpy as np
import pytest

from foldstack.data.rows import Rows
from foldstack.errors import FoldstackError
from foldstack.models.base import RuntimeOptions, create_feature_extractor, prepare_asset

VECTORS = {"the": [1, 0], "café": [0.5, -2], "dog": [3, 4], "run": [2.5, 6], "rare": [7, 7]}


def encode_text(vectors):
    return "".join(f"{word} {' '.join(map(str, vector))} \n" for word, vector in vectors.items()).encode()


def encode_binary(vectors, terminator):
    entries = (f"{word} ".encode() + np.array(vector, "<f4").tobytes() for word, vector in vectors.items())
    return b"".join(entry + terminator for entry in entries)


def prepare_vectors(directory, texts, files, **options):
    """Write `files` to `directory`, merge them for `texts`, and return the vector of each word."""
    for name, contents in files.items():
        (directory / name).write_bytes(contents)
    paths = [str(directory / name) for name in files]
    options = {"files": paths, "weights": None, "extra_words": 0, "normalise": True} | options
    prepare_asset("vectors", options, Rows.from_columns({"text": texts}), directory, RuntimeOptions())
    vectors = np.load(directory / "vectors.npy")
    assert vectors.dtype == np.float32
    assert not vectors[0].any()
    return dict(zip(json.loads((directory / "words.json").read_text()), vectors[1:].tolist(), strict=True))


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("glove.txt", encode_text(VECTORS) + b"dog . 9 9\n\n"),
        ("fasttext.vec", b"6 2\n" + encode_text(VECTORS) + b"\xc3 1 1\n"),
        ("google.bin", b"5 2\n" + encode_binary(VECTORS, b"\n")),
        ("gensim.bin", b"5 2\n" + encode_binary(VECTORS, b"")),
    ],
    ids=["glove", "fasttext", "google", "gensim"],
)
def test_every_format_yields_the_training_words_and_extra_words(tmp_path, name, contents, is_compressed):
    files = {f"{name}.gz": gzip.compress(contents)} if is_compressed else {name: contents}
    vectors = prepare_vectors(tmp_path, ["café dog unheard"], files, extra_words=1)
    assert vectors == {word: VECTORS[word] for word in ("café", "dog", "the")}


def test_word_vector_is_the_weighted_mean_over_the_files_that_contain_it(tmp_path):
    files = {"a.txt": b"cat 1 1\ndog 4 0\nthe 8 8\n", "b.txt": b"the 0 4\nDog 0 8\n"}
    vectors = prepare_vectors(tmp_path, ["cat dog"], files, weights=[3, 1], extra_words=1)
    assert vectors == {"cat": [1, 1], "dog": [3, 2], "the": [6, 7]}


def test_coverage_is_reported_with_and_without_normalization(tmp_path):
    prepare_vectors(tmp_path, ["the dog runs", "the Dog?"], {"a.txt": encode_text(VECTORS)})
    assert (tmp_path / "summary.txt").read_text() == (
        "The vectors cover 60.0% of the words (50.0% of the distinct words) without normalization,"
        " and 83.3% of the words (80.0% of the distinct words) with it.\n"
    )


def test_word_ids_index_the_vectors_and_an_empty_text_gets_the_unknown_id(tmp_path):
    prepare_vectors(tmp_path, ["dog run"], {"a.txt": encode_text(VECTORS)}, extra_words=1)
    extractor = create_feature_extractor("word_ids", {"vectors": str(tmp_path), "normalise": True}, RuntimeOptions())
    ids, empty_ids = extractor.extract_columns(Rows.from_columns({"text": ["The dogs rare", " "]}))["ids"].to_pylist()
    assert np.load(tmp_path / "vectors.npy")[ids].tolist() == [VECTORS["the"], VECTORS["dog"], [0, 0]]
    assert empty_ids == [0]


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"a.txt": b"the 1 2\ndog 1\n"}, {}, "a.txt: line 2 is not a word followed by 2 numbers"),
        ({"a.txt": b"the 1 2\ndog 1 nan\n"}, {}, '"dog" is not finite'),
        ({"a.txt": b""}, {}, "a.txt: line 1"),
        ({"a.txt.gz": b"dog 1 2\n"}, {}, "a.txt.gz: Not a gzipped file"),
        ({"a.bin": b"\xba\x16O/"}, {}, "word2vec header is missing"),
        ({"a.bin": b"9 2\n" + encode_binary(VECTORS, b"")}, {}, "ends after 5 of its 9 words"),
        ({"a.txt": b"dog 1 2\n", "b.txt": b"dog 1 2 3\n"}, {}, "a.txt has 2, b.txt has 3"),
        ({"a.txt": b"dog 1 2\n"}, {"weights": [1, 2]}, "one weight per file"),
        ({"a.txt": b"Hund 1 2\n"}, {"extra_words": 5}, "No word of the training texts"),
    ],
)
def test_invalid_files_are_rejected_with_their_name_and_the_cause(tmp_path, files, options, message):
    with pytest.raises(FoldstackError, match=message):
        prepare_vectors(tmp_path, ["dog"], files, **options)
