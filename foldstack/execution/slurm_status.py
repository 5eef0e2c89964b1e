"""Wraps `squeue` and `sacct`, so that every job that SLURM has ended is in a state that the executor plugin retries.

The plugin (2.8) treats `PREEMPTED` and sacct's `CANCELLED by <uid>` as still running, and has no option for a status
command. The wrappers run this file as a script, so it imports only the standard library.
"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

_STATUS_FORMATS = frozendict(squeue="--format=%i|%T", sacct="--format=JobIdRaw,State")
"""By command: the argument that identifies the plugin's status query, which prints `<job id>|<state>` lines."""


def install_status_wrappers(directory: Path) -> None:
    """Write the wrappers into `directory`, and prepend it to PATH."""
    directory.mkdir()
    for name in _STATUS_FORMATS:
        if executable := shutil.which(name):
            command = shlex.join([sys.executable, "-I", "-S", __file__, executable])
            (directory / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (directory / name).chmod(0o755)
    os.environ["PATH"] = os.pathsep.join([str(directory.absolute()), *os.get_exec_path()])


def _run_wrapped_command(command: list[str]) -> int:
    """Return the exit status. Any other call than the plugin's status query is passed through."""
    if _STATUS_FORMATS[Path(command[0]).name] not in command:
        os.execv(command[0], command)
    query = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    states = {job_id: state for job_id, _, state in (line.partition("|") for line in query.stdout.splitlines())}
    preempted_ids = {job_id for job_id, state in states.items() if state == "PREEMPTED"}
    requeued_ids = _select_queued_ids(preempted_ids, command[command.index("--name") + 1]) if preempted_ids else set()
    for job_id, state in states.items():
        has_ended = state.startswith("CANCELLED") or job_id in preempted_ids - requeued_ids
        print(f"{job_id}|{'CANCELLED' if has_ended else state}")
    return query.returncode


def _select_queued_ids(job_ids: set[str], job_name: str) -> set[str]:
    """Return the `job_ids` that SLURM may still run. sacct can show a requeued job as `PREEMPTED` until it restarts."""
    # A job in an array has two IDs: sacct prints `%A`, and squeue `%i`.
    command = ["squeue", "--noheader", "--states=PENDING,RUNNING,SUSPENDED,COMPLETING", "--format=%A %i"]
    query = subprocess.run([*command, "--name", job_name], stdout=subprocess.PIPE, text=True)
    return job_ids if query.returncode else job_ids & set(query.stdout.split())


if __name__ == "__main__":
    sys.exit(_run_wrapped_command(sys.argv[1:]))
