"""`RunResults` with synthetic texts and scores."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from scipy.special import expit, softmax

from foldstack.data.rows import Rows
from foldstack.ensemble.blend import Blend
from foldstack.report.results import BLENDER_KIND, LeaderboardEntry, RunResults, SplitData
from foldstack.scoring.evaluation import create_oof_evaluator
from foldstack.scoring.ground_truth import create_ground_truth
from foldstack.tasks.task import Task

PASSAGE = "the keeper lit the lamp each night so that ships could find the harbour in a storm and come home safely"
METRIC_AND_DECISION = {
    "regression": ("mcrmse", "scores"),
    "binary": ("f1", "labels"),
    "multiclass": ("accuracy", "labels"),
    "multilabel": ("log_loss", "labels"),
    "words": ("match_m", "scores"),
}


def create_task(task_name, class_count=5, suffix=""):
    target_count = {"regression": 2, "multilabel": 3}.get(task_name, 1)
    targets = tuple(f"target {i}{suffix}" for i in range(target_count))
    if task_name == "multiclass":
        return Task(task_name, targets, (tuple(f"class {i}{suffix}" for i in range(class_count)),))
    has_binary_labels = task_name in ("binary", "multilabel")
    return Task(task_name, targets, ((f"no{suffix}", f"yes{suffix}"),) * target_count * has_binary_labels)


def create_split(task, row_count, group_count, rng, suffix=""):
    words = PASSAGE.split()
    texts = [" ".join([*words[i % 7 : 8 + i % 13], f"perhaps{suffix}", *words[i % 5 :: 6]]) for i in range(50)]
    columns = {"text": pa.array(texts).take(rng.integers(50, size=row_count))}
    if task.is_regression:
        columns["passage"] = pa.DictionaryArray.from_arrays(np.zeros(row_count, np.int32), [PASSAGE])
    rows = Rows.from_columns(columns, task.per_word)
    row_ids = pa.array([f"row {i}{suffix}" for i in range(row_count)])
    ids = {"id": row_ids.take(np.repeat(np.arange(row_count), rows.sizes))}
    if task.per_word:
        ids["word"] = [*row_words for row_words in rows.split_words()]
    groups = pa.array([f"{i}{suffix}" for i in range(group_count)])
    slices = {
        "group": groups.take(rng.integers(group_count, size=row_count)),
        f"school{suffix}": pa.array([f"north{suffix}", "south", None]).take(rng.integers(3, size=row_count)),
    }
    return SplitData(rows, pa.table(ids), pa.table(slices), None)


def simulate_results(
    task_name="regression",
    row_count=120,
    noise_levels=(0.6, 0.7, 0.8),
    group_count=6,
    class_count=5,
    suffix="",
    seed=0,
    has_unscored_rows=False,
):
    """Return one model for each of `noise_levels`, with their mean as the ensemble.

    `suffix` is appended to every string that would come from a user. With `has_unscored_rows`, some rows have no label
    and some are in fold -1.
    """
    rng, task = np.random.default_rng(seed), create_task(task_name, class_count, suffix)
    metric_name, decision = METRIC_AND_DECISION[task_name]
    train = create_split(task, row_count, group_count, rng, suffix)
    test = create_split(task, row_count // 2 + 1, group_count + 2, rng, suffix)
    signal = rng.normal(size=(train.rows.units, len(task.outputs))).astype(np.float32)
    apply_link = {"identity": np.asarray, "sigmoid": expit, "softmax": lambda x: softmax(x, axis=1)}[task.link]
    labels = apply_link(2 * signal)
    if task.classes:
        labels = np.float32(labels == labels.max(axis=1, keepdims=True) if task.has_exclusive_classes else labels > 0.8)
    ground_truth = create_ground_truth(task, labels, train.rows.sizes, np.arange(row_count) % 4 - has_unscored_rows)
    if has_unscored_rows:
        labels[ground_truth.row_indices % 7 == 0] = np.nan

    def create_entry(name, kind, scores, **fields):
        scores[ground_truth.folds < 0] = np.nan
        evaluator = create_oof_evaluator(ground_truth, scores, [metric_name], decision)
        return LeaderboardEntry(name, kind, evaluator, **fields)

    models = {}
    for i, noise_level in enumerate(noise_levels):
        name = f"m{i}{suffix}"
        scores = apply_link(2 * (signal + noise_level * rng.standard_normal(signal.shape, np.float32)))
        curves = [{"step": [1, 2, 3, 4], "loss": (rng.random(4) / [1, 2, 4, 8]).tolist()} for _ in range(4 * (i < 2))]
        models[name] = create_entry(name, "transformer", scores, core_seconds=9.0 * 4**i, learning_curves=curves)
    mean_scores = sum(model.evaluator.scores for model in models.values()) / len(models)
    blenders = {"mean": create_entry("mean", BLENDER_KIND, mean_scores)}
    blend = Blend("mean", ((1 / len(models),) * len(models),) * len(task.outputs))
    train = replace(train, ground_truth=ground_truth)
    return RunResults(task, (metric_name,), decision, train, test, models, blenders, blend, tuple(models), (), ())


def replace_metric(results, metric_name):
    def rebuild_entry(entry):
        evaluator = create_oof_evaluator(results.train.ground_truth, entry.evaluator.scores, [metric_name], "scores")
        return replace(entry, evaluator=evaluator)

    return replace(
        results,
        metric_names=(metric_name,),
        models={name: rebuild_entry(entry) for name, entry in results.models.items()},
        blenders={name: rebuild_entry(entry) for name, entry in results.blenders.items()},
    )
