import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge

from foldstack.data.rows import Examples
from foldstack.errors import FoldstackError
from foldstack.models import tfidf
from foldstack.models.base import RuntimeOptions, create_model
from foldstack.models.featurize import Featurizer
from foldstack.tasks.task import Task

WORDS = ["river", "rivers", "stone", "stony", "Cloud", "loud", "green", "screen"]


def fit_predict(texts, labels, train_indices, **settings):
    model = create_model({"kind": "tfidf"} | settings, Task("regression", ("y",)), RuntimeOptions())
    features = model.settings.get_features(None, per_word=False, training=True)
    rows = Featurizer(False, RuntimeOptions()).build_rows({"text": texts}, (), features)
    model.fit([Examples(rows, np.float32(labels)[:, None], np.ones(len(rows), np.float32))[train_indices]], 0)
    return model.predict(rows)[:, 0]


@pytest.mark.parametrize(
    ("settings", "vectorizer_options"),
    [
        ({"character_ngrams": 0}, {"ngram_range": (1, 2)}),
        ({"word_ngrams": 0}, {"analyzer": "char_wb", "ngram_range": (3, 4)}),
    ],
)
def test_predictions_match_scikit_learn_tfidf_fitted_on_the_training_rows(settings, vectorizer_options, monkeypatch):
    monkeypatch.setattr(tfidf, "ROWS_PER_BLOCK", 16)
    generator = np.random.default_rng(0)
    texts = [" ".join(generator.choice(WORDS, generator.integers(9))) for _ in range(80)]
    labels, train_indices = generator.normal(size=80), generator.permutation(80)[:50]
    vectorizer = TfidfVectorizer(min_df=2, sublinear_tf=True, **vectorizer_options)
    matrix = vectorizer.fit([texts[index] for index in train_indices]).transform(texts)
    expected = Ridge(alpha=2).fit(matrix[train_indices], labels[train_indices]).predict(matrix)
    assert fit_predict(texts, labels, train_indices, alpha=2, **settings) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("texts", [[""] * 6, list("abcdef")])
def test_texts_without_common_ngrams_get_the_mean_label(texts):
    assert fit_predict(texts, np.arange(6), np.arange(6)) == pytest.approx(2.5)


def test_model_without_ngrams_is_rejected():
    with pytest.raises(FoldstackError, match="has no features"):
        fit_predict(["a"], [0], np.arange(1), word_ngrams=0, character_ngrams=0)
