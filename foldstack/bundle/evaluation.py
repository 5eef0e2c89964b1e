"""Measures a bundle's score and throughput on labeled rows."""

import time
from dataclasses import dataclass

import numpy as np

from foldstack.bundle.inference import InferenceEngine
from foldstack.bundle.manifest import BundleManifest
from foldstack.config.tasks import TASK_SPECS
from foldstack.data.dataset import Dataset
from foldstack.errors import FoldstackError
from foldstack.scoring.evaluation import Evaluator
from foldstack.scoring.ground_truth import create_ground_truth
from foldstack.scoring.metrics import Metric, get_metric
from foldstack.tasks.labels import encode_labels


@dataclass(frozen=True)
class Evaluation:
    metric: Metric
    score: float
    rows_per_second: float


def evaluate_bundle(manifest: BundleManifest, engine: InferenceEngine, dataset: Dataset) -> Evaluation:
    task, rule, row_count = manifest.task, manifest.decision_rule, len(dataset.sizes)
    if (labels := encode_labels(task, dataset)) is None:
        expected = "a tab and a score after each word" if task.per_word else f"the columns {', '.join(task.targets)}"
        raise FoldstackError(f"{dataset.locations.source_names} has no labels. Evaluation requires {expected}.")
    # A warm-up row, so that loading the feature extractors is not timed.
    engine.predict_scores({name: column[:1] for name, column in dataset.columns.items()})
    start_time = time.perf_counter()
    scores = engine.predict_scores(dataset.columns)
    elapsed_seconds = time.perf_counter() - start_time
    ground_truth = create_ground_truth(task, labels, dataset.sizes, np.zeros(row_count, int))
    metric = _select_metric(manifest)
    decision = "scores" if rule.kind == "scores" else "labels"
    score = Evaluator(ground_truth, scores, rule.apply(scores), (metric,), decision).score()
    return Evaluation(metric, score, row_count / elapsed_seconds)


def _select_metric(manifest: BundleManifest) -> Metric:
    """Return the experiment's metric, or else the task's first applicable one.

    A plugin metric is not bundled, and a metric that reads decisions does not apply to a bundle that outputs scores.
    """
    names = filter(None, (manifest.metric_name, *TASK_SPECS[manifest.task.name].metrics))
    makes_decisions = manifest.decision_rule.kind != "scores"
    return next(metric for metric in map(get_metric, names) if makes_decisions or not metric.reads_decisions)
