"""Times foldstack's training loop beside Hugging Face's Trainer: same model, rows, batch size and trained weights.

    python benchmarks/training.py --data data/commonlit/summaries_train.csv --text text
    python benchmarks/training.py --data data/commonlit/summaries_train.csv --text text --architectures

It runs on the CPU: see `python -m benchmarks.gpu` for a GPU.
Needs only torch, transformers, accelerate, numpy and pandas, on Python 3.12 or later.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers
from transformers.trainer_pt_utils import LengthGroupedSampler

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from foldstack.nn.allocator import retain_freed_memory
from foldstack.nn.devices import get_compute_dtype, to_device
from foldstack.nn.encoder import PaddedEncoder, create_encoder
from foldstack.nn.heads import RowHead
from foldstack.nn.packing import PackedTokens, TokenSelection, get_positions
from foldstack.nn.pooling import MeanPooling
from foldstack.nn.pretrained import load_pretrained
from foldstack.nn.training import TrainingOptions, TrainingStage, train_module
from foldstack.nn.transformer import TransformerBatch, TransformerNetwork

LEARNING_RATE, MAX_LENGTH = 3e-5, 512
ARCHITECTURES = {
    "BERT": {"model_type": "bert"},
    "DeBERTa-v3": {"model_type": "deberta-v2", "relative_attention": True, "position_biased_input": False}
    | {"position_buckets": 256, "pos_att_type": ["p2c", "c2p"], "norm_rel_ebd": "layer_norm", "share_att_key": True},
    "MPNet": {"model_type": "mpnet"},
}

type Texts = list[np.ndarray]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a hub name or a directory")
    parser.add_argument("--architectures", action="store_true", help="compare encoders of the size of --model instead")
    parser.add_argument("--data", type=Path, help="a CSV file; without one, lengths are drawn from a log-normal")
    parser.add_argument("--text", default="text", help="the text column")
    parser.add_argument("--median-length", type=int, default=75, help="of the synthetic texts, in tokens")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--frozen-layers", type=int, default=0)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time, for one thread of a busy machine")
    return parser.parse_args()


class TrainingBenchmark:
    def __init__(self, options: argparse.Namespace, scratch_directory: Path) -> None:
        self.options, self.scratch_directory, self.device = options, scratch_directory, torch.device("cpu")
        self.dtype, self.model = get_compute_dtype(self.device), options.model

    def read_clock(self) -> float:
        return time.process_time() if self.options.cpu_time else time.perf_counter()

    def sample_texts(self) -> Texts:
        """Return the texts of length-grouped batches, sampled at evenly spaced quantiles of the batch token count."""
        size, generator = self.options.batch_size, np.random.default_rng(0)
        if self.options.data:
            strings = pd.read_csv(self.options.data, keep_default_na=False, nrows=50_000)[self.options.text].tolist()
            tokenizer = transformers.AutoTokenizer.from_pretrained(self.model)
            texts = list(map(np.array, tokenizer(strings, truncation=True, max_length=MAX_LENGTH)["input_ids"]))
        else:
            lengths = generator.lognormal(np.log(self.options.median_length), 0.6, 8000).astype(int).clip(3, MAX_LENGTH)
            texts = [generator.integers(5, 1000, length) for length in lengths]
        order = list(LengthGroupedSampler(size, lengths=list(map(len, texts)), generator=torch.manual_seed(0)))
        batches = [[texts[i] for i in order[start : start + size]] for start in range(0, len(order) - size + 1, size)]
        batches.sort(key=lambda batch: sum(map(len, batch)))
        batch_indices = ((np.arange(self.options.steps) + 0.5) * len(batches) / self.options.steps).astype(int)
        return [text for i in generator.permutation(batch_indices) for text in batches[i]]

    def load_encoder(self) -> PaddedEncoder:
        return create_encoder(load_pretrained(self.model)[0], self.options.frozen_layers, self.dtype)

    def time_foldstack(self, texts: Texts, cached: bool = False) -> float:
        """Return the seconds for one epoch of random batches."""
        encoder = self.load_encoder()
        module = TransformerNetwork(encoder, RowHead(encoder.width, [MeanPooling], torch.zeros(1))).to(self.device)
        tokens = np.array(list(map(len, texts)))
        if cached:
            states = [
                encoder.run_frozen_layers(PackedTokens.from_arrays(text, np.array([len(text)]), self.device))
                for text in texts
            ]

        def compute_loss(rows: np.ndarray, step: int) -> torch.Tensor:
            rows = rows[np.argsort(tokens[rows])]
            lengths, position = tokens[rows], get_positions(tokens[rows])
            is_text = (position > 0) & (position < np.repeat(lengths, lengths) - 1)
            batch = TransformerBatch(
                PackedTokens.from_arrays(np.concatenate([texts[row] for row in rows]), lengths, self.device),
                text_tokens=TokenSelection.from_mask(is_text | (position == 1), lengths, self.device),
                first_tokens=TokenSelection.from_mask(position == 0, lengths, self.device),
                frozen_states=torch.cat([states[row] for row in rows]) if cached else None,
            )
            return (module(batch)[:, 0] - to_device(rows % 2, self.device)).square().sum()

        start = self.read_clock()
        train_module(
            module,
            dict.fromkeys(module.parameters(), LEARNING_RATE),
            [TrainingStage(compute_loss, tokens)],
            TrainingOptions(epochs=1, batch_size=self.options.batch_size),
            seed=0,
        )
        return self.read_clock() - start

    def time_trainer(self, texts: Texts, best: bool) -> float:
        """Return the seconds for one epoch. If `best`, Trainer reads the length-grouped batches in order."""
        model = transformers.AutoModelForSequenceClassification.from_pretrained(
            self.model, num_labels=1, dtype=torch.float32
        )
        model.get_input_embeddings().requires_grad_(False)
        if frozen := self.options.frozen_layers:
            layers = next(module for module in model.modules() if isinstance(module, torch.nn.ModuleList))
            model.base_model.embeddings.requires_grad_(False)
            layers[:frozen].requires_grad_(False)
        settings = {"use_cpu": True, "per_device_train_batch_size": self.options.batch_size}
        settings |= {"num_train_epochs": 1, "learning_rate": LEARNING_RATE, "save_strategy": "no", "disable_tqdm": True}
        if best:
            for module in model.modules():
                if isinstance(module, torch.nn.Dropout):
                    module.p = 0.0
            settings |= {"bf16": self.dtype == torch.bfloat16}
            settings |= {"optim": "adamw_torch_fused", "train_sampling_strategy": "sequential"}

        def collate_rows(rows: list[int]) -> dict[str, torch.Tensor]:
            pad = partial(torch.nn.utils.rnn.pad_sequence, batch_first=True)
            ids = [torch.from_numpy(texts[row]) for row in rows]
            mask = pad([torch.ones_like(text) for text in ids])
            return {"input_ids": pad(ids), "attention_mask": mask, "labels": torch.tensor(rows).float() % 2}

        timestamps = []
        timer = transformers.TrainerCallback()
        timer.on_train_begin = timer.on_train_end = lambda *_, **__: timestamps.append(self.read_clock())
        trainer = transformers.Trainer(
            model,
            transformers.TrainingArguments(self.scratch_directory, remove_unused_columns=False, **settings),
            data_collator=collate_rows,
            train_dataset=list(range(len(texts))),
            callbacks=[timer],
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
        return timestamps[1] - timestamps[0]

    def measure_peak_flops(self) -> float:
        """Return the peak FLOPS of a 2,048 x 2,048 matrix product."""
        square = torch.randn(2048, 2048, dtype=self.dtype, device=self.device)
        seconds = []
        for _ in range(5):
            start = self.read_clock()
            square @ square
            seconds.append(self.read_clock() - start)
        return 2 * 2048**3 / min(seconds)

    def count_operations_per_token(self, cached: bool) -> int:
        """Count 6 for each weight of a trained layer, and 2 for each weight of a frozen layer unless `cached`."""
        layers, frozen = self.load_encoder().layers, self.options.frozen_layers
        sizes = [sum(weight.numel() for weight in layer.parameters()) for layer in layers]
        return 6 * sum(sizes[frozen:]) + 2 * sum(sizes[:frozen]) * (not cached)


def compare_architectures(benchmark: TrainingBenchmark) -> None:
    """Time foldstack on encoders with random weights and the dimensions of `--model`."""
    texts, config = benchmark.sample_texts(), transformers.AutoConfig.from_pretrained(benchmark.model)
    size_names = "vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size"
    sizes = {name: getattr(config, name) for name in size_names} | {"max_position_embeddings": MAX_LENGTH + 2}
    is_cached, seconds = bool(benchmark.options.frozen_layers), {}
    retain_freed_memory()
    print("| Encoder | Tokens/s | Time relative to BERT |\n| --- | --- | --- |")
    for name, settings in ARCHITECTURES.items():
        benchmark.model = benchmark.scratch_directory / name
        model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(**settings, **sizes))
        model.save_pretrained(benchmark.model)
        benchmark.time_foldstack(texts[:: benchmark.options.steps], is_cached)
        seconds[name] = benchmark.time_foldstack(texts, is_cached)
        print(f"| {name} | {sum(map(len, texts)) / seconds[name]:,.0f} | {seconds[name] / seconds['BERT']:.2f} |")


def main() -> None:
    options = parse_arguments()
    torch.set_num_threads(options.threads)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch_directory:
        benchmark = TrainingBenchmark(options, Path(scratch_directory))
        if options.architectures:
            compare_architectures(benchmark)
            return
        loops: dict[str, tuple[Callable[[Texts], float], bool]] = {
            "Trainer, defaults": (partial(benchmark.time_trainer, best=False), False),
            "Trainer, best": (partial(benchmark.time_trainer, best=True), False),
            "foldstack": (benchmark.time_foldstack, False),
        }
        if options.frozen_layers:
            loops["foldstack, frozen states cached"] = partial(benchmark.time_foldstack, cached=True), True
        texts, peak = benchmark.sample_texts(), benchmark.measure_peak_flops()
        tokens, speeds, limits = sum(map(len, texts)), {}, {}
        warm_up = texts[:: options.steps]
        for name, (loop, cached) in loops.items():
            loop(warm_up)
            speeds[name], limits[name] = tokens / loop(texts), peak / benchmark.count_operations_per_token(cached)
            print(f"{name}: {speeds[name]:,.0f} tokens/s", file=sys.stderr)
            retain_freed_memory()  # As in every foldstack job. Only the Trainer with default settings runs without it.
    print(f"{len(texts)} rows, {tokens:,} tokens, {benchmark.dtype}, {peak / 1e9:,.0f} GFLOPS")
    print(f"torch {torch.__version__}, transformers {transformers.__version__}\n")
    print("| Loop | Tokens/s | Against the defaults | Against the best | Of peak FLOPS |")
    print("| --- | --- | --- | --- | --- |")
    for name, speed in speeds.items():
        ratios = f"{speed / speeds['Trainer, defaults']:.2f} | {speed / speeds['Trainer, best']:.2f}"
        print(f"| {name} | {speed:,.0f} | {ratios} | {speed / limits[name]:.0%} |")


if __name__ == "__main__":
    main()
