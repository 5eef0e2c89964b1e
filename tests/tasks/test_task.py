import json

import numpy as np
import pytest

from foldstack.errors import FoldstackError
from foldstack.tasks.task import Task

REGRESSION = Task("regression", ("y",))
BINARY = Task("binary", ("y",), (("no", "yes"),))
MULTICLASS = Task("multiclass", ("y",), (("a", "b"),))
MULTILABEL = Task("multilabel", ("x", "y"), (("0", "1"), ("no", "yes")))
WORDS = Task("words", ("score",))


@pytest.mark.parametrize(
    ("task", "link", "outputs", "has_binary_labels"),
    [
        (REGRESSION, "identity", ("y",), False),
        (BINARY, "sigmoid", ("y",), True),
        (MULTICLASS, "softmax", ("a", "b"), False),
        (MULTILABEL, "sigmoid", ("x", "y"), True),
        (WORDS, "sigmoid", ("score",), False),
    ],
)
def test_each_task_describes_its_outputs(task, link, outputs, has_binary_labels):
    assert (task.link, task.outputs, task.has_binary_labels) == (link, outputs, has_binary_labels)


def test_the_stored_form_has_fixed_keys_and_round_trips():
    stored = '{"name": "binary", "targets": ["y"], "classes": [["no", "yes"]]}'
    assert json.dumps(BINARY.to_dict()) == stored
    assert Task.from_dict(json.loads(stored)) == BINARY


def test_only_probabilities_are_clipped_and_only_exclusive_classes_are_rescaled():
    scores = np.array([[0.25, 3.0]])
    np.testing.assert_array_equal(REGRESSION.normalize_scores(scores), scores)
    np.testing.assert_allclose(MULTILABEL.normalize_scores(scores), [[0.25, 1]], rtol=1e-6)
    np.testing.assert_allclose(MULTICLASS.normalize_scores(scores), [[0.2, 0.8]], rtol=1e-6)


def test_external_scores_must_be_probabilities_except_for_regression():
    REGRESSION.validate_scores(np.array([[1.5]]), "oof.csv")
    BINARY.validate_scores(np.array([[0], [1], [np.nan]]), "oof.csv")
    with pytest.raises(FoldstackError, match=r"oof\.csv has scores outside 0 to 1, such as 1\.5"):
        BINARY.validate_scores(np.array([[0.5], [1.5]]), "oof.csv")
