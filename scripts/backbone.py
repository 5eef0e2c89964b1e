"""Stores a Hugging Face model, with its weights as safetensors."""

import logging
from pathlib import Path

from foldstack.cache.backbone_conversion import UnsafeCheckpointError, write_backbone
from foldstack.cache.backbone_files import select_checkpoint_files, select_metadata_files
from foldstack.cache.hub import HubSnapshot
from foldstack.errors import FoldstackError
from foldstack.execution.runner import run_job
from foldstack.models.base import RuntimeOptions

log = logging.getLogger("foldstack.backbone")


def main(
    output_directory: Path,
    runtime: RuntimeOptions,
    *,
    repository: str | None,
    commit: str | None,
    files: dict[str, Path] | None,
) -> None:
    if files:
        write_backbone(str(files[select_checkpoint_files(files)[0]].parent), files, output_directory)
    else:
        _download_backbone(HubSnapshot(str(repository), str(commit)), output_directory)


def _download_backbone(snapshot: HubSnapshot, output_directory: Path) -> None:
    checkpoint_files = _download_checkpoint(snapshot)
    metadata_files = snapshot.download_files(select_metadata_files(snapshot.list_files()))
    try:
        write_backbone(snapshot.repository, metadata_files | checkpoint_files, output_directory)
    except UnsafeCheckpointError as error:
        conversion = _require_conversion(snapshot, error)
        log.info(f"The checkpoint is an unsafe pickle. Using the hub's safetensors conversion, {conversion.commit}.")
        write_backbone(snapshot.repository, metadata_files | _download_checkpoint(conversion), output_directory)


def _download_checkpoint(snapshot: HubSnapshot) -> dict[str, Path]:
    if not (names := select_checkpoint_files(snapshot.list_files())):
        raise FoldstackError(
            f'"{snapshot.repository}" has no model.safetensors or pytorch_model.bin at commit {snapshot.commit}. '
            "Choose another model or `revision`."
        )
    return snapshot.download_files(names)


def _require_conversion(snapshot: HubSnapshot, error: UnsafeCheckpointError) -> HubSnapshot:
    try:
        if conversion := snapshot.find_conversion():
            return conversion
        reason = "The hub has no safetensors conversion of it. Request one in the Space safetensors/convert, and rerun."
    except FoldstackError as lookup_error:
        reason = f"The search for the hub's safetensors conversion failed: {lookup_error}"
    command = f"hf download {snapshot.repository} --revision {snapshot.commit} --local-dir DIRECTORY"
    raise FoldstackError(f"{error}\n`{command}` makes that copy.\n{reason}")


if __name__ == "__main__":
    run_job(globals()["snakemake"], main)
