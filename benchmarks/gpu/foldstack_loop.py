"""foldstack's side of the GPU benchmark: `python -m benchmarks.gpu.foldstack_loop TASK BACKBONE MODE [ARGUMENT...]`."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save

from benchmarks.gpu import workloads
from benchmarks.gpu.workloads import BATCH_SIZE, Texts, create_texts, read_clock, send_result
from foldstack.nn.compilation import should_compile
from foldstack.nn.devices import get_compute_dtype, map_batches, to_device
from foldstack.nn.encoder import PackedEncoder
from foldstack.nn.encoder_cache import ENCODER_CACHE, EncoderSpec
from foldstack.nn.graphs import GraphOptions
from foldstack.nn.heads import RowHead
from foldstack.nn.packing import PackedTokens, TokenSelection, get_positions
from foldstack.nn.pooling import MeanPooling
from foldstack.nn.training import TrainingOptions, TrainingStage, count_passes, train_module
from foldstack.nn.transformer import TransformerBatch, TransformerNetwork

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


class Regressor:
    """The calls that `kind: transformer` makes, without its tables and settings, which require Python 3.15."""

    def __init__(self, backbone: Path, mode: str) -> None:
        """`mode` is `eager`, `graphs`, `compiled`, or `default`, which compiles if the fits are long enough."""
        encoder = ENCODER_CACHE.acquire_encoder(EncoderSpec(backbone, DEVICE, get_compute_dtype(DEVICE)), self)
        assert isinstance(encoder, PackedEncoder)
        self.encoder, self.mode = encoder, mode
        self.network = TransformerNetwork(encoder, RowHead(encoder.width, [MeanPooling], torch.zeros(1))).to(DEVICE)

    def run_network(self, texts: Texts, rows: np.ndarray) -> torch.Tensor:
        lengths = np.array([len(texts[row]) for row in rows])
        positions = get_positions(lengths)
        packed = PackedTokens.from_arrays(np.concatenate([texts[row] for row in rows]), lengths, DEVICE)
        text_tokens, first_tokens = (
            TokenSelection.from_mask(mask, lengths, DEVICE) for mask in (positions > 0, positions == 0)
        )
        return self.network(TransformerBatch(packed, text_tokens, first_tokens))[:, 0]

    def fit(self, texts: Texts, epochs: float, seed: int = 0) -> int:
        """Return the step count."""
        token_counts, labels = np.array([len(text) for text in texts]), workloads.get_labels(texts)

        def compute_loss(rows: np.ndarray, step: int) -> torch.Tensor:
            rows = rows[np.argsort(token_counts[rows], kind="stable")]
            return (self.run_network(texts, rows) - to_device(labels[rows], DEVICE)).square().sum()

        stages, options = [TrainingStage(compute_loss, token_counts)], TrainingOptions(epochs, BATCH_SIZE)
        is_long = should_compile(workloads.FOLD_COUNT * count_passes(stages, options), len(self.encoder.layers))
        if self.mode != "eager" and DEVICE.type == "cuda":
            self.encoder.enable_graphs(GraphOptions(self.mode == "compiled" or (self.mode == "default" and is_long)))
        learning_rates: dict[torch.Tensor, float] = dict.fromkeys(self.network.parameters(), workloads.LEARNING_RATE)
        uses_fp16 = self.encoder.dtype == torch.float16
        step_count = len(train_module(self.network, learning_rates, stages, options, seed, loss_scaling=uses_fp16))
        for runner in self.encoder.graph_runners.values():
            if not runner.is_enabled or runner.is_compiled != runner.options.compile_layers:
                sys.exit("The graphs fell back, so the timing would be of another path.")
        return step_count

    def predict(self, texts: Texts) -> np.ndarray:
        token_counts = np.array([len(text) for text in texts])
        order = np.argsort(token_counts, kind="stable")
        results = list(map_batches(lambda rows: self.run_network(texts, rows), order, token_counts, DEVICE))
        return torch.cat([outputs for _, outputs in results]).cpu().numpy()[np.argsort(order)]


def time_steps(backbone: Path, mode: str, step_count: int) -> None:
    """Report the seconds per step for each text length, after a pass that captures the graphs."""
    model = Regressor(backbone, mode)
    tables = {name: create_texts(name, step_count * BATCH_SIZE) for name in workloads.LENGTH_QUANTILES}
    epoch_counts = {"short": 3, "medium": 3, "long": 1} if mode != "eager" else dict.fromkeys(tables, 1)
    for name in ("short", "medium"):  # Long texts wait: all workers together would exceed the GPU's memory.
        model.fit(tables[name], epoch_counts[name] if mode != "eager" else 0.1)
    workloads.wait_for_gpu()
    for name, texts in tables.items():
        model.fit(texts, 1 if name == "long" and mode != "eager" else 0.1)
        start_time = read_clock()
        timed_step_count = model.fit(texts, epoch_counts[name])
        send_result(length=name, seconds=(read_clock() - start_time) / timed_step_count)


def run_experiment(backbone: Path, mode: str, length_name: str, row_count: int, epochs: float) -> None:
    """Fit, save and predict each fold, with a new model object for each, as the `train_batch` rule does."""
    for fold, (train_texts, validation_texts) in enumerate(workloads.split_folds(create_texts(length_name, row_count))):
        model = Regressor(backbone, mode)
        model.fit(train_texts, epochs, seed=fold)
        weights = {
            name: weight.detach().cpu() for name, weight in model.network.named_parameters() if weight.requires_grad
        }
        with tempfile.TemporaryFile() as file:
            file.write(save(weights))
        assert np.isfinite(model.predict(validation_texts)).all()
        del model


if __name__ == "__main__":
    task, backbone_path, loop_mode, *arguments = sys.argv[1:]
    if task == "steps":
        time_steps(Path(backbone_path), loop_mode, int(arguments[0]))
    else:
        run_experiment(Path(backbone_path), loop_mode, arguments[0], int(arguments[1]), float(arguments[2]))
