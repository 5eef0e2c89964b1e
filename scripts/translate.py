"""Translates one shard of the distinct sentences to another language and back."""

import json
from pathlib import Path

from foldstack.cache.arrays import ROUND_TRIPS_FILE
from foldstack.cache.tables import StoredTable
from foldstack.execution.runner import run_job
from foldstack.models.base import RuntimeOptions
from foldstack.text.translation import translate_round_trips
from foldstack.text.translators import TranslationDirection


def main(
    output_directory: Path,
    runtime: RuntimeOptions,
    *,
    table: StoredTable,
    sample_size: int | None,
    forward: TranslationDirection,
    backward: TranslationDirection,
    beam_count: int,
    shard_index: int,
    shard_count: int,
    cache_directory: Path,
) -> None:
    round_trips = translate_round_trips(
        table.read_rows().sample(sample_size).strings(),
        forward,
        backward,
        beam_count=beam_count,
        shard_index=shard_index,
        shard_count=shard_count,
        cache_directory=cache_directory,
        device=runtime.device,
        thread_count=runtime.threads,
    )
    (output_directory / ROUND_TRIPS_FILE).write_text(json.dumps(round_trips))


if __name__ == "__main__":
    run_job(globals()["snakemake"], main)
