"""One embedding per text from a frozen encoder, with the pooling that its sentence-transformers config specifies."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from foldstack.data.rows import Rows, build_list_column
from foldstack.models.base import FeatureExtractor, RuntimeOptions
from foldstack.models.features.sentence_pooling import SentencePooling
from foldstack.models.features.tokens import TokenExtractor
from foldstack.models.token_columns import get_list_lengths, pack_tokens
from foldstack.nn.devices import get_compute_dtype, map_batches
from foldstack.nn.encoder import create_encoder
from foldstack.nn.int8 import quantize_layers
from foldstack.nn.pretrained import load_pretrained


class EmbeddingExtractor(FeatureExtractor):
    """Columns: `vector` (float32) and `is_truncated`."""

    def __init__(self, run: RuntimeOptions, options: Mapping[str, Any]) -> None:
        super().__init__(run, options)
        backbone = options["backbone"]
        self.prefix: str = options["prefix"]
        self.device = torch.device(run.device)
        self.token_extractor = TokenExtractor(run, {"backbone": backbone, "max_length": options["max_length"]})
        model, _ = load_pretrained(backbone)
        self.encoder = create_encoder(model, dtype=get_compute_dtype(self.device)).to(self.device)
        if run.int8:
            quantize_layers(self.encoder.layers)
        tokenizer = self.token_extractor.tokenizer
        prefix_windows = tokenizer.build_windows(tokenizer.encode_texts([self.prefix])[0])
        prefix_token_count = len(prefix_windows.ids) - 1 if self.prefix else 0
        self.pooling = SentencePooling.read(backbone, prefix_token_count, options.get("pooling_version", 1))

    def extract_columns(self, rows: Rows) -> dict[str, pa.Array]:
        torch.set_num_threads(self.run.threads)
        prefixed_rows = Rows.from_columns({"text": [self.prefix + text for text in rows.strings()]})
        token_columns = self.token_extractor.extract_columns(prefixed_rows)
        token_rows = Rows.from_columns({f"tokens.{name}": column for name, column in token_columns.items()})
        token_counts = get_list_lengths(token_rows, "tokens.ids")

        def embed_batch(row_indices: np.ndarray) -> torch.Tensor:
            packed = pack_tokens(token_rows, row_indices, self.device)
            return self.pooling.pool_states(self.encoder(packed), packed.sequences.lengths, token_counts[row_indices])

        embeddings = np.empty((len(rows), self.encoder.width * len(self.pooling.modes)), np.float32)
        order = np.argsort(token_counts, kind="stable")
        # A list, so that a GPU has every batch queued before the host waits for a result.
        for row_indices, batch_embeddings in list(map_batches(embed_batch, order, token_counts, self.device)):
            embeddings[row_indices] = batch_embeddings.cpu().numpy()
        return {
            "vector": build_list_column(embeddings, np.ones(len(rows), np.int64)),
            "is_truncated": token_columns["is_truncated"],
        }

    def get_warning(self, rows: Rows, columns: pa.Table) -> str | None:
        return self.token_extractor.get_warning(rows, columns)
