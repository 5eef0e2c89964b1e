"""What a run records in `store/run/` for its jobs, so that they do what was planned, whatever is edited meanwhile."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import BaseFileLock, FileLock

from foldstack.atomic import write_atomically
from foldstack.cache.store import Store
from foldstack.errors import FoldstackError
from foldstack.workflow.jobs import Plan
from foldstack.workflow.resources import ResourceLimits

_RUN_VARIABLE = "FOLDSTACK_RUN"


@dataclass(frozen=True)
class RunState:
    run_id: str
    plan: Plan
    limits: ResourceLimits
    content_digests: dict[str, str]
    """Of each source file that is part of a key."""
    library_versions: dict[str, str]
    forked_keys: list[str]
    """The jobs that the fork server runs."""

    def get_liveness_lock(self) -> BaseFileLock:
        """Return the lock that the run's main process holds for as long as it lives."""
        return FileLock(get_run_directory(self.plan.store) / f"{self.run_id}.lock", poll_interval=0.5)

    def save(self) -> None:
        """Write the state, and name its file in the environment that jobs inherit."""
        path = get_run_directory(self.plan.store) / f"{self.run_id}.json"
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(
                json.dumps(vars(self) | {"plan": self.plan.to_dict(), "limits": asdict(self.limits)})
            )
        os.environ[_RUN_VARIABLE] = str(path)


def load_run_state() -> RunState:
    if _RUN_VARIABLE not in os.environ:
        raise FoldstackError("This job was started without the workflow's `onstart` hook. Remove --no-hooks.")
    try:
        values = json.loads(Path(os.environ[_RUN_VARIABLE]).read_text())
    except FileNotFoundError:
        raise FoldstackError("The run that queued this job has been superseded. The new run does its work.") from None
    return RunState(**values | {"plan": Plan.from_dict(values["plan"]), "limits": ResourceLimits(**values["limits"])})


def get_run_directory(store: Store) -> Path:
    return store.root / "run"


def get_failure_directory(store: Store) -> Path:
    """Return the directory with the message of each job that would fail again until the user acts, by key."""
    return get_run_directory(store) / "failures"
