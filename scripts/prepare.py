"""Makes an asset from the training texts: a pretrained backbone, or word vectors."""

from pathlib import Path
from typing import Any

from foldstack.cache.tables import StoredTable
from foldstack.execution.runner import run_job
from foldstack.models.base import RuntimeOptions, prepare_asset


def main(
    output_directory: Path, runtime: RuntimeOptions, *, name: str, options: dict[str, Any], table: StoredTable
) -> None:
    prepare_asset(name, options, table.read_rows(), output_directory, runtime)


if __name__ == "__main__":
    run_job(globals()["snakemake"], main)
