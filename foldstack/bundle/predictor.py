"""The object that `foldstack.load` returns: an open bundle that predicts frames and files."""

import logging
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
lazy import pandas as pd

from foldstack.bundle.inference import InferenceEngine
from foldstack.bundle.manifest import BundledModel
from foldstack.bundle.reading import read_bundle
from foldstack.config.base import Feature
from foldstack.config.experiment import DataSettings
from foldstack.data.dataset import Dataset
from foldstack.data.files import get_format_suffix
from foldstack.data.reading import convert_frame, read_prediction_data, stream_prediction_data
from foldstack.data.writing import TableWriter, open_submission_writer
from foldstack.errors import FoldstackError
from foldstack.scoring.decision_rule import DecisionRule
lazy from foldstack.bundle.evaluation import Evaluation, evaluate_bundle

log = logging.getLogger(__name__)

type FilePath = str | os.PathLike[str]

STREAM_BATCH_ROW_COUNT = 8192
_PROGRESS_INTERVAL_SECONDS = 15
_OPTIONAL_COLUMN_ROLES = ("context", "passage", "features")


class Predictor:
    def __init__(
        self,
        path: FilePath,
        *,
        trust_code: bool = False,
        threads: int | None = None,
        device: str | None = None,
        soup: bool = False,
        int8: bool = False,
    ) -> None:
        self._manifest = read_bundle(Path(path), trust_code=trust_code)
        self.path, self.task = Path(path).resolve(), self._manifest.task
        thread_count = threads or os.process_cpu_count() or 1
        self._engine = InferenceEngine(self._manifest, thread_count, device, soup=soup, int8=int8)

    def predict(self, frame: pd.DataFrame, join: pd.DataFrame | None = None, *, scores: bool = False) -> pd.DataFrame:
        """Return the columns of `predictions.csv`, or with `scores` those of `test.csv`, on the index of `frame`.

        `join` supplies the columns that `frame` lacks, such as passages. For `task: words`, each row's `text` is a
        slide, and the result has one row per word, with the column `word` after the id.
        """
        data_settings = self._build_data_settings(has_join=join is not None)
        dataset = convert_frame(frame, data_settings, self.task.per_word, self._manifest.feature_types, join)
        columns = self._build_output_columns(dataset, self._engine.predict_scores(dataset.columns), as_scores=scores)
        predictions = pa.table(columns).to_pandas().set_axis(frame.index.repeat(dataset.sizes))
        if dataset.words is not None:
            predictions.insert(1, "word", [*words for words in dataset.words])
        return predictions

    def predict_file(
        self,
        file: FilePath,
        output: FilePath,
        *,
        join: Sequence[FilePath] = (),
        scores: bool = False,
        encoding: str | None = None,
        sheet: str | None = None,
    ) -> int:
        """Stream the predictions for `file` to `output`, in the format of its suffix, and return their row count.

        For `task: words`, the suffix `.txt` selects the submission layout. `encoding` defaults to that of the
        training files.
        """
        output_path = Path(output)
        if output_path.resolve().is_relative_to(self.path):
            raise FoldstackError(
                f"The output {output_path} is inside the bundle, which is immutable. Choose another path."
            )
        if output_path.resolve() in (Path(input_path).resolve() for input_path in (file, *join)):
            raise FoldstackError(f"The output {output_path} is an input, and would be replaced. Choose another path.")
        data_settings = self._build_data_settings(has_join=bool(join), encoding=encoding, sheet=sheet)
        batches = self._stream_scores(os.fspath(file), data_settings, [os.fspath(path) for path in join])
        row_count = 0
        if self.task.per_word and get_format_suffix(output_path) == ".txt":
            with open_submission_writer(output_path) as write_slides:
                for dataset, batch_scores in batches:
                    write_slides(dataset.ids, dataset.words or [], batch_scores)
                    row_count += len(batch_scores)
        else:
            with TableWriter(output_path) as writer:
                for dataset, batch_scores in batches:
                    writer.write(self._build_output_columns(dataset, batch_scores, as_scores=scores))
                    row_count += len(batch_scores)
        return row_count

    def evaluate(
        self, file: FilePath, *, join: Sequence[FilePath] = (), encoding: str | None = None, sheet: str | None = None
    ) -> Evaluation:
        """Score the bundle on the labeled `file`, which is read into memory."""
        dataset = read_prediction_data(
            [os.fspath(file)],
            self._build_data_settings(has_join=bool(join), encoding=encoding, sheet=sheet),
            self.task.per_word,
            self._manifest.feature_types,
            join_paths=[os.fspath(path) for path in join],
        )
        return evaluate_bundle(self._manifest, self._engine, dataset)

    def _stream_scores(
        self, path: str, data_settings: DataSettings, join_paths: list[str]
    ) -> Iterator[tuple[Dataset, np.ndarray]]:
        row_count, last_log_time = 0, time.monotonic()
        for dataset in stream_prediction_data(
            [path],
            data_settings,
            self.task.per_word,
            self._manifest.feature_types,
            join_paths=join_paths,
            include_labels=False,
            max_rows=STREAM_BATCH_ROW_COUNT,
        ):
            if len(dataset.sizes):
                yield dataset, self._engine.predict_scores(dataset.columns)
            row_count += len(dataset.sizes)
            if time.monotonic() - last_log_time > _PROGRESS_INTERVAL_SECONDS:
                log.info(f"{path}: predicted {row_count:,} rows")
                last_log_time = time.monotonic()

    def _build_data_settings(
        self, *, has_join: bool, encoding: str | None = None, sheet: str | None = None
    ) -> DataSettings:
        """Return the training `data` settings, without the optional columns that no bundled model reads."""
        join_key, training_settings = self._manifest.join_key, self._manifest.data_settings
        if has_join and join_key is None:
            raise FoldstackError(
                f"The bundle {self.path} was trained without `data.join`, so it has no join key. Omit the joined table."
            )
        used_roles = {*_collect_column_roles(model) for model in self._manifest.models.values()}
        unused_roles = set(_OPTIONAL_COLUMN_ROLES) - used_roles
        settings = {key: value for key, value in training_settings.items() if key not in unused_roles}
        # The readers take their paths as arguments, so these only satisfy validation.
        placeholder_paths = {"train": "", "join": join_key and {"file": "", "key": join_key}}
        file_options = {"encoding": encoding or training_settings["encoding"], "sheet": sheet}
        return DataSettings.model_validate(settings | placeholder_paths | file_options)

    def _build_output_columns(
        self, dataset: Dataset, scores: np.ndarray, *, as_scores: bool
    ) -> dict[str, pa.Array | np.ndarray]:
        rule = DecisionRule("scores") if as_scores else self._manifest.decision_rule
        return {dataset.id_name: dataset.ids} | rule.to_columns(self.task, scores)


def _collect_column_roles(consumer: BundledModel | Feature) -> set[str]:
    """Return the column roles that `consumer` reads, directly or through the features that it depends on."""
    features = consumer.needs if isinstance(consumer, Feature) else consumer.features
    return set(consumer.columns).union(*map(_collect_column_roles, features.values()))
