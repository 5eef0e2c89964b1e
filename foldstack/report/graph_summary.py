"""A plan's jobs, collapsed into a graph that is small enough to read."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import TopologicalSorter

from foldstack.report.dag import GraphNode

type _Dependencies = dict[str, set[str]]

_DATA_NODE = "data"
_PREDICTION_SCRIPTS = ("predict", "predict_blend")
_MAX_SEPARATE_MODELS = 6
_MAX_LISTED_MODELS = 3


@dataclass(frozen=True)
class JobSummary:
    key: str
    rule: str
    script: str
    wildcards: Mapping[str, str]
    input_keys: Sequence[str]


def summarize_graph(jobs: Iterable[JobSummary]) -> dict[str, GraphNode]:
    """Return a node for each model, translation and stage, with no edge that a longer path implies.

    Downloads, merges and the features of new rows are omitted: their consumers inherit their dependencies.
    """
    jobs_by_key = {job.key: job for job in jobs}
    input_keys = {job.key: [key for key in job.input_keys if key in jobs_by_key] for job in jobs_by_key.values()}
    ordered_jobs = [jobs_by_key[key] for key in TopologicalSorter(input_keys).static_order()]

    students: _Dependencies = defaultdict(set)
    for job in reversed(ordered_jobs):
        for key in input_keys[job.key]:
            if jobs_by_key[key].script in _PREDICTION_SCRIPTS:
                students[key] |= {job.wildcards["model"]} if job.script == "train" else students[job.key]

    node_jobs: dict[str, list[JobSummary]] = defaultdict(list)
    dependencies: _Dependencies = defaultdict(set, {_DATA_NODE: set()})
    representatives: _Dependencies = {}
    for job in ordered_jobs:
        upstream_nodes = {_DATA_NODE, *(name for key in input_keys[job.key] for name in representatives[key])}
        if name := _get_node_name(job, students[job.key]):
            node_jobs[name].append(job)
            dependencies[name] |= upstream_nodes - {name}
        representatives[job.key] = {name} if name else upstream_nodes

    dependencies = _compute_transitive_reduction(dependencies)
    model_nodes = [name for name in node_jobs if node_jobs[name][0].script == "train"]
    merged_names = {name: name for name in dependencies} | _group_equivalent_models(dependencies, model_nodes)
    nodes = {_DATA_NODE: GraphNode("data", detail="validated and split into folds")}
    for name in node_jobs:
        if merged_names[name] == name:
            node = _create_node([*node_jobs[member] for member in node_jobs if merged_names[member] == name])
            upstream_nodes = {merged_names[dependency] for dependency in dependencies[name]}
            nodes[name] = replace(node, dependencies=tuple(sorted(upstream_nodes)))
    return dict(sorted(nodes.items()))


def _get_node_name(job: JobSummary, students: set[str]) -> str | None:
    """Return the name of the node that `job` belongs to, or None if it is not drawn."""
    wildcards = job.wildcards
    match job.script:
        case "train":
            return f"{job.rule} {wildcards['model']}"
        case "predict" | "predict_blend":
            # Keyed by the students: otherwise a student that is also a teacher would close a cycle.
            return f"pseudo-label {wildcards['table']} for {', '.join(sorted(students))}" if students else "predict"
        case "translate":
            return f"translate {wildcards['translation']}"
        case "features":
            return "features" if wildcards["table"] == "train" else None
        case "prepare":
            return f"prepare {wildcards['asset']}"
        case "blend" | "publish" | "bundle":
            return job.rule
    return None


def _create_node(jobs: Sequence[JobSummary]) -> GraphNode:
    def list_values(wildcard: str) -> list[str]:
        return sorted({job.wildcards[wildcard] for job in jobs if wildcard in job.wildcards})

    def format_count(wildcard: str) -> str:
        count = len(set(list_values(wildcard)) - {"all"})
        return f"{count} {wildcard}{'s' * (count != 1)}"

    job, multiplier = jobs[0], f" ×{len(jobs)}" if len(jobs) > 1 else ""
    models = list_values("model")
    match job.script:
        case "train":
            if len(models) > 1:
                return GraphNode(f"train {format_count('model')}{multiplier}", (), "model", ", ".join(models))
            details = [*["stacker"] * (job.rule == "stack"), format_count("fold")]
            details += [format_count("seed")] * (len(list_values("seed")) > 1)
            details += ["refit"] * ("all" in list_values("fold"))
            return GraphNode(f"train {models[0]}{multiplier}", (), "model", ", ".join(details))
        case "predict" | "predict_blend":
            verb = "pseudo-label" if any(job.rule == "pseudo_label" for job in jobs) else "predict"
            predictors = ", ".join(models) if len(models) <= _MAX_LISTED_MODELS else format_count("model")
            label = f"{verb} {', '.join(list_values('table'))}{multiplier}"
            return GraphNode(label, (), "prediction", predictors and f"with {predictors}")
        case "translate":
            return GraphNode(f"translate {job.wildcards['translation']}{multiplier}", (), "preparation", "round trip")
        case "features":
            return GraphNode(f"features{multiplier}", (), "preparation", ", ".join(list_values("feature")))
        case "prepare":
            return GraphNode(f"prepare {job.wildcards['asset']}", (), "preparation")
        case "blend":
            return GraphNode("blend", (), "blend", "weights from out-of-fold scores")
    return GraphNode("results" if job.script == "publish" else job.rule)


def _compute_transitive_reduction(dependencies: _Dependencies) -> _Dependencies:
    ancestors: _Dependencies = {}
    reduction: _Dependencies = {}
    for name in TopologicalSorter(dependencies).static_order():
        indirect_ancestors = {*ancestors[dependency] for dependency in dependencies[name]}
        reduction[name] = dependencies[name] - indirect_ancestors
        ancestors[name] = dependencies[name] | indirect_ancestors
    return reduction


def _group_equivalent_models(dependencies: Mapping[str, set[str]], model_nodes: Sequence[str]) -> dict[str, str]:
    """If there are many `model_nodes`, map each to the first one with the same rule, dependencies and dependents."""
    if len(model_nodes) <= _MAX_SEPARATE_MODELS:
        return {}
    groups = defaultdict(list)
    for name in sorted(model_nodes):
        dependents = frozenset(node for node in dependencies if name in dependencies[node])
        groups[name.split()[0], frozenset(dependencies[name]), dependents].append(name)
    return {name: names[0] for names in groups.values() for name in names}
