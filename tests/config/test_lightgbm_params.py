"""A `lightgbm` model's `params` are validated when the config is read."""

import lightgbm as lgb
import pytest

from foldstack.config.lightgbm_params import CANONICAL_NAMES
from foldstack.config.loading import parse_config
from foldstack.errors import FoldstackError
from foldstack.models.base import RuntimeOptions, create_model
from foldstack.tasks.task import Task


def parse_params(params, task="binary"):
    data = {"train": "train.csv", "text": "text", "targets": "label"}
    config = {"task": task, "data": data, "models": {"trees": {"kind": "lightgbm", "params": params}}}
    return parse_config(config).experiment.models["trees"].params


def test_each_name_has_exactly_the_aliases_that_lightgbm_gives_it():
    aliases_by_name = lgb.basic._ConfigAliases._get_all_param_aliases()
    expected = {alias: name for name in set(CANONICAL_NAMES.values()) for alias in aliases_by_name[name]}
    assert dict(CANONICAL_NAMES) == expected


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"max_dept": 3}, 'max_dept is not a LightGBM parameter .* Did you mean "max_depth"'),
        ({"reg_sqrt": True}, "reg_sqrt is not a LightGBM parameter that applies"),
        ({"is_unbalance": True}, "is_unbalance cannot be set.*`class_weights`"),
        ({"unbalanced_sets": True}, "unbalanced_sets cannot be set.*`class_weights`"),
        ({"scale_pos_weight": 9}, "scale_pos_weight cannot be set.*`class_weights`"),
        ({"neg_subsample": 0.1}, "neg_subsample cannot be set.*`class_weights`"),
        ({"n_estimators": 5}, "n_estimators cannot be set. Use `rounds`"),
        ({"early_stopping_rounds": 5}, "early_stopping_rounds .*would bias the score"),
        ({"device": "gpu"}, "device .*trains on the CPU"),
        ({"objective": "l1"}, 'objective is "l1". It can be set only for regression'),
        ({"boosting": "rf", "subsample": 0.5}, 'boosting is "rf".*Choose from: gbdt, dart, goss'),
        ({"boosting_type": "Random_Forest"}, 'boosting_type is "Random_Forest"'),
        ({"subsample": 0.5, "subsample_freq": 0}, 'subsample_freq is "0", which disables params.subsample'),
        ({"subsample": 0.5, "boost": "goss"}, 'boost is "goss", which does not support params.subsample'),
        ({"force_row_wise": True, "force_col_wise": True}, "force_row_wise and params.force_col_wise are both true"),
        ({"reg_lambda": 1, "lambda_l2": 2}, "lambda_l2 is an alias of params.reg_lambda"),
    ],
)
def test_a_param_that_would_fail_or_be_ignored_is_rejected(params, message):
    with pytest.raises(FoldstackError, match=f"^models.trees.params.{message}"):
        parse_params(params)


@pytest.mark.parametrize(
    "params",
    [
        {"objective": "huber", "subsample": 0.8, "force_row_wise": True, "boosting_type": "dart", "verbose": -1},
        {"subsample": 1.0, "bagging_freq": 0, "data_sample_strategy": "goss"},
    ],
)
def test_valid_params_are_kept_as_written(params):
    assert parse_params(params, "regression") == params


def test_a_stored_model_keeps_params_that_a_config_may_not_have():
    settings = {"kind": "lightgbm", "params": {"is_unbalance": True}}
    model = create_model(settings, Task("binary", ("label",), (("no", "yes"),)), RuntimeOptions())
    assert model.settings.params == {"is_unbalance": True}
