"""`foldstack run`: calls Snakemake with the progress logger, and stops its jobs on a signal."""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, suppress
from io import StringIO
from pathlib import Path

lazy import psutil
lazy from snakemake.cli import args_to_api, parse_args
lazy from snakemake.exceptions import print_exception

from foldstack.cache.code_digest import WORKFLOW_DIRECTORY
from foldstack.config.loading import DEFAULT_CONFIG_PATH, load_config
from foldstack.devices import get_cpu_count
from foldstack.errors import FoldstackError
lazy from foldstack.execution.controller import Controller
lazy from foldstack.execution.supervision import QUIET_JOBS_VARIABLE
lazy from foldstack.workflow.staleness import is_target_published

_SNAKEMAKE_OUTPUT_OPTIONS = (
    *("dryrun", "verbose", "logger", "list_rules", "list_target_rules", "dag", "rulegraph", "filegraph"),
    *("summary", "detailed_summary", "report", "lint", "delete_all_output", "delete_temp_output", "touch"),
    *("d3dag", "unlock", "list_changes", "list_input_changes", "list_params_changes", "list_untracked"),
)
"""With one of these options, Snakemake's own output is what the user asked for."""


def run_workflow(arguments: Sequence[str], *, slurm: bool) -> int:
    """Return the exit status."""
    _validate_config_early(arguments)
    # --snakefile takes one value, so the user's target after it is not read as another profile.
    profile = ["--profile", str(WORKFLOW_DIRECTORY / "profiles/slurm")] if slurm else []
    parser, options = _parse_snakemake_arguments(
        [*profile, "--snakefile", str(WORKFLOW_DIRECTORY / "Snakefile"), *arguments]
    )
    if options.cores is None and options.jobs is None:
        options.cores = get_cpu_count()
    shows_progress = not any(getattr(options, name) for name in _SNAKEMAKE_OUTPUT_OPTIONS)
    logging.getLogger("snakemake").propagate = False  # It has its own handlers.
    if shows_progress:
        options.logger = ["foldstack"]
        os.environ |= {QUIET_JOBS_VARIABLE: "1"} if sys.stderr.isatty() else {}

    succeeded = False
    with _stop_jobs_on_signal() as signals:
        try:
            succeeded = args_to_api(options, parser)
        except KeyboardInterrupt:
            pass
        except Exception as error:
            print_exception(error)
    if signals:
        print("Stopped. The same command resumes from here.", file=sys.stderr)
        return 128 + signals[0]
    if succeeded and shows_progress and Controller.latest:
        os.chdir(options.directory or ".")
        _print_summary(Controller.latest, options.targets)
    return 0 if succeeded else 1


def _validate_config_early(arguments: Sequence[str]) -> None:
    """Report a config error before Snakemake is imported, unless other options could affect the config."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("targets", nargs="*")
    parser.add_argument("--cores", "-c", nargs="?")
    parser.add_argument("--configfile", nargs="*", type=Path)
    options, remaining_arguments = parser.parse_known_args(arguments)
    if not remaining_arguments:
        load_config(options.configfile or [DEFAULT_CONFIG_PATH])


def _parse_snakemake_arguments(arguments: list[str]) -> tuple[argparse.ArgumentParser, argparse.Namespace]:
    parse = parse_args  # Import Snakemake with the real standard error, which it keeps a reference to.
    try:
        with redirect_stderr(StringIO()) as messages:  # It names its profiles, and prints pages of usage on an error.
            return parse(arguments)
    except SystemExit:
        if cause := messages.getvalue().partition(": error: ")[2].strip():
            raise FoldstackError(f"{cause}. `snakemake --help` lists the options.") from None
        raise


@contextmanager
def _stop_jobs_on_signal() -> Iterator[list[int]]:
    """Yield the list of received signals. The first stops the jobs gracefully, and a second one kills them."""
    signals: list[int] = []

    def handle_signal(signal_number: int, _: object) -> None:
        signals.append(signal_number)
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGTERM if len(signals) == 1 else signal.SIGKILL)
        if len(signals) > 1:
            os._exit(128 + signal_number)
        raise KeyboardInterrupt  # Snakemake then cancels a cluster's jobs, and waits for local ones.

    previous_handlers = {number: signal.signal(number, handle_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield signals
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _print_summary(controller: Controller, targets: Sequence[str]) -> None:
    plan = controller.plan
    published_targets = [rule for rule in ("ensemble", "bundle") if is_target_published(plan, plan.get_job(rule))]
    if not controller.has_started and {*(targets or ["ensemble"])} <= {*published_targets, "download"}:
        print("Nothing to do: everything is up to date.")
        controller.print_leaderboard()
    if "ensemble" in published_targets:
        print(f"The results and report.html are in {plan.get_job('ensemble').params['results_directory']}/.")
    if "bundle" in targets and "bundle" in published_targets:
        latest_link = Path(plan.get_job("bundle").params["bundles_directory"], "latest")
        print(f"The bundle is {latest_link.parent / latest_link.readlink()}, and {latest_link} links to it.")
