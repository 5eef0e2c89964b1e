"""Executes a plan's jobs in this process, which imports torch once instead of once for each job."""

import importlib
from functools import partial
from pathlib import Path

from pydantic import ConfigDict, validate_call

from foldstack.config.loading import load_config
from foldstack.models.base import RuntimeOptions
from foldstack.workflow.plan import create_plan


def plan_config(path):
    return create_plan(load_config([Path(path)]), Path(path))


def execute_jobs(plan, rules=None):
    """Call the script of each job of `rules`, by default all, unless its output is stored."""
    for job in plan.jobs.values():
        if rules is not None and job.rule not in rules:
            continue
        main = importlib.import_module(f"scripts.{job.script}").main
        if job.rule == "ingest":
            directories = [Path(plan.paths[key]) for key in plan.data_kinds]
            for directory in directories:
                directory.parent.mkdir(parents=True, exist_ok=True)
            main(plan.store, job.key, directories, job.params["request"])
            continue
        params = plan.resolve_references(job.params) | ({"key": job.key} if job.rule in ("ensemble", "bundle") else {})
        plan.store.write_entry(Path(plan.paths[job.key]), partial(_call_main, main, plan.store, job.key, params))


def _call_main(main, store, key, params, output_directory):
    (scratch_directory := store.get_scratch_directory(key) / "state").mkdir(exist_ok=True)
    validated_main = validate_call(config=ConfigDict(arbitrary_types_allowed=True))(main)
    validated_main(output_directory, RuntimeOptions(1, "cpu", scratch_directory), **params)
