"""Plans the two targets: `ensemble`, which publishes `results/`, and `bundle`."""

import json
from collections.abc import Iterable
from dataclasses import asdict

from foldstack.cache.references import (
    DATA_KINDS,
    PLUGIN_REFERENCE,
    find_references,
    format_reference,
    replace_references,
)
from foldstack.config.dependencies import ENSEMBLE
from foldstack.config.estimates import estimate_table_job
from foldstack.report.dag import GraphNode
from foldstack.report.graph_summary import JobSummary, summarize_graph
from foldstack.workflow.jobs import Job
from foldstack.workflow.planner import Params, Planner


def add_target_jobs(planner: Planner) -> None:
    size = planner.data.tables["train"].size
    estimate = estimate_table_job(size, output_count=size.output_count * (len(planner.experiment.models) + 4))
    planner.graph.add_job("ensemble", {}, _create_publish_params(planner), estimate)
    planner.graph.add_job("bundle", {}, _create_bundle_params(planner), estimate)


def summarize_jobs(jobs: Iterable[Job]) -> dict[str, GraphNode]:
    return summarize_graph(
        JobSummary(job.key, job.rule, job.script, job.wildcards, [key for _, key in job.inputs]) for job in jobs
    )


def _create_publish_params(planner: Planner) -> Params:
    dependencies, data, experiment = planner.dependencies, planner.data, planner.experiment
    has_test = "test" in data.tables
    models = {
        name: {
            "kind": model.kind,
            "oof": planner.add_oof_jobs(name),
            "test": planner.add_predict_job(name, "test") if has_test and planner.can_predict(name) else None,
            "only_folds": None if planner.covers_all_folds(name) else planner.get_folds(name),
            "leakage_reason": dependencies.get_leakage_reason(name),
            "inputs": dependencies.get_inputs(name),
            "teachers": dependencies.get_teachers(name),
        }
        for name, model in experiment.models.items()
    }
    blend = None
    if planner.members:
        blend = {
            "directory": planner.add_blend_job(),
            "members": planner.blend_members,
            "test": planner.add_predict_job(ENSEMBLE, "test") if has_test else None,
        }
    splits = {
        name: {
            "table": planner.describe_table(name, ("passage",)),
            "ids": table.ids,
            "slices": table.slices,
            "ground_truth": table.ground_truth,
        }
        for name, table in data.tables.items()
        if name in ("train", "test")
    }
    run = {
        "task": data.task,
        "metrics": planner.metrics,
        "decision": experiment.dump_decision(),
        "splits": splits,
        "models": models,
        "blend": blend,
        "data_warnings": data.warnings,
    }
    nodes = summarize_jobs([*planner.graph.jobs.values(), Job("ensemble", {}, "publish", run, (), {})])
    return {
        "results_directory": experiment.results,
        "run": run,
        "settings": _describe_experiment(planner),
        "graph": {name: asdict(node) for name, node in nodes.items()},
    }


def _describe_experiment(planner: Planner) -> Params:
    """Return the settings and the digests of the data and code, in the layout of the manifest in `results/`."""
    experiment, data = planner.experiment, planner.data
    setting_names = {"task", "metric", "decision", "seeds", "translations", "ensemble"}
    inputs: Params = {name: table.columns | {"labels": table.ground_truth} for name, table in data.tables.items()}
    inputs |= {"folds": data.folds, "weights": data.weights, "external": data.external}
    inputs["backbones"] = planner.assets.backbones
    jobs = [job for job in planner.graph.jobs.values() if job.rule != "ingest"]
    plugin_digests = {path: key for job in jobs for key, path in PLUGIN_REFERENCE.findall(json.dumps(job.params))}
    return experiment.model_dump(mode="json", include=setting_names) | {
        "models": {name: model.model_dump(mode="json") for name, model in experiment.models.items()},
        # A reference would be resolved to a path, which changes when the directory is moved.
        "data": replace_references(inputs, lambda kind, key: f"{'data' if kind in DATA_KINDS else kind}/{key}"),
        "code": {**job.code_digests for job in jobs} | plugin_digests,
    }


def _create_bundle_params(planner: Planner) -> Params:
    experiment = planner.experiment
    deploys_ensemble = experiment.deploy == ENSEMBLE
    members = planner.blend_members if deploys_ensemble else [experiment.deploy]
    models = {
        name: _describe_bundled_model(planner, name) if experiment.models[name].is_trainable else None
        for name in planner.list_required_models(members)
    }
    return {
        "bundles_directory": experiment.bundles,
        "task": planner.data.task,
        "data_settings": experiment.data.model_dump(mode="json", exclude={"train", "test", "join"}),
        "join_key": experiment.data.join and experiment.data.join.key,
        "feature_types": planner.data.feature_types,
        "models": models,
        "sources": {f"{kind}/{key}": format_reference(kind, key) for kind, key in find_references(models)},
        "members": members,
        "blend": planner.add_blend_job() if deploys_ensemble and members else None,
        "oof": None if deploys_ensemble else planner.add_oof_jobs(experiment.deploy),
        "ground_truth": planner.data.tables["train"].ground_truth,
        "metric": planner.metrics[0],
        "decision": experiment.dump_decision(),
    }


def _describe_bundled_model(planner: Planner, name: str) -> Params:
    """Return a `BundledModel`."""
    return {
        "settings": planner.dump_settings(name),
        "fit_directories": planner.add_final_fits(name),
        "columns": planner.resolve_settings(name).input_columns,
        "features": {role: asdict(feature) for role, feature in planner.get_features(name, False).items()},
        "inputs": planner.dependencies.get_inputs(name),
        "seed_count": len(planner.add_train_jobs(name, planner.get_folds(name)[0])),
    }
