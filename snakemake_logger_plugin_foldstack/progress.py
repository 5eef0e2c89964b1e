"""Shows a run's progress: a live display on a terminal, and one line for each finished job elsewhere."""

import logging
import re
import sys
import time
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import timedelta
from os.path import relpath
from pathlib import Path

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

_LOG_RECORD = re.compile(r"^\d{4}-\S+ \S+ (DEBUG|INFO|WARNING|ERROR) ", re.MULTILINE)
_TRACEBACK_HINT = re.compile(r" \(the traceback is in .*\)$")
_INTERRUPT_MESSAGE = "Terminating processes on user request"
_LOG_TAIL_BYTES = 2**14
_MAX_DISPLAYED_JOBS = 12


@dataclass(frozen=True)
class StartedJob:
    title: str
    log_path: Path
    start_time: float = field(default_factory=time.monotonic)

    def read_last_message(self, level: str) -> str:
        """Return the last message of `level` in the job's log, which cluster jobs write too."""
        try:
            with self.log_path.open("rb") as file:
                file.seek(max(0, self.log_path.stat().st_size - _LOG_TAIL_BYTES))
                fields = _LOG_RECORD.split(file.read().decode(errors="replace"))
        except OSError:
            return ""
        return dict(zip(fields[1::2], fields[2::2], strict=True)).get(level, "").strip()


class ProgressDisplay:
    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
        self._start_time = time.monotonic()
        self._job_count = self._finished_count = 0
        self._running_jobs: dict[int, StartedJob] = {}
        self._failures: dict[int, tuple[StartedJob, str]] = {}
        self._errors: list[str] = []
        self._is_interrupted = False
        self._live = Live(
            self, console=self._console, refresh_per_second=2, transient=True, redirect_stdout=sys.stdout.isatty()
        )

    def handle_record(self, record: logging.LogRecord) -> None:
        fields = vars(record)
        match fields.get("event"):
            case "run_info" if "stats" in fields:
                self._job_count = fields["stats"]["total"]
            case "job_info":
                log_path = Path(next(iter(fields["log"]), "")).absolute()
                self._running_jobs[fields["jobid"]] = StartedJob(fields["rule_msg"] or fields["rule_name"], log_path)
                self._failures.pop(fields["jobid"], None)
                if self._console.is_terminal:
                    self._live.start()
            case "job_finished" if job := self._running_jobs.pop(fields["job_id"], None):
                self._finished_count += 1
                if not self._console.is_terminal:
                    elapsed_time = _format_elapsed_time(job.start_time)
                    self._console.print(f"[{self._finished_count}/{self._job_count}] {job.title} ({elapsed_time})")
            case "job_error" if job := self._running_jobs.pop(fields["jobid"], None):
                cause = _TRACEBACK_HINT.sub("", job.read_last_message("ERROR")) or (fields["rule_msg"] or "").strip()
                self._failures[fields["jobid"]] = job, cause or "It exited without a message, perhaps out of memory."
            case _ if record.levelno >= logging.ERROR:
                self._errors.append(record.getMessage().strip())
            case _ if record.levelno == logging.WARNING:
                self._console.print(record.getMessage())
            case _:
                self._is_interrupted |= record.getMessage().startswith(_INTERRUPT_MESSAGE)

    def __rich__(self) -> RenderableType:
        failed = f", {len(self._failures)} failed" * bool(self._failures)
        header = Table.grid(padding=(0, 2))
        header.add_row(
            ProgressBar(self._job_count, self._finished_count, width=30),
            f"{self._finished_count} of {self._job_count} jobs{failed}",
            _format_elapsed_time(self._start_time),
        )
        jobs = list(self._running_jobs.values())
        lines = [
            Text.assemble(
                f"  {_format_elapsed_time(job.start_time)}  {job.title}  ",
                (job.read_last_message("INFO").partition("\n")[0], "dim"),
            )
            for job in jobs[:_MAX_DISPLAYED_JOBS]
        ]
        if len(jobs) > _MAX_DISPLAYED_JOBS:
            lines.append(Text(f"  and {len(jobs) - _MAX_DISPLAYED_JOBS} more"))
        for line in lines:
            line.truncate(self._console.width, overflow="ellipsis")
        return Group(header, *lines)

    def report_failures(self) -> None:
        """Stop the display, and print each distinct cause once, or Snakemake's errors if no job explains them."""
        self._live.stop()
        jobs_by_cause = defaultdict(list)
        for job, cause in self._failures.values():
            jobs_by_cause[cause].append(job)
        messages = []
        for cause, (job, *similar_jobs) in jobs_by_cause.items():
            repetition = f", and {len(similar_jobs)} more like it" * bool(similar_jobs)
            messages.append(f"{job.title} failed{repetition} ({relpath(job.log_path)}):\n  {cause}")
        for message in () if self._is_interrupted else messages or dict.fromkeys(self._errors):
            self._console.print(message)


def _format_elapsed_time(start_time: float) -> str:
    return str(timedelta(seconds=round(time.monotonic() - start_time)))
