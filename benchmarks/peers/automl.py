"""Fits one of AutoGluon's predictors on train.csv, once per target, and predicts test.csv."""

import argparse
import os

import numpy as np
import pandas as pd
from sklearn.metrics import precision_recall_curve
from sklearn.model_selection import train_test_split

PROBLEM_TYPES = {"mcrmse": ("regression", "rmse"), "f1": ("binary", "f1"), "accuracy": ("multiclass", "accuracy")}
TOKENS_PER_CORE_SECOND = 500
"""Approximate training throughput. It sets the epoch count, so that the learning rate decays within the time limit."""


def predict_tabular(train: pd.DataFrame, test: pd.DataFrame, target: str, options: argparse.Namespace) -> np.ndarray:
    from autogluon.tabular import TabularPredictor

    problem_type, metric = PROBLEM_TYPES[options.metric]
    predictor = TabularPredictor(target, problem_type=problem_type, eval_metric=metric)
    # The higher presets bag eight folds, of which few finish within minutes. On n-grams, one random forest runs for
    # many times the time limit.
    predictor.fit(train, presets="medium_quality", time_limit=options.seconds, excluded_model_types=["RF", "XT"])
    return predictor.predict(test).to_numpy()


def predict_multimodal(train: pd.DataFrame, test: pd.DataFrame, target: str, options: argparse.Namespace) -> np.ndarray:
    from autogluon.multimodal import MultiModalPredictor

    problem_type, metric = PROBLEM_TYPES[options.metric]
    is_binary = problem_type == "binary"
    strata = None if problem_type == "regression" else train[target]
    train, validation = train_test_split(train, test_size=2500 if is_binary else 300, stratify=strata, random_state=0)
    epoch_count = TOKENS_PER_CORE_SECOND * os.cpu_count() * options.seconds / (train.text.str.len().sum() / 4)
    hyperparameters = {
        "model.hf_text.checkpoint_name": options.encoder,
        "env.precision": 32,
        "env.batch_size": 16,
        "env.per_gpu_batch_size": 16,
        "env.num_workers": 0,
        "env.num_workers_inference": 0,
        "optim.lr": 2e-4,
        "optim.max_epochs": max(1, round(epoch_count)),
        "optim.val_check_interval": 1.0,
        "optim.top_k": 1,
    }
    predictor = MultiModalPredictor(target, problem_type=problem_type, eval_metric="roc_auc" if is_binary else metric)
    predictor.fit(
        train,
        tuning_data=validation,
        column_types={"text": "text"},
        hyperparameters=hyperparameters,
        time_limit=round(options.seconds),
    )
    if not is_binary:
        return predictor.predict(test).to_numpy()
    # Unlike the tabular predictor, MultiModalPredictor does not tune a threshold.
    precision, recall, thresholds = precision_recall_curve(validation[target], predictor.predict_proba(validation)[1])
    best_threshold = thresholds[np.argmax((precision * recall / (precision + recall + 1e-12))[:-1])]
    return (predictor.predict_proba(test)[1] >= best_threshold).to_numpy(int)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("predictor", choices=["tabular", "multimodal"])
    parser.add_argument("metric", choices=PROBLEM_TYPES)
    parser.add_argument("encoder")
    parser.add_argument("seconds", type=float, help="the time limit per target")
    parser.add_argument("targets", nargs="+")
    options = parser.parse_args()
    train, test = pd.read_csv("train.csv"), pd.read_csv("test.csv")[["text"]]
    predict = predict_tabular if options.predictor == "tabular" else predict_multimodal
    predictions = {target: predict(train[["text", target]], test, target, options) for target in options.targets}
    pd.DataFrame(predictions).to_csv(f"{options.predictor}.csv", index=False)


if __name__ == "__main__":
    main()
