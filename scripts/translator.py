"""Stores a translation model for both devices: as it is for a GPU, and converted for CTranslate2 on a CPU."""

from pathlib import Path

from foldstack.execution.runner import run_job
from foldstack.models.base import RuntimeOptions
from foldstack.text.translators import convert_model


def main(output_directory: Path, runtime: RuntimeOptions, *, backbone: Path) -> None:
    convert_model(backbone, output_directory)


if __name__ == "__main__":
    run_job(globals()["snakemake"], main)
