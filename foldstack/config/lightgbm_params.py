"""The names that a `lightgbm` model's `params` accepts. LightGBM ignores a name that is unknown or does not apply.

The names are listed here because importing LightGBM would slow down reading a config.
"""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any

REGRESSION_OBJECTIVES = ("regression", "l2", "mse", "regression_l1", "l1", "mae", "huber", "fair", "quantile", "mape")

# Each string is a parameter's canonical name, followed by its aliases.
_SUPPORTED_PARAMS = (
    # Objective and boosting
    "objective app application loss objective_type",
    "boosting boost boosting_type",
    *("alpha", "fair_c"),
    "drop_rate rate_drop",
    *("drop_seed", "max_drop", "skip_drop", "uniform_drop", "xgboost_dart_mode"),
    # Sampling
    "bagging_fraction bagging sub_row subsample",
    "bagging_freq subsample_freq",
    "bagging_seed bagging_fraction_seed",
    *("data_sample_strategy", "top_rate", "other_rate"),
    "feature_fraction colsample_bytree sub_feature",
    "feature_fraction_bynode colsample_bynode sub_feature_bynode",
    "extra_trees extra_tree",
    *("feature_fraction_seed", "extra_seed"),
    # Trees
    *("max_depth", "path_smooth", "linear_lambda", "interaction_constraints"),
    "min_data_in_leaf min_child_samples min_data min_data_per_leaf min_samples_leaf",
    "min_sum_hessian_in_leaf min_child_weight min_hessian min_sum_hessian min_sum_hessian_per_leaf",
    "min_gain_to_split min_split_gain",
    "max_delta_step max_leaf_output max_tree_output",
    "lambda_l1 l1_regularization reg_alpha",
    "lambda_l2 l2_regularization lambda reg_lambda",
    "linear_tree linear_trees",
    "monotone_constraints mc monotone_constraint monotonic_cst",
    "monotone_constraints_method mc_method monotone_constraining_method",
    "monotone_penalty mc_penalty monotone_splits_penalty ms_penalty",
    "feature_contri fc feature_contrib feature_penalty fp",
    *("cegb_tradeoff", "cegb_penalty_split", "cegb_penalty_feature_lazy", "cegb_penalty_feature_coupled"),
    *("cat_l2", "cat_smooth", "max_cat_threshold", "max_cat_to_onehot", "min_data_per_group"),
    *("use_quantized_grad", "num_grad_quant_bins", "quant_train_renew_leaf", "stochastic_rounding"),
    # Histograms
    "max_bin max_bins",
    "bin_construct_sample_cnt subsample_for_bin",
    "data_random_seed data_seed",
    "enable_bundle bundle is_enable_bundle",
    "is_enable_sparse enable_sparse is_sparse sparse",
    "histogram_pool_size hist_pool_size",
    *("max_bin_by_feature", "min_data_in_bin", "use_missing", "zero_as_missing", "feature_pre_filter"),
    *("force_col_wise", "force_row_wise", "deterministic"),
    # Logging
    "metric metric_types metrics",
    "verbosity verbose",
)
_CLASS_WEIGHTS_HINT = (
    "It has no effect on the objectives that foldstack trains. For task: binary or multiclass, use `class_weights`."
)
_RESERVED_PARAM_HINTS = {
    "num_iterations max_iter n_estimators n_iter nrounds num_boost_round num_iteration num_round num_rounds num_tree "
    "num_trees": "Use `rounds`.",
    "learning_rate eta shrinkage_rate": "Use the model's `learning_rate` setting.",
    "num_leaves max_leaf max_leaf_nodes max_leaves num_leaf": "Use `leaves`.",
    "seed random_seed random_state": "Use `seeds`.",
    "num_threads n_jobs nthread nthreads num_thread": "Use `--cores`.",
    "device_type device": "LightGBM trains on the CPU. Remove it.",
    "num_class num_classes": "It is derived from the task.",
    "categorical_feature cat_column cat_feature categorical_column categorical_features": (
        "String columns of `data.features` are categorical."
    ),
    "early_stopping_round early_stopping early_stopping_rounds n_iter_no_change": (
        "Early stopping on the validation fold would bias the score. Use `rounds`."
    ),
    "boost_from_average": "The initial score is the mean label, or a stacker's `start`. Remove it.",
    "is_unbalance unbalance unbalanced_sets": _CLASS_WEIGHTS_HINT,
    "scale_pos_weight": _CLASS_WEIGHTS_HINT,
    "pos_bagging_fraction pos_bagging pos_sub_row pos_subsample": _CLASS_WEIGHTS_HINT,
    "neg_bagging_fraction neg_bagging neg_sub_row neg_subsample": _CLASS_WEIGHTS_HINT,
}

CANONICAL_NAMES = frozendict(
    {alias: names.split()[0] for names in (*_SUPPORTED_PARAMS, *_RESERVED_PARAM_HINTS) for alias in names.split()}
)
_HINTS_BY_ALIAS = {alias: hint for names, hint in _RESERVED_PARAM_HINTS.items() for alias in names.split()}


def canonicalize_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return `params` with canonical names in place of aliases."""
    return {CANONICAL_NAMES.get(key, key): value for key, value in params.items()}


def is_enabled(value: object) -> bool:
    """Return whether LightGBM parses `value` as true."""
    return str(value).lower() in ("true", "+")


def iter_param_errors(params: Mapping[str, Any], is_regression: bool) -> Iterator[str]:
    """Yield a message for each of `params` that would fail or be ignored. LightGBM validates types and ranges."""
    keys: dict[str, str] = {}  # The user's spelling, by canonical name.
    for key in params:
        if key not in CANONICAL_NAMES:
            matches = difflib.get_close_matches(key, CANONICAL_NAMES, n=1, cutoff=0.75)
            fix = f'Did you mean "{matches[0]}"?' if matches else "Remove it."
            yield f"params.{key} is not a LightGBM parameter that applies to foldstack's training. {fix}"
        elif key in _HINTS_BY_ALIAS:
            yield f"params.{key} cannot be set. {_HINTS_BY_ALIAS[key]}"
        elif (first_key := keys.setdefault(CANONICAL_NAMES[key], key)) != key:
            yield f"params.{key} is an alias of params.{first_key}. Remove one."
    yield from _iter_value_errors(canonicalize_params(params), keys, is_regression)


def _iter_value_errors(values: Mapping[str, Any], keys: Mapping[str, str], is_regression: bool) -> Iterator[str]:
    def describe_param(name: str) -> str:
        return f'params.{keys[name]} is "{values[name]}"'

    def has_value(name: str, *choices: str) -> bool:
        return str(values.get(name)).lower() in choices

    if "objective" in values and not (is_regression and values["objective"] in REGRESSION_OBJECTIVES):
        choices = ", ".join(REGRESSION_OBJECTIVES)
        yield f"{describe_param('objective')}. It can be set only for regression, to one of: {choices}."
    if has_value("boosting", "rf", "random_forest"):
        yield f"{describe_param('boosting')}, which cannot start from an initial score. Choose from: gbdt, dart, goss."
    if is_enabled(values.get("force_row_wise")) and is_enabled(values.get("force_col_wise")):
        yield "params.force_row_wise and params.force_col_wise are both true. Remove one."
    if values.get("bagging_fraction") not in (None, 1):
        if has_value("bagging_freq", "0"):
            yield f"{describe_param('bagging_freq')}, which disables params.{keys['bagging_fraction']}. Remove one."
        for name in ("boosting", "data_sample_strategy"):
            if has_value(name, "goss"):
                yield f"{describe_param(name)}, which does not support params.{keys['bagging_fraction']}. Remove one."
