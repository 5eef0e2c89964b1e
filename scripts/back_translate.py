"""Writes the back-translated rows, each with the index of its source row."""

import json
import logging
from pathlib import Path

import pyarrow as pa

from foldstack.cache.arrays import ROUND_TRIPS_FILE, write_columns
from foldstack.cache.tables import StoredTable
from foldstack.errors import FoldstackError
from foldstack.execution.runner import run_job
from foldstack.models.base import RuntimeOptions
from foldstack.text.translation import assemble_back_translation

log = logging.getLogger("foldstack.back_translate")


def main(
    output_directory: Path, runtime: RuntimeOptions, *, table: StoredTable, sample_size: int | None, shards: list[Path]
) -> None:
    rows = table.read_rows().sample(sample_size)
    round_trips = {**json.loads((shard / ROUND_TRIPS_FILE).read_text()) for shard in shards}
    result = assemble_back_translation(rows.strings(), round_trips)
    dropped = f"{result.empty_count:,} empty, {result.runaway_count:,} runaway and {result.unchanged_count:,} unchanged"
    if not result.texts:
        raise FoldstackError(
            f"Back-translation produced 0 valid rows out of {len(rows):,}: {dropped}. "
            "Check the models, prompts and language codes."
        )
    log.warning(f"Back-translation kept {len(result.texts):,} of {len(rows):,} rows, and dropped {dropped}.")
    columns = {"text": pa.array(result.texts, pa.large_string()), "source_index": rows.index[result.source_indices]}
    write_columns(output_directory, [pa.table(columns)])


if __name__ == "__main__":
    run_job(globals()["snakemake"], main)
