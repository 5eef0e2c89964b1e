"""A plan and its jobs, as plain data. A job computes only what its parameters describe."""

from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from foldstack.cache.digests import compute_digest
from foldstack.cache.references import (
    DATA_KINDS,
    SENTENCE_CACHE_KIND,
    find_references,
    format_reference,
    replace_references,
)
from foldstack.cache.store import Store
from foldstack.config.estimates import ResourceEstimate

BATCH_SUFFIX = "_batch"
"""Appended to the name of a training rule, it gives the rule that trains several of its fits in one process."""
NUMBERED_WILDCARDS = ("fold", "seed", "shard", "batch")


@dataclass(frozen=True)
class Job:
    rule: str
    wildcards: dict[str, str]
    """Such as model, fold and seed. They are not part of the key."""
    script: str
    params: dict[str, Any]
    """The arguments of the script's `main`, with references in place of paths."""
    modules: tuple[str, ...]
    """The modules that the script loads by name."""
    code_digests: dict[str, str]
    estimate: ResourceEstimate = field(default_factory=ResourceEstimate)

    @cached_property
    def key(self) -> str:
        return compute_digest([self.params, self.code_digests])

    @property
    def reference(self) -> str:
        return format_reference(self.script, self.key)

    @property
    def default_path(self) -> str:
        """Such as `train/model=marks/fold=0/seed=1/<key>`, relative to the store."""
        return "/".join([self.rule, *(f"{name}={value}" for name, value in self.wildcards.items()), self.key])

    @property
    def title(self) -> str:
        """Such as `train marks, fold 0, seed 1`."""
        labels = (f"{name} {value}" if name in NUMBERED_WILDCARDS else value for name, value in self.wildcards.items())
        return f"{self.rule} {', '.join(labels)}".strip()

    @cached_property
    def inputs(self) -> list[tuple[str, str]]:
        """The kind and key of everything that the job reads."""
        return [(kind, key) for kind, key in find_references(self.params) if kind != SENTENCE_CACHE_KIND]

    @property
    def uses_plugin(self) -> bool:
        return any(kind == "code" for kind, _ in self.inputs)


@dataclass(frozen=True)
class Plan:
    jobs: dict[str, Job]
    """By key, in topological order."""
    store: Store
    paths: dict[str, str]
    """Where each job's output, data entry and user's file is or will be, by key."""
    stored_keys: frozenset[str]
    """The keys in `paths` whose entries existed at planning time."""
    auxiliary_keys: frozenset[str] = frozenset()
    """The entries that planning itself reads: the data summary and the backbones' configs."""
    jobs_per_gpu: int | None = None

    def get_job(self, rule: str) -> Job:
        """Return the job of `rule`, which must have exactly one."""
        (job,) = (job for job in self.jobs.values() if job.rule == rule)
        return job

    @cached_property
    def data_kinds(self) -> dict[str, str]:
        """The kind of each data entry that a job reads, by key."""
        return {key: kind for job in self.jobs.values() for kind, key in job.inputs if kind in DATA_KINDS}

    @cached_property
    def producers(self) -> dict[str, Job]:
        """The job that writes each entry, by key."""
        return self.jobs | dict.fromkeys(self.data_kinds, self.get_job("ingest"))

    def list_ingest_outputs(self, kind: str) -> list[str]:
        """Return the missing data entries of `kind`, or all of them if no data entry is missing.

        Snakemake deletes a job's outputs before it starts, so a new column must not make the stored ones outputs.
        """
        keys = self.data_kinds.keys() - self.stored_keys or self.data_kinds.keys()
        return [self.paths[key] for key in sorted(keys) if self.data_kinds[key] == kind]

    def resolve_references(self, value: Any) -> Any:
        """Return the JSON data `value` with absolute paths in place of references."""
        return replace_references(value, lambda _, key: str(Path(self.paths[key]).absolute()))

    def to_dict(self) -> dict[str, Any]:
        return {
            "jobs": {
                key: {item.name: getattr(job, item.name) for item in fields(job)} | {"estimate": asdict(job.estimate)}
                for key, job in self.jobs.items()
            },
            "store": str(self.store.root),
            "paths": self.paths,
            "stored_keys": sorted(self.stored_keys),
        }

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Plan:
        jobs = {
            key: Job(**job | {"estimate": ResourceEstimate(**job["estimate"]), "modules": tuple(job["modules"])})
            for key, job in values["jobs"].items()
        }
        store, stored_keys = Store(Path(values["store"])), frozenset(values["stored_keys"])
        return cls(jobs, store, values["paths"], stored_keys)
