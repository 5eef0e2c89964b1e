"""The methods through which the planner queries a model kind."""

import subprocess
import sys

import pytest

from foldstack.config.base import Feature
from foldstack.config.estimates import ResourceEstimate, TableSize, estimate_feature
from foldstack.config.models import MODEL_KINDS, get_settings_class
from foldstack.errors import FoldstackError
from foldstack.models.registry import MODEL_CLASSES

BACKBONE_CONFIG = {"model_type": "bert", "hidden_size": 100, "num_hidden_layers": 4, "vocab_size": 1200}
"""480,000 weights in the layers and 120,000 in the embeddings: 2.4 MB."""
TABLE = TableSize(row_count=1000, character_counts={"text": 388_000}, output_count=4)
"""100,000 tokens."""
TRANSFORMER = {"kind": "transformer", "backbone": "encoder"}


class FakeAssets:
    """Resolves every name to itself. Only `encoder` is a backbone."""

    has_grouped_folds = False

    def resolve_backbone(self, name, revision=None):
        return name

    resolve_code = resolve_backbone

    def resolve_preparation(self, name, **options):
        return name

    def get_backbone_config(self, reference):
        return BACKBONE_CONFIG if reference == "encoder" else None


def create_settings(**settings):
    return get_settings_class(settings["kind"]).model_validate(settings)


def estimate_training(**settings):
    return create_settings(**settings).resolve_references(FakeAssets()).estimate_training(FakeAssets(), TABLE)


def test_a_transformer_estimate_matches_a_worked_example():
    # Operations: 100,000 tokens x 480,000 weights x (6 for each of 2 epochs + 2 for validation).
    # Memory in MB: 1100 for torch + 2 x 2.4 for weights + 128 for activations + 9.6 for AdamW + 3.1 for the text.
    expected = ResourceEstimate(True, True, True, memory_mb=1245, operation_count=1e5 * 480_000 * 14)
    assert estimate_training(**TRANSFORMER) == expected


@pytest.mark.parametrize("overrides", [{"frozen_layers": 2}, {"gradient_checkpointing": True}, {"batch_size": 4}])
def test_memory_saving_settings_reduce_the_memory_estimate(overrides):
    assert estimate_training(**TRANSFORMER, **overrides).memory_mb < estimate_training(**TRANSFORMER).memory_mb


@pytest.mark.parametrize("settings", [{"kind": "lightgbm"}, {"kind": "a.py:A"}, TRANSFORMER | {"kind": "frozen"}])
def test_training_without_a_network_requests_no_gpu(settings):
    estimate = estimate_training(**settings)
    assert (estimate.uses_gpu, estimate.uses_torch, estimate.is_parallel) == (False, False, True)


@pytest.mark.parametrize(("name", "uses_gpu"), [("tokens", False), ("embedding", True)])
def test_a_feature_requests_a_gpu_only_if_it_runs_the_backbone(name, uses_gpu):
    assert estimate_feature(Feature(name, {"backbone": "encoder"}), FakeAssets(), TABLE).uses_gpu == uses_gpu


@pytest.mark.parametrize("pretraining", [None, {"epochs": 1}])
def test_resolving_a_transformer_checks_its_backbone(pretraining):
    with pytest.raises(FoldstackError, match="frozen_layers is 4, but the backbone has 4 layers"):
        create_settings(**TRANSFORMER, frozen_layers=4, pretraining=pretraining).resolve_references(FakeAssets())


def test_only_an_external_model_has_prediction_files():
    assert [kind for kind, settings_class in MODEL_KINDS.items() if not settings_class.is_trainable] == ["external"]
    assert create_settings(kind="external", oof="a").prediction_files == {"train": "a"}
    assert create_settings(kind="external", oof="a", test="b").prediction_files == {"train": "a", "test": "b"}
    assert create_settings(kind="tfidf").prediction_files == {}


def test_every_trainable_built_in_kind_has_an_implementation():
    assert {kind for kind, settings in MODEL_KINDS.items() if settings.is_trainable} == set(MODEL_CLASSES)


def test_settings_import_no_numeric_library():
    code = "import sys, foldstack.config.loading; print(*sys.modules)"
    imported_modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not imported_modules & {"numpy", "pandas", "pyarrow", "torch"}
