"""Extracts features in memory, as a bundle does for each chunk of new rows."""

import json
from collections.abc import Mapping
from dataclasses import asdict

import pyarrow as pa

from foldstack.config.base import Feature
from foldstack.data.rows import Rows
from foldstack.models.base import FeatureExtractor, RuntimeOptions, create_feature_extractor

type ColumnMapping = Mapping[str, pa.Array | pa.ChunkedArray]


class Featurizer:
    """Caches the features of the most recent `columns`, so that models with a common feature extract it once."""

    def __init__(self, per_word: bool, run: RuntimeOptions) -> None:
        self.per_word, self.run = per_word, run
        self._extractors: dict[str, FeatureExtractor] = {}
        self._feature_cache: dict[str, ColumnMapping] = {}
        self._source_columns: ColumnMapping = {}

    def build_rows(
        self, columns: ColumnMapping, requested_columns: tuple[str, ...], features: Mapping[str, Feature]
    ) -> Rows:
        """Return rows with `text`, the `requested_columns`, and a `<role>.<name>` column per output of `features`."""
        if columns is not self._source_columns:
            self._source_columns, self._feature_cache = columns, {}
        prefixes = ("text", *requested_columns)
        input_columns = {name: column for name, column in columns.items() if name.partition(".")[0] in prefixes}
        feature_columns = {
            f"{role}.{name}": column
            for role, feature in features.items()
            for name, column in self._extract_feature(feature).items()
        }
        return Rows.from_columns(input_columns | feature_columns, self.per_word)

    def _extract_feature(self, feature: Feature) -> ColumnMapping:
        cache_key = json.dumps(asdict(feature), sort_keys=True)
        if cache_key not in self._extractors:
            self._extractors[cache_key] = create_feature_extractor(feature.name, feature.options, self.run)
        if cache_key not in self._feature_cache:
            extractor = self._extractors[cache_key]
            rows = self.build_rows(self._source_columns, feature.columns, feature.needs)
            columns = extractor.extract_columns(rows) if extractor.should_precompute(rows) else {}
            self._feature_cache[cache_key] = columns
        return self._feature_cache[cache_key]
