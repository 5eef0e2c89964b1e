"""Computes one feature of one table, in chunks."""

import logging
from pathlib import Path
from typing import Any

import pyarrow as pa

from foldstack.cache.arrays import read_columns, write_columns
from foldstack.cache.tables import StoredTable
from foldstack.execution.runner import run_job
from foldstack.models.base import RuntimeOptions, create_feature_extractor
from foldstack.models.prediction import iter_chunks

log = logging.getLogger("foldstack.features")


def main(
    output_directory: Path, runtime: RuntimeOptions, *, name: str, options: dict[str, Any], table: StoredTable
) -> None:
    extractor, rows = create_feature_extractor(name, options, runtime), table.read_rows()
    if not extractor.should_precompute(rows):
        write_columns(output_directory, [pa.table({})])
        return
    write_columns(output_directory, (pa.table(extractor.extract_columns(chunk)) for chunk in iter_chunks(rows)))
    if warning := extractor.get_warning(rows, read_columns(output_directory)):
        log.warning(warning)


if __name__ == "__main__":
    run_job(globals()["snakemake"], main)
