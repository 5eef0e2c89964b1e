"""The context of a job's process: its log, its signals, its devices and its exit status."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from foldstack import devices
from foldstack.execution.fork_server import delegate_job, exit_job, is_forked
from foldstack.execution.gpu_slots import acquire_gpu_slot
from foldstack.execution.run_state import RunState, get_failure_directory, load_run_state
from foldstack.messages import format_user_error

log = logging.getLogger(__name__)

QUIET_JOBS_VARIABLE = "FOLDSTACK_QUIET_JOBS"
"""If set, jobs write only to their logs, because a live display owns the terminal."""

_title = {"title": "job"}


def set_log_title(title: str) -> None:
    """Prefix the terminal's lines with `title`."""
    _title["title"] = title


@contextmanager
def supervise_job(snakemake: Any) -> Iterator[RunState]:
    """Yield the run's state, and end the process when the block ends. `snakemake` is the object that a script gets."""
    key, log_path = Path(snakemake.output[0]).name, Path(snakemake.log[0])
    _configure_logging(log_path)
    set_log_title(snakemake.rule)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # On SIGTERM, a network saves a checkpoint.
        signal.signal(signal.SIGINT, lambda *_: signal.raise_signal(signal.SIGTERM))
    devices.configure_process(snakemake.threads)
    state, exit_status = None, 1
    try:
        state = load_run_state()
        if key in state.forked_keys:
            delegate_job()
        if is_forked():
            log.debug("Running in a fork: the CPU time and memory are in job.json, not in the benchmark file.")
        with ExitStack() as stack:
            if not snakemake.resources.get("gpu"):
                devices.hide_gpus()
            if not state.limits.is_cluster:
                threading.Thread(target=_terminate_after_controller, args=[state], daemon=True).start()
                if snakemake.resources.get("gpu"):
                    slot_count = snakemake.resources.get("gpu_slots") or state.limits.slots_per_gpu
                    stack.enter_context(acquire_gpu_slot(state.limits.slots_per_gpu, slot_count))
            yield state
        exit_status = 0
    except SystemExit:
        log.error("Stopped. The same command resumes from here.")
    except Exception as error:
        message = format_user_error(error, state.plan.store.root if state else Path.cwd())
        if message is None:
            log.debug("", exc_info=True)
        elif state and not isinstance(error, MemoryError):
            with suppress(OSError):
                failure_path = get_failure_directory(state.plan.store) / key
                failure_path.write_text(f"{_title['title']}: {message}")
        log.error(message or f"{type(error).__name__}: {error} (the traceback is in {log_path})")
    logging.shutdown()
    exit_job(exit_status)


def _terminate_after_controller(state: RunState) -> None:
    with state.get_liveness_lock():
        os.kill(os.getpid(), signal.SIGTERM)


def _configure_logging(log_path: Path) -> None:
    logging.raiseExceptions = False  # Neither a closed terminal nor a full disk should fail the job here.
    logger = logging.getLogger("foldstack")
    logger.setLevel(logging.DEBUG)
    logger.addHandler(logging.NullHandler())
    if QUIET_JOBS_VARIABLE not in os.environ:
        terminal_handler = logging.StreamHandler(sys.stderr)
        terminal_handler.setLevel(logging.INFO)
        terminal_handler.setFormatter(logging.Formatter("%(title)s: %(message)s", defaults=_title))
        logger.addHandler(terminal_handler)
    with suppress(OSError):
        file_handler = logging.FileHandler(log_path)
        file_handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        logger.addHandler(file_handler)
