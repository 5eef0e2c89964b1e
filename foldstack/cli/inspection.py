"""The commands that plan an experiment without running it: `plan`, `dag` and `clean`."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from rich.console import Console
from rich.filesize import decimal
from rich.table import Table

from foldstack.cache.garbage_collection import UnusedEntry, find_unused_entries, lock_exclusively, remove_entries
from foldstack.cache.store import Store
from foldstack.config.dependencies import ModelDependencies
from foldstack.config.loading import DEFAULT_CONFIG_PATH, load_config
from foldstack.errors import FoldstackError
from foldstack.report.dag import render_svg
from foldstack.workflow.plan import create_plan
from foldstack.workflow.targets import summarize_jobs
lazy from foldstack.workflow.rerun_reasons import explain_pending_jobs

_NON_TERMINAL_WIDTH = 1000


def show_plan(config_paths: Sequence[Path], target: str) -> None:
    dependencies = load_config(config_paths)
    groups = explain_pending_jobs(create_plan(dependencies, config_paths[-1]), target, dependencies.experiment.data)
    if not groups:
        print(f"Nothing to do: `{target}` is up to date.")
        return
    rows = [
        (group.title, str(len(group.jobs)), group.format_folds_and_seeds(), "; ".join(group.reasons))
        for group in groups
    ]
    _print_table(("Would run", "Jobs", "For", "Why"), rows)
    job_count = sum(len(group.jobs) for group in groups)
    print(f"{job_count:,} job{'s' * (job_count > 1)} would run.")


def draw_dag(config_paths: Sequence[Path], output_path: Path) -> None:
    if output_path.suffix.lower() != ".svg":
        raise FoldstackError(f"--output is {output_path}, but the graph is an SVG. Use a name that ends in .svg.")
    plan = create_plan(load_config(config_paths), config_paths[-1])
    output_path.parent.mkdir(parents=True, exist_ok=True)
    output_path.write_text(render_svg(summarize_jobs(job for job in plan.jobs.values() if job.rule != "bundle")))
    print(f"Wrote {output_path}.")


def clean_store(config_paths: Sequence[Path], confirm: Callable[[str], bool]) -> None:
    """Each of `config_paths` is a separate experiment. Every store that they name is cleaned."""
    configs_by_store: dict[Path, dict[Path, ModelDependencies]] = defaultdict(dict)
    for path in config_paths or [DEFAULT_CONFIG_PATH]:
        dependencies = load_config([path])
        configs_by_store[Path(dependencies.experiment.store).resolve()][path] = dependencies
    for root, configs in configs_by_store.items():
        store, config_names = Store(root), ", ".join(map(str, configs))
        with lock_exclusively(store):
            plans = [create_plan(dependencies, path, store) for path, dependencies in configs.items()]
            entries = find_unused_entries(store, {*plan.paths.keys() | plan.auxiliary_keys for plan in plans})
            if not entries:
                print(f"Nothing to remove: everything in {root} is used by {config_names}.")
                continue
            _print_unused_entries(entries)
            size = decimal(sum(entry.byte_count for entry in entries))
            print(f"{size} in {root} is not used by {config_names}. Name every config whose outputs you want to keep.")
            if confirm("Remove it?"):
                remove_entries(store, entries)
                print(f"Freed {size}.")


def _print_unused_entries(entries: Sequence[UnusedEntry]) -> None:
    byte_counts = defaultdict(list)
    for entry in entries:
        byte_counts[entry.description].append(entry.byte_count)
    groups = sorted(byte_counts.items(), key=lambda group: -sum(group[1]))
    _print_table(
        ("Unused", "Entries", "Size"), [(name, str(len(sizes)), decimal(sum(sizes))) for name, sizes in groups]
    )


def _print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(box=None, pad_edge=False)
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _NON_TERMINAL_WIDTH
    console.print(table)
