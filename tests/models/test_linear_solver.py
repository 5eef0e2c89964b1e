import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from foldstack.data.rows import Examples, Rows
from foldstack.models.linear_solver import fit_coefficients
from foldstack.models.links import apply_inverse_link, apply_link


def create_examples(labels, weights=1.0):
    rows = Rows.from_columns({"text": [""] * len(labels)})
    return Examples(rows, np.float32(labels), np.full(len(labels), weights, np.float32))


def fit_stages(link, alpha, *stages):
    """Each of `stages` is (matrix, labels) or (matrix, labels, weights)."""
    return fit_coefficients([(matrix, create_examples(*arguments)) for matrix, *arguments in stages], link, alpha, 1)


def predict_scores(coefficients, matrix, link):
    return apply_inverse_link(coefficients.predict_raw(matrix), link)


def sample_normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])
def test_ridge_solves_the_weighted_normal_equations(to_matrix):
    x, y, weights = sample_normal(50, 3), sample_normal(50, 2, seed=1), np.linspace(0.5, 2, 50)
    design = np.c_[x, np.ones(50)]
    solution = np.linalg.solve(design.T * weights @ design + np.diag([7, 7, 7, 0]), design.T * weights @ y)
    coefficients = fit_stages("identity", 7, (to_matrix(x), y, weights))
    assert coefficients.predict_raw(to_matrix(x)) == pytest.approx(design @ solution, abs=1e-3)


@pytest.mark.parametrize("class_count", [2, 4])
def test_probabilities_for_hard_labels_match_scikit_learn(class_count):
    x = sample_normal(200, 4)
    y = (x + sample_normal(200, 4, seed=1))[:, :class_count].argmax(axis=1)
    scores = predict_scores(fit_stages("softmax", 2, (x, np.eye(class_count)[y])), x, "softmax")
    assert scores == pytest.approx(LogisticRegression(alpha=2).fit(x, y).predict_proba(x), abs=5e-3)


@pytest.mark.parametrize("link", ["sigmoid", "softmax"])
def test_soft_labels_of_a_linear_teacher_are_recovered(link):
    x = sample_normal(300, 4)
    soft_labels = apply_inverse_link(x @ sample_normal(4, 3, seed=1), link)
    assert predict_scores(fit_stages(link, 1e-3, (x, soft_labels)), x, link) == pytest.approx(soft_labels, abs=5e-3)


def test_class_without_rows_gets_negligible_probability():
    x = sample_normal(60, 2)
    scores = predict_scores(fit_stages("softmax", None, (x, np.eye(3)[2 * (x[:, 0] > 0)])), x, "softmax")
    assert scores[:, 1].max() < 0.01
    assert (scores.argmax(axis=1) == 2 * (x[:, 0] > 0)).mean() > 0.9


def test_selected_alpha_is_large_for_noise_and_small_for_signal():
    x, true_weights = sample_normal(100, 40), sample_normal(40, 1, seed=1)
    assert fit_stages("identity", None, (x, sample_normal(100, 1, seed=2))).predict_raw(x).std() < 0.2
    assert fit_stages("identity", None, (x, x @ true_weights)).weights == pytest.approx(true_weights, abs=0.02)


@pytest.mark.parametrize("link", ["identity", "sigmoid", "softmax"])
def test_small_second_stage_retains_the_first_stage_fit(link):
    true_weights = sample_normal(30, 3, seed=1) / 4
    first_x, second_x, test_x = np.split(sample_normal(1000, 30), [800, 820])
    stages = [(x, apply_inverse_link(x @ true_weights, link)) for x in (first_x, second_x)]

    def compute_test_error(*stages):
        scores = predict_scores(fit_stages(link, 0.1, *stages), test_x, link)
        return np.abs(scores - apply_inverse_link(test_x @ true_weights, link)).mean()

    assert compute_test_error(*stages) < compute_test_error(stages[1]) / 2


@pytest.mark.parametrize("link", ["identity", "sigmoid", "softmax"])
def test_link_functions_round_trip_and_do_not_overflow(link):
    scores = np.array([[0.1, 0.2, 0.7]])
    assert apply_inverse_link(apply_link(scores, link), link) == pytest.approx(scores)
    assert np.isfinite(apply_inverse_link(np.float32([[-1e4, 1e4]]), link)).all()
    assert np.isfinite(apply_link(np.float32([[0, 1]]), link)).all()
