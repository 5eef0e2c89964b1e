"""Compares a bundle with its checkpoints run through transformers: `python -m benchmarks.prediction BUNDLE FILE`.

FILE is a labeled CSV file with every input column. The peer runs each fold's checkpoint and each frozen encoder
sequentially, on length-sorted batches. The peer is timed on its encoders only, on a sample of the rows; the bundle is
timed on all of its work. Neither time includes loading.
"""

import argparse
import time
from collections.abc import Iterator
from itertools import batched
from pathlib import Path

import pandas as pd
import torch
import transformers
from safetensors.torch import load_file

import foldstack
from foldstack.bundle.manifest import BundleManifest
from foldstack.bundle.reading import read_bundle
from foldstack.devices import configure_process, get_cpu_count
from foldstack.models.network import WEIGHTS_FILE
from foldstack.nn.devices import get_compute_dtype

ENCODER_KEY_PREFIX = "encoder.model."


def iter_checkpoints(manifest: BundleManifest) -> Iterator[tuple[str, dict[str, torch.Tensor]]]:
    """Yield the backbone directory of each encoder, and the fine-tuned weights that override the backbone's."""
    for model in manifest.models.values():
        if model.settings["kind"] == "frozen":
            yield model.settings["backbone"], {}
        elif model.settings["kind"] == "transformer":
            for fit_directory in model.fit_directories:
                encoder_weights = {
                    key.removeprefix(ENCODER_KEY_PREFIX): tensor
                    for key, tensor in load_file(Path(fit_directory, WEIGHTS_FILE)).items()
                    if ENCODER_KEY_PREFIX in key
                }
                yield model.settings["backbone"], encoder_weights


@torch.inference_mode()
def measure_peer_throughput(manifest: BundleManifest, texts: list[str]) -> float:
    """Return the rows per second at which transformers runs all of the bundle's encoders on `texts`."""
    dtype, seconds = get_compute_dtype(torch.device("cpu")), 0.0
    for backbone, weights in iter_checkpoints(manifest):
        tokenizer = transformers.AutoTokenizer.from_pretrained(backbone)
        model = transformers.AutoModel.from_pretrained(backbone, dtype=dtype)
        assert not model.load_state_dict(weights, strict=False).unexpected_keys
        model(**tokenizer(texts[:2], padding=True, truncation=True, return_tensors="pt"))  # Warm-up.
        start_time = time.perf_counter()
        token_ids = sorted(tokenizer(texts, truncation=True, max_length=512)["input_ids"], key=len)
        for batch in batched(token_ids, 32, strict=False):
            model(**tokenizer.pad({"input_ids": list(batch)}, return_tensors="pt"))
        seconds += time.perf_counter() - start_time
    return len(texts) / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("file", type=Path)
    parser.add_argument("--peer-rows", type=int, default=1000)
    parser.add_argument("--threads", type=int, default=get_cpu_count())
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(options.threads)
    manifest = read_bundle(options.bundle, trust_code=False)
    sample = pd.read_csv(options.file).sample(frac=1, random_state=0)[: options.peer_rows]
    texts = sample[[manifest.data_settings["text"], *manifest.data_settings["context"]]].agg(" ".join, axis=1)
    peer_throughput = measure_peer_throughput(manifest, texts.tolist())
    print("| Method | Rows/s | Ratio | Score |\n| --- | --- | --- | --- |")
    print(f"| transformers | {peer_throughput:.0f} | 1 | |")
    configure_process(options.threads)
    for flags in ((), ("int8",), ("soup",), ("soup", "int8")):
        predictor = foldstack.load(options.bundle, threads=options.threads, device="cpu", **dict.fromkeys(flags, True))
        evaluation = predictor.evaluate(options.file)
        method = " ".join(["predict", *(f"--{flag}" for flag in flags)])
        speed = f"{evaluation.rows_per_second:.0f} | {evaluation.rows_per_second / peer_throughput:.1f}"
        print(f"| {method} | {speed} | {evaluation.metric.name} {evaluation.score:.4f} |", flush=True)


if __name__ == "__main__":
    main()
