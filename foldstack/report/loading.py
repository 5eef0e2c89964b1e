"""Reads the outputs of a run from the store, and scores them."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from foldstack.cache.arrays import CURVES_FILE, read_columns, read_scores
from foldstack.cache.blends import read_blend, read_blender_scores
from foldstack.cache.ground_truth import read_ground_truth
from foldstack.cache.metadata import JobUsage, is_marked_stale, read_metadata
from foldstack.cache.tables import StoredTable
from foldstack.config.dependencies import ENSEMBLE
from foldstack.config.experiment import DecisionSettings
from foldstack.report.results import BLENDER_KIND, LeaderboardEntry, RunResults, SplitData
from foldstack.scoring.evaluation import create_oof_evaluator, score_test_set
from foldstack.tasks.task import Task


@dataclass(frozen=True)
class StoredSplit:
    table: StoredTable
    ids: Path
    slices: Path
    ground_truth: Path | None

    def read(self, task: Task) -> SplitData:
        ground_truth = read_ground_truth(task, self.ground_truth) if self.ground_truth else None
        return SplitData(self.table.read_rows(), read_columns(self.ids), read_columns(self.slices), ground_truth)


@dataclass(frozen=True)
class StoredModel:
    kind: str
    oof: Path
    test: Path | None
    only_folds: tuple[int, ...] | None
    leakage_reason: str | None
    inputs: tuple[str, ...]
    teachers: tuple[str, ...]


@dataclass(frozen=True)
class StoredBlend:
    directory: Path
    members: tuple[str, ...]
    test: Path | None


@dataclass(frozen=True)
class StoredRun:
    task: Task
    metrics: tuple[str, ...]
    decision: Literal["scores", "labels"] | DecisionSettings
    splits: dict[str, StoredSplit]
    models: dict[str, StoredModel]
    blend: StoredBlend | None
    data_warnings: tuple[str, ...]

    def load_results(self) -> RunResults:
        """Score the models and the blend, as far as their outputs exist."""
        train = self.splits["train"].read(self.task)
        test = self.splits["test"].read(self.task) if "test" in self.splits else None
        finished_models = {name: model for name, model in self.models.items() if _are_stored(model.oof, model.test)}
        models = {name: self._load_model_entry(name, model, train, test) for name, model in finished_models.items()}

        blend, blenders = None, {}
        members: tuple[str, ...] = ()
        if self.blend and _are_stored(self.blend.directory, self.blend.test) and models.keys() >= {*self.blend.members}:
            blend, members = read_blend(self.blend.directory), self.blend.members
            leaky_members = sorted(name for name in members if self.models[name].leakage_reason)
            leakage_reason = f"it blends {', '.join(leaky_members)}" if leaky_members else None
            for method, oof_scores in read_blender_scores(self.blend.directory).items():
                test_directory = self.blend.test if method == blend.method else None
                entry = self._create_entry(method, BLENDER_KIND, oof_scores, test_directory, train, test)
                blenders[method] = replace(entry, leakage_reason=leakage_reason)

        directories = (*(model.oof, model.test) for model in finished_models.values())
        usage = {**_read_usage(directory) for directory in directories if directory}
        notes = tuple(dict.fromkeys((*self.data_warnings, *sorted(*job.warnings for job in usage.values()))))
        failed_models = tuple(sorted(self.models.keys() - finished_models.keys()))
        return RunResults(
            self.task, self.metrics, self.decision, train, test, models, blenders, blend, members, failed_models, notes
        )

    def _load_model_entry(
        self, name: str, model: StoredModel, train: SplitData, test: SplitData | None
    ) -> LeaderboardEntry:
        """The model's cost excludes the jobs that its inputs and teachers need too."""
        upstream = [self.models[source].oof for source in (*model.inputs, *model.teachers) if source in self.models]
        if self.blend and ENSEMBLE in model.teachers:
            upstream.append(self.blend.directory)
        upstream_keys = {*_read_usage(directory) for directory in upstream}
        usage = [job for key, job in _read_usage(model.oof).items() if key not in upstream_keys]
        curves_path = model.oof / CURVES_FILE
        return replace(
            self._create_entry(name, model.kind, read_scores(model.oof), model.test, train, test),
            only_folds=model.only_folds,
            leakage_reason=model.leakage_reason,
            inputs=model.inputs,
            teachers=model.teachers,
            core_seconds=sum(job.core_seconds for job in usage) if usage else None,
            wall_seconds=sum(job.wall_seconds for job in usage) if usage else None,
            learning_curves=json.loads(curves_path.read_text()) if curves_path.exists() else [],
        )

    def _create_entry(
        self,
        name: str,
        kind: str,
        oof_scores: np.ndarray,
        test_directory: Path | None,
        train: SplitData,
        test: SplitData | None,
    ) -> LeaderboardEntry:
        assert train.ground_truth is not None
        test_scores = read_scores(test_directory) if test_directory else None
        evaluator = create_oof_evaluator(train.ground_truth, oof_scores, self.metrics, self.decision)
        entry = LeaderboardEntry(name, kind, evaluator, test_scores)
        if test is None or test.ground_truth is None or test_scores is None:
            return entry
        test_metrics = score_test_set(
            train.ground_truth, oof_scores, test.ground_truth, test_scores, self.metrics, self.decision
        )
        return replace(entry, test_metrics=test_metrics)


def _are_stored(*directories: Path | None) -> bool:
    return all(directory.is_dir() and not is_marked_stale(directory) for directory in directories if directory)


def _read_usage(directory: Path) -> dict[str, JobUsage]:
    metadata = read_metadata(directory)
    return metadata.usage if metadata else {}
