"""Stores the columns and labels of the user's files."""

from pathlib import Path
from typing import Any

from foldstack.atomic import remove_path, write_atomically
from foldstack.cache.store import Store
from foldstack.execution.supervision import supervise_job
from foldstack.execution.verification import guard_code
lazy from foldstack.workflow.scan import EntryStager, ScanRequest, scan_data


def main(store: Store, key: str, output_directories: list[Path], request: dict[str, Any]) -> None:
    """Planning validates new files by reading them, and leaves their entries staged. Otherwise, read them here."""
    staging_directory = store.get_scratch_directory(key)
    with store.get_key_lock(key):
        missing_directories = [directory for directory in output_directories if not directory.exists()]
        if not all((staging_directory / directory.name).exists() for directory in missing_directories):
            scan_data(ScanRequest(**request), store, EntryStager(staging_directory))
        for directory in missing_directories:
            with write_atomically(directory) as temporary_path:
                (staging_directory / directory.name).rename(temporary_path)
        remove_path(staging_directory)


if __name__ == "__main__":
    snakemake = globals()["snakemake"]
    with supervise_job(snakemake) as state, guard_code(state, job := state.plan.get_job("ingest")):
        main(state.plan.store, job.key, list(map(Path, snakemake.output)), snakemake.params.request)
