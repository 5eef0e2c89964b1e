"""The models, the texts and the worker protocol that every loop of the GPU benchmark shares."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

BATCH_SIZE, FOLD_COUNT, LEARNING_RATE = 16, 4, 3e-5
RESULT_PREFIX = "result: "

_BASE_SIZE = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072}
CONFIGS: dict[str, dict[str, Any]] = {
    "BERT": {"model_type": "bert", **_BASE_SIZE},
    "ModernBERT": {"model_type": "modernbert"},
    "DeBERTa-v3": {"model_type": "deberta-v2", **_BASE_SIZE, "vocab_size": 128100, "relative_attention": True}
    | {"position_biased_input": False, "position_buckets": 256, "pos_att_type": ["p2c", "c2p"]}
    | {"norm_rel_ebd": "layer_norm", "share_att_key": True},
}
QUANTILES = [0, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, 0.999, 1]
LENGTH_QUANTILES = {
    "short": [5, 10, 12, 15, 21, 29, 35, 49, 60, 65],  # Quora's questions, in BERT's tokens.
    "medium": [28, 38, 49, 71, 113, 172, 220, 341, 512, 512],  # CommonLit's summaries.
    "long": [150, 240, 310, 410, 512, 512, 512, 512, 512, 512],  # Essays, truncated to 512 tokens.
}

type Texts = list[np.ndarray]


def create_texts(length_name: str, row_count: int) -> Texts:
    """Return random token ids, whose lengths have the distribution `length_name`, in random order."""
    generator = np.random.default_rng(0)
    lengths = np.interp((np.arange(row_count) + 0.5) / row_count, QUANTILES, LENGTH_QUANTILES[length_name])
    return [generator.integers(5, 1000, length) for length in generator.permutation(lengths.round().astype(int))]


def split_folds(texts: Texts) -> list[tuple[Texts, Texts]]:
    """Return the training and the validation texts of each fold."""
    return [
        ([text for row, text in enumerate(texts) if row % FOLD_COUNT != fold], texts[fold::FOLD_COUNT])
        for fold in range(FOLD_COUNT)
    ]


def get_labels(texts: Texts) -> np.ndarray:
    return np.array([text[0] % 2 for text in texts], np.float32)


def read_clock() -> float:
    """Return the time at which all queued GPU work has finished."""
    import torch

    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def send_result(**values: object) -> None:
    print(RESULT_PREFIX + json.dumps(values), flush=True)


def wait_for_gpu() -> None:
    """Block until the driver grants exclusive use of the GPU."""
    import torch

    read_clock()
    torch.cuda.empty_cache()
    send_result(is_ready=True)
    if not sys.stdin.readline():
        sys.exit("The driver exited.")


def save_backbone(name: str, directory: Path, is_tiny: bool) -> None:
    """Save the architecture `name` with random weights, and report the hardware and the libraries."""
    import torch
    import transformers

    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    config = transformers.AutoConfig.for_model(**CONFIGS[name] | (sizes if is_tiny else {}))
    transformers.logging.disable_progress_bar()
    transformers.AutoModel.from_config(config).save_pretrained(directory)
    device_name = torch.cuda.get_device_name() if torch.cuda.is_available() else "No GPU"
    send_result(environment=f"{device_name}, torch {torch.__version__}, transformers {transformers.__version__}")


if __name__ == "__main__":
    save_backbone(sys.argv[1], Path(sys.argv[2]), sys.argv[3] == "tiny")
