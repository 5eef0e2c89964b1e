import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldstack.data.rows import Examples, Rows
from foldstack.models.base import RuntimeOptions, create_feature_extractor
from foldstack.models.tabular.target_encoding import WordTargetEncoder
from foldstack.text.word_traits import TAG_IDS, TRAIT_CARDINALITIES
from tests.tiny_tagger import save_tagger


@pytest.fixture(scope="module")
def extractor(tmp_path_factory):
    tagger_directory = save_tagger(tmp_path_factory.mktemp("nltk"))
    return create_feature_extractor("words", {"tagger": str(tagger_directory)}, RuntimeOptions())


def extract_rows(extractor, texts):
    columns = extractor.extract_columns(Rows.from_columns({"text": texts}, per_word=True))
    return Rows.from_columns({"text": texts} | columns, per_word=True)


def fit_encoder(texts, labels):
    rows = Rows.from_columns({"text": texts}, per_word=True)
    return WordTargetEncoder.fit_transform(Examples(rows, np.float32(labels)[:, None], np.ones(rows.units, np.float32)))


def test_traits_encode_tag_capitalization_and_position(extractor):
    matrix = extract_rows(extractor, ["The red pen\nA PEN"]).matrix("traits")
    traits = dict(zip(TRAIT_CARDINALITIES, matrix.T.tolist(), strict=True))
    assert traits["tag"][:3] == [TAG_IDS["DT"], TAG_IDS["JJ"], TAG_IDS["NN"]]
    assert traits["capital"] == [1, 0, 0, 1, 1]
    assert traits["upper"] == traits["seen_before"] == [0, 0, 0, 0, 1]
    assert traits["starts_line"] == [1, 0, 0, 1, 0]
    assert traits["first_line"] == [1, 1, 1, 0, 0]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.text(st.sampled_from("aZ9•中- \n\u00a0"), max_size=40))
def test_traits_are_in_range_and_values_are_finite_and_independent_of_other_rows(extractor, text):
    single_row, two_rows = extract_rows(extractor, [text]), extract_rows(extractor, ["word " * 600 + "end", text])
    traits = two_rows.matrix("traits")
    assert ((traits >= 0) & (traits < list(TRAIT_CARDINALITIES.values()))).all()
    assert np.isfinite(single_row.matrix("values")).all()
    assert np.array_equal(single_row.matrix("values"), two_rows[1:].matrix("values"))


def test_target_encoding_of_a_training_row_excludes_its_labels():
    texts, labels = ["key fact here", "the key fact"] * 15, np.random.default_rng(0).random(90)
    _, original_features = fit_encoder(texts, labels)
    _, changed_features = fit_encoder(texts, np.r_[1 - labels[:3], labels[3:]])
    assert np.array_equal(original_features[:3], changed_features[:3])
    assert not np.array_equal(original_features[3:6], changed_features[3:6])


def test_target_encoding_is_the_smoothed_mean_minus_the_global_mean():
    encoder, _ = fit_encoder(["Key a", "key b key"], [1, 0, 1, 0, np.nan])
    seen_word, unseen_word = encoder.transform(Rows.from_columns({"text": ["KEY zebra"]}, per_word=True))
    assert (seen_word[0], seen_word[2]) == (2, (0.5 + 0.5) / (2 + 2))
    assert (unseen_word[0], unseen_word[2]) == (0, 0)
