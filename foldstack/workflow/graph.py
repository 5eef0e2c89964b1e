"""Collects the jobs of a plan, each once."""

import re
from collections.abc import Mapping
from typing import Any

from foldstack.cache.code_digest import compute_job_code_digests
from foldstack.config.estimates import ResourceEstimate
from foldstack.workflow.jobs import Job

# Several rules share a script, so that the rule graph has no cycle.
_SHARED_SCRIPTS = frozendict(
    train_student="train",
    stack="train",
    merge_oof="merge",
    merge_stack="merge",
    pseudo_label="predict",
    predict_stack="predict",
    ensemble="publish",
)


class JobGraph:
    def __init__(self) -> None:
        self.jobs: dict[str, Job] = {}

    def add_job(
        self,
        rule: str,
        wildcards: Mapping[str, object],
        params: dict[str, Any],
        estimate: ResourceEstimate | None = None,
        modules: tuple[str, ...] = (),
    ) -> str:
        """Return a reference to the job's output. A job with the same key is shared, whatever its wildcards."""
        script = get_script(rule)
        safe_wildcards = {name: _sanitize_wildcard(value) for name, value in wildcards.items()}
        code_digests = compute_job_code_digests(script, modules)
        job = Job(rule, safe_wildcards, script, params, modules, code_digests, estimate or ResourceEstimate())
        return self.jobs.setdefault(job.key, job).reference


def get_script(rule: str) -> str:
    return _SHARED_SCRIPTS.get(rule, rule)


def _sanitize_wildcard(value: object) -> str:
    """Return `value` in a form that is safe in a path, a shell command and a DOT graph."""
    return re.sub(r"[^\w.=+-]", "_", str(value)) or "_"
