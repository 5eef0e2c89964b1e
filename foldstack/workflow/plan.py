"""From a config to a plan."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from foldstack.cache.code_digest import compute_job_code_digests
from foldstack.cache.references import DATA_KINDS, SENTENCE_CACHE_KIND, find_references
from foldstack.cache.store import Store
from foldstack.config.dependencies import ModelDependencies
from foldstack.config.experiment import ExperimentSettings
from foldstack.errors import FoldstackError
from foldstack.report.directory import check_results_directory
from foldstack.workflow.assets import AssetResolver
from foldstack.workflow.backbones import LOCK_FILE
from foldstack.workflow.checks import iter_plan_errors
from foldstack.workflow.data_summary import (
    compute_scan_key,
    create_scan_request,
    list_unlabeled_files,
    load_data_summary,
)
from foldstack.workflow.graph import JobGraph
from foldstack.workflow.jobs import Plan
from foldstack.workflow.planner import Planner
from foldstack.workflow.targets import add_target_jobs

_COMMON_SCRIPTS = ("features", "train", "blend", "publish", "bundle")


def create_plan(dependencies: ModelDependencies, config_path: Path, store: Store | None = None) -> Plan:
    """Validate the data, and give every job its key and path. Pass `store` if the caller holds its planning lock."""
    experiment, graph = dependencies.experiment, JobGraph()
    store = store or Store(Path(experiment.store))
    for error in _iter_path_errors(experiment):
        raise FoldstackError(f"{config_path}: {error}")
    store.create()
    check_results_directory(experiment)

    with store.planning_lock:
        assets = AssetResolver(experiment, graph, store, config_path.with_name(LOCK_FILE))
        metrics = [assets.resolve_code(metric) for metric in experiment.metrics]
        request = create_scan_request(experiment, metrics, store)
        graph.add_job("ingest", {}, {"request": request})
        (ingest_key,) = graph.jobs
        with ThreadPoolExecutor(1) as pool:
            scan = pool.submit(load_data_summary, request, store, assets.paths, store.get_scratch_directory(ingest_key))
            for script in _COMMON_SCRIPTS:  # Fill the cache of parsed sources while the scan's subprocess runs.
                compute_job_code_digests(script)
        data = scan.result()
        assets.train_table = data.tables["train"]
        planner = Planner(dependencies, data, graph, assets, metrics)
        try:
            for error in iter_plan_errors(planner):
                raise FoldstackError(error)
            add_target_jobs(planner)
        except FoldstackError as error:
            raise FoldstackError(f"{config_path}: {error}") from None

    default_paths = {key: str(store.root / path) for key, path in _iter_default_paths(graph)}
    # A stored key is used where it is, so that renaming a model retrains nothing.
    stored_paths = {path.name: str(path) for path in store.iter_entries() if path.name in default_paths}
    auxiliary_keys = frozenset({compute_scan_key(request), *assets.config_keys})
    paths = default_paths | stored_paths | assets.paths
    return Plan(graph.jobs, store, paths, frozenset(stored_paths), auxiliary_keys, experiment.jobs_per_gpu)


def _iter_default_paths(graph: JobGraph) -> Iterator[tuple[str, str]]:
    for job in graph.jobs.values():
        yield job.key, job.default_path
        yield from ((key, f"ingest/kind={kind}/{key}") for kind, key in job.inputs if kind in DATA_KINDS)
        if job.rule == "translate":
            yield from (
                (key, f"{kind}/{key}") for kind, key in find_references(job.params) if kind == SENTENCE_CACHE_KIND
            )


def _iter_path_errors(experiment: ExperimentSettings) -> Iterator[str]:
    for path in list_unlabeled_files(experiment):
        if not Path(path).is_file():
            yield f'pseudo.rows is "{path}", which is not `test`, a translation or a file.'
    if "{" in experiment.store or "}" in experiment.store:
        yield f"store: {experiment.store} contains a brace, which Snakemake reads as a wildcard. Use a symbolic link."
    for setting, directory in {"results": Path(experiment.results), "bundles": Path(experiment.bundles)}.items():
        if directory.is_file() or directory.resolve().is_relative_to(Path(experiment.store).resolve()):
            yield f"{setting}: {directory} must be a directory outside the store."
