"""Resolves the backbones, files and plugins that a config names to references."""

from functools import partial
from pathlib import Path
from typing import Any

from foldstack.cache.code_digest import compute_plugin_digest, has_top_level_name
from foldstack.cache.references import FILE_KIND, format_reference
from foldstack.cache.store import Store
from foldstack.config.base import is_plugin_reference
from foldstack.config.estimates import estimate_preparation
from foldstack.config.experiment import ExperimentSettings
from foldstack.errors import FoldstackError
from foldstack.models.registry import get_preparation_module
from foldstack.workflow.backbones import format_pin_name, resolve_backbone_revision
from foldstack.workflow.data_summary import TableSummary
from foldstack.workflow.graph import JobGraph


class AssetResolver:
    """Implements `foldstack.config.base.Assets`, and adds the jobs that produce the assets to `graph`."""

    train_table: TableSummary
    """Set once the data has been scanned, which needs the plugin metrics first."""

    def __init__(self, experiment: ExperimentSettings, graph: JobGraph, store: Store, lock_file: Path) -> None:
        self.has_grouped_folds = experiment.has_grouped_folds
        self.paths: dict[str, str] = {}
        """The path of each user's file and each copy of a plugin, by key."""
        self.backbones: dict[str, str] = {}
        """The reference of each backbone, by its name in the config, with `@revision` if it has one."""
        self.config_keys: set[str] = set()
        self._per_word, self._graph, self._store, self._lock_file = experiment.per_word, graph, store, lock_file
        self._backbone_configs: dict[str, dict[str, Any]] = {}

    def resolve_backbone(self, name: str, revision: str | None = None) -> str:
        if (pin_name := format_pin_name(name, revision)) not in self.backbones:
            resolved = resolve_backbone_revision(name, revision, self._lock_file, self._store)
            if resolved.files:
                files = {file_name: self.resolve_file(str(path)) for file_name, path in resolved.files.items()}
                params: dict[str, Any] = {"repository": None, "commit": None, "files": files}
            else:
                params = {"repository": name, "commit": resolved.commit, "files": None}
            self.backbones[pin_name] = self._graph.add_job("backbone", {"name": Path(name).name}, params)
            self._backbone_configs[self.backbones[pin_name]] = resolved.config
            self.config_keys |= {resolved.config_key} if resolved.config_key else set()
        return self.backbones[pin_name]

    def get_backbone_config(self, reference: str) -> dict[str, Any] | None:
        return self._backbone_configs.get(reference)

    def resolve_file(self, path: str) -> str:
        key = self._store.get_file_key(path)
        self.paths[key] = path
        return format_reference(FILE_KIND, key)

    def resolve_code(self, name: str) -> str:
        if not is_plugin_reference(name):
            return name
        file_name, _, attribute = name.rpartition(":")
        path = Path(file_name)
        files, key = compute_plugin_digest(path)
        if not has_top_level_name(path, attribute):
            raise FoldstackError(f'{path} defines no "{attribute}".')
        directory = self._store.root / "code" / key
        self._store.write_entry(directory, partial(_copy_files, files, path.parent))
        self.paths[key] = str(directory)
        return f"{format_reference('code', key)}/{path.name}:{attribute}"

    def resolve_tagger(self) -> str:
        return self._graph.add_job("tagger", {}, {})

    def resolve_preparation(self, name: str, **options: Any) -> str:
        table = {"columns": {"text": self.train_table.columns["text"]}, "per_word": self._per_word}
        reference = self._graph.add_job(
            "prepare",
            {"asset": name},
            {"name": name, "options": options, "table": table},
            estimate_preparation(options, self, self.train_table.size),
            (get_preparation_module(name),),
        )
        if backbone_config := self.get_backbone_config(options.get("backbone", "")):
            self._backbone_configs[reference] = backbone_config
        return reference


def _copy_files(files: list[Path], source_directory: Path, output_directory: Path) -> None:
    for file in files:
        destination = output_directory / file.relative_to(source_directory)
        destination.parent.mkdir(parents=True, exist_ok=True)
        file.copy(destination)
