"""Plans the jobs that models need: features, translations, fits, predictions and the blend."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from foldstack.cache.code_digest import compute_job_code_digests
from foldstack.cache.digests import compute_digest
from foldstack.cache.references import SENTENCE_CACHE_KIND, format_reference
from foldstack.config import estimates
from foldstack.config.base import Feature
from foldstack.config.dependencies import ENSEMBLE, ModelDependencies
from foldstack.config.experiment import ExperimentSettings, TranslatorSettings
from foldstack.config.kind import ModelSettings
from foldstack.errors import FoldstackError
from foldstack.models.registry import get_feature_module, list_model_modules
from foldstack.workflow.assets import AssetResolver
from foldstack.workflow.data_summary import DataSummary, TableSummary
from foldstack.workflow.graph import JobGraph

type Params = dict[str, Any]

_PLANNING_SETTINGS = {"seeds", "only_folds", "refit", "pseudo", "inputs"}
"""These determine which jobs exist and what they read. The model does not receive them."""
_CHARACTERS_PER_SHARD = 200_000
_MAX_SHARD_COUNT = 64


@dataclass(frozen=True, eq=False)
class Planner:
    """An `add_` method adds jobs to `graph`, with all that they depend on, and returns references to their outputs."""

    dependencies: ModelDependencies
    data: DataSummary
    graph: JobGraph
    assets: AssetResolver
    metrics: list[str]
    """With references in place of plugin paths."""

    @property
    def experiment(self) -> ExperimentSettings:
        return self.dependencies.experiment

    @cached_property
    def folds(self) -> tuple[int, ...]:
        return tuple(sorted(fold for fold in self.data.labels if fold >= 0))

    def get_folds(self, name: str) -> tuple[int, ...]:
        return tuple(sorted(set(self.experiment.models[name].only_folds or self.folds)))

    def covers_all_folds(self, name: str) -> bool:
        return self.get_folds(name) == self.folds

    @cached_property
    def members(self) -> tuple[str, ...]:
        return self.dependencies.get_explicit_members() or tuple(
            name
            for name in self.experiment.models
            if self.covers_all_folds(name)
            and not self.dependencies.is_sweep_variant(name)
            and not self.dependencies.get_leakage_reason(name)
        )

    @cache  # noqa: B019
    def resolve_settings(self, name: str) -> ModelSettings:
        try:
            return self.experiment.models[name].resolve_references(self.assets)
        except FoldstackError as error:
            raise FoldstackError(f"models.{name}: {error}") from None

    def dump_settings(self, name: str) -> Params:
        return self.resolve_settings(name).model_dump(mode="json", exclude=_PLANNING_SETTINGS)

    def get_features(self, name: str, training: bool) -> dict[str, Feature]:
        return self.resolve_settings(name).get_features(self.assets, self.experiment.per_word, training)

    # Tables

    def get_table_summary(self, table: str) -> TableSummary:
        return self.data.tables["train" if table in self.experiment.translations else table]

    def describe_table(
        self, table: str, requested_columns: tuple[str, ...] = (), features: dict[str, Feature] | None = None
    ) -> Params:
        """Return a `StoredTable` with the text, `requested_columns` and `features` of a file or translation."""
        columns = {
            name: reference
            for name, reference in self.get_table_summary(table).columns.items()
            if name.partition(".")[0] in ("text", *requested_columns)
        }
        params: Params = {"columns": columns, "per_word": self.experiment.per_word}
        if table in self.experiment.translations:
            params |= {"columns": columns | {"text": self.add_translation_jobs(table)}, "is_translation": True}
        params["features"] = {role: self.add_feature_job(table, feature) for role, feature in (features or {}).items()}
        return params

    @cache  # noqa: B019
    def describe_model_table(self, name: str, table: str, training: bool) -> Params:
        """Return `table` as the model `name` reads it."""
        input_scores = [
            self.add_oof_jobs(source) if table == "train" else self.add_predict_job(source, table)
            for source in self.dependencies.get_inputs(name)
        ]
        params = self.describe_table(
            table, self.resolve_settings(name).input_columns, self.get_features(name, training)
        )
        return params | {"input_scores": input_scores}

    def add_feature_job(self, table: str, feature: Feature) -> str:
        return self.graph.add_job(
            "features",
            {"table": table, "feature": feature.options.get("form", feature.name)},
            {
                "name": feature.name,
                "options": feature.options,
                "table": self.describe_table(table, feature.columns, feature.needs),
            },
            estimates.estimate_feature(feature, self.assets, self.get_table_summary(table).size),
            (get_feature_module(feature.name),),
        )

    @cache  # noqa: B019
    def add_translation_jobs(self, name: str) -> str:
        settings, size = self.experiment.translations[name], self.data.tables["train"].size
        row_fraction = min(1, (settings.sample or size.row_count) / size.row_count)
        character_count = row_fraction * size.character_counts["text"]
        shard_count = settings.shards or min(_MAX_SHARD_COUNT, math.ceil(character_count / _CHARACTERS_PER_SHARD))
        round_trip = {
            "forward": self._describe_direction(settings.forward),
            "backward": self._describe_direction(settings.backward),
            "beam_count": settings.beams,
        }
        cache_key = compute_digest([round_trip, compute_job_code_digests("translate")])
        rows = {"table": self.describe_table("train"), "sample_size": settings.sample}
        params = round_trip | rows | {"cache_directory": format_reference(SENTENCE_CACHE_KIND, cache_key)}
        backbones = [
            self.assets.resolve_backbone(direction.model, direction.revision)
            for direction in (settings.forward, settings.backward)
        ]
        estimate = estimates.estimate_translation(
            backbones, self.assets, size, row_fraction / shard_count, settings.beams
        )
        shards = [
            self.graph.add_job(
                "translate",
                {"translation": name, "shard": shard_index},
                params | {"shard_index": shard_index, "shard_count": shard_count},
                estimate,
            )
            for shard_index in range(shard_count)
        ]
        estimate = estimates.estimate_table_job(size, output_count=1)
        return self.graph.add_job("back_translate", {"translation": name}, rows | {"shards": shards}, estimate)

    def _describe_direction(self, settings: TranslatorSettings) -> Params:
        """Return a `TranslationDirection`."""
        translator = self.graph.add_job(
            "translator",
            {"name": settings.model.rpartition("/")[2]},
            {"backbone": self.assets.resolve_backbone(settings.model, settings.revision)},
            estimates.TRANSLATOR_CONVERSION_ESTIMATE,
        )
        return {
            "model_directory": translator,
            "prompt": settings.prompt,
            "source_language": settings.source,
            "target_language": settings.target,
        }

    # Models

    @cache  # noqa: B019
    def add_train_jobs(self, name: str, fold: int | None) -> list[str]:
        """Add a fit for each seed, trained without `fold`, or on all rows if it is None."""
        settings, data = self.resolve_settings(name), self.data
        labels = {str(label_fold): reference for label_fold, reference in data.labels.items() if label_fold != fold}
        params = {
            "settings": self.dump_settings(name),
            "task": data.task,
            "training_table": self.describe_model_table(name, "train", True),
            "validation_table": None if fold is None else self.describe_model_table(name, "train", False),
            "labels": {"folds": data.folds, "by_fold": labels, "weights": data.weights},
            "fold": fold,
        }
        if settings.pseudo:
            params["pseudo_labels"] = self._describe_pseudo_labels(name, fold)
        rule = "stack" if settings.input_models else "train_student" if settings.pseudo else "train"
        seeds = sorted(set(settings.seeds or self.experiment.seeds)) if settings.is_stochastic else [0]
        estimate = settings.estimate_training(self.assets, data.tables["train"].size)
        return [
            self.graph.add_job(
                rule,
                {"model": name, "fold": "all" if fold is None else fold, "seed": seed},
                params | {"seed": seed},
                estimate,
                list_model_modules(settings.kind),
            )
            for seed in seeds
        ]

    def add_final_fits(self, name: str) -> list[str]:
        """Add the fits whose mean predicts new rows."""
        if self.resolve_settings(name).refit and self.covers_all_folds(name):
            return self.add_train_jobs(name, None)
        return [*self.add_train_jobs(name, fold) for fold in self.get_folds(name)]

    @cache  # noqa: B019
    def add_oof_jobs(self, name: str) -> str:
        settings = self.resolve_settings(name)
        if not settings.is_trainable:
            return self.data.external[f"train:{settings.prediction_files['train']}"]
        fits = [*self.add_train_jobs(name, fold) for fold in self.get_folds(name)]
        rule = "merge_stack" if settings.input_models else "merge_oof"
        estimate = estimates.estimate_table_job(self.data.tables["train"].size)
        return self.graph.add_job(rule, {"model": name}, {"fits": fits}, estimate)

    @cache  # noqa: B019
    def add_predict_job(self, name: str, table: str, fold: int | None = None) -> str:
        """Add the scores for the new rows in `table`, from the fits of `fold` or by default from the final fits."""
        if name == ENSEMBLE:
            members = [self.add_predict_job(member, table) for member in self.blend_members]
            params: Params = {"task": self.data.task, "blend": self.add_blend_job(), "members": members}
            return self.graph.add_job("predict_blend", {"table": table}, params)
        settings = self.resolve_settings(name)
        if not settings.is_trainable:
            return self.data.external[f"test:{settings.prediction_files['test']}"]
        fits = self.add_final_fits(name) if fold is None else self.add_train_jobs(name, fold)
        params = {
            "settings": self.dump_settings(name),
            "task": self.data.task,
            "fits": fits,
            "table": self.describe_model_table(name, table, False),
        }
        estimate = settings.estimate_prediction(self.assets, self.get_table_summary(table).size, len(fits))
        wildcards: dict[str, object] = {"model": name, "table": table}
        if fold is None:
            rule = "predict_stack" if settings.input_models else "predict"
        else:
            rule, wildcards["fold"] = "pseudo_label", fold
        return self.graph.add_job(rule, wildcards, params, estimate, list_model_modules(settings.kind))

    def _describe_pseudo_labels(self, name: str, fold: int | None) -> Params:
        """Return a `StoredPseudoLabels`."""
        pseudo = self.resolve_settings(name).pseudo
        assert pseudo is not None
        is_translation = pseudo.rows in self.experiment.translations
        teachers: list[Params] = []
        for teacher in self.dependencies.get_teachers(name):
            if teacher != ENSEMBLE and not self.experiment.models[teacher].is_trainable and is_translation:
                teachers.append({"scores": [self.add_oof_jobs(teacher)], "scores_source_rows": True})
            elif teacher == ENSEMBLE or fold is None or (pseudo.labelling == "out_of_fold" and not is_translation):
                teachers.append({"scores": [self.add_predict_job(teacher, pseudo.rows)]})
            elif pseudo.labelling == "same_fold":
                teachers.append({"scores": [self.add_predict_job(teacher, pseudo.rows, fold)]})
            else:
                scores = [self.add_predict_job(teacher, pseudo.rows, teacher_fold) for teacher_fold in self.folds]
                teachers.append({"scores": scores, "folds": self.folds})
        params = pseudo.model_dump(include={"training", "weight", "original_label"})
        return params | {"table": self.describe_model_table(name, pseudo.rows, True), "teachers": teachers}

    # The blend

    @cached_property
    def blend_members(self) -> list[str]:
        """The members in the blend's order, which depends neither on their names nor on the config's order."""
        return sorted(self.members, key=self.add_oof_jobs)

    @cache  # noqa: B019
    def add_blend_job(self) -> str:
        ensemble, train = self.experiment.ensemble, self.data.tables["train"]
        params = {
            "task": self.data.task,
            "ground_truth": train.ground_truth,
            "members": [self.add_oof_jobs(name) for name in self.blend_members],
            "settings": ensemble.model_dump(include={"method", "alpha"}),
            "fixed_weights": ensemble.weights and [ensemble.weights[name] for name in self.blend_members],
            "metric": self.metrics[0],
            "decision": self.experiment.dump_decision(),
        }
        estimate = estimates.estimate_table_job(train.size, output_count=train.size.output_count * len(self.members))
        return self.graph.add_job("blend", {}, params, estimate)

    def list_required_models(self, names: Sequence[str]) -> list[str]:
        """Return `names` with the models that they stack on, in topological order."""
        return list(
            dict.fromkeys(*(*self.list_required_models(self.dependencies.get_inputs(name)), name) for name in names)
        )

    def can_predict(self, name: str, table: str = "test") -> bool:
        """Return whether the model `name`, or the ensemble, can score the new rows in `table`."""
        names = self.list_required_models(self.members if name == ENSEMBLE else [name])
        models = [self.experiment.models[name] for name in names]
        return all(model.is_trainable or (table == "test" and "test" in model.prediction_files) for model in models)
