"""The peer's side of the GPU benchmark: `python -m benchmarks.gpu.trainer_loop TASK BACKBONE MODE [ARGUMENT...]`.

Trainer gets half precision, fused AdamW, batches grouped by length, pretokenized rows, no dropout, frozen word
embeddings, no per-step synchronization for its loss filter, no checkpoints, and no cuDNN attention.
"""

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from transformers.trainer_pt_utils import LengthGroupedSampler

from benchmarks.gpu import workloads
from benchmarks.gpu.workloads import BATCH_SIZE, Texts, create_texts, read_clock, send_result

COMPILE_MODES = {"eager": None, "compiled": "default", "graphs": "reduce-overhead"}
PADDING_MULTIPLES = {"eager": 8, "compiled": 8, "graphs": 32}
"""`reduce-overhead` records a CUDA graph for each shape, so it needs few shapes."""
GROUPING_ROW_COUNT = 5376
"""Timed batches are sampled from a table of this size: the padding of grouped batches depends on it."""


def create_trainer(backbone: Path, mode: str, texts: Texts, output_directory: str, **settings: Any) -> Any:
    model = transformers.AutoModelForSequenceClassification.from_pretrained(backbone, num_labels=1, dtype=torch.float32)
    model.get_input_embeddings().requires_grad_(False)
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    if torch.cuda.is_available():
        settings["bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"] = True
    training_arguments = transformers.TrainingArguments(
        output_directory,
        per_device_train_batch_size=BATCH_SIZE,
        per_device_eval_batch_size=8 * BATCH_SIZE,
        learning_rate=workloads.LEARNING_RATE,
        optim="adamw_torch_fused",
        torch_compile_mode=COMPILE_MODES[mode],
        logging_nan_inf_filter=False,
        logging_strategy="no",
        save_strategy="no",
        disable_tqdm=True,
        remove_unused_columns=False,
        **settings,
    )

    def collate_rows(rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
        batch = [row["input_ids"] for row in rows]
        ids = np.zeros((len(batch), get_padded_length(batch, mode)), np.int64)
        for index, text in enumerate(batch):
            ids[index, : len(text)] = text
        arrays = {"input_ids": ids, "attention_mask": np.sign(ids), "labels": workloads.get_labels(batch)}
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    trainer = transformers.Trainer(model, training_arguments, collate_rows, [{"input_ids": text} for text in texts])
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer


def get_padded_length(batch: Texts, mode: str) -> int:
    return -(-max(map(len, batch)) // PADDING_MULTIPLES[mode]) * PADDING_MULTIPLES[mode]


def sample_batches(length_name: str, step_count: int) -> list[Texts]:
    """Return Trainer's length-grouped batches at evenly spaced quantiles of their size, in random order."""
    texts = create_texts(length_name, GROUPING_ROW_COUNT)
    order = list(LengthGroupedSampler(BATCH_SIZE, lengths=list(map(len, texts)), generator=torch.manual_seed(0)))
    batches = [[texts[row] for row in order[start : start + BATCH_SIZE]] for start in range(0, len(order), BATCH_SIZE)]
    batches.sort(key=lambda batch: sum(map(len, batch)))
    indices = ((np.arange(step_count) + 0.5) * len(batches) / step_count).astype(int)
    return [batches[index] for index in np.random.default_rng(0).permutation(indices)]


def time_steps(backbone: Path, mode: str, step_count: int) -> None:
    """Report the seconds per step for each text length, after steps that compile and record every shape."""
    batches = sample_batches("medium", 3)
    ready_step, timed_ranges, times = len(batches), {}, {}
    for name in workloads.LENGTH_QUANTILES:
        timed_batches = sample_batches(name, step_count)
        by_shape = {get_padded_length(batch, mode): batch for batch in timed_batches}
        batches += [*by_shape.values()] * 3 if mode == "graphs" else [by_shape[max(by_shape)], by_shape[min(by_shape)]]
        timed_ranges[len(batches) + step_count] = name, len(batches)
        batches += timed_batches

    class StepTimer(transformers.TrainerCallback):  # type: ignore[misc]
        def on_step_end(self, arguments: Any, state: Any, *_: Any, **__: Any) -> None:
            step = state.global_step
            if step == ready_step:
                workloads.wait_for_gpu()
            if step + step_count in timed_ranges:
                times[step] = read_clock()
            if step in timed_ranges:
                name, start_step = timed_ranges[step]
                send_result(length=name, seconds=(read_clock() - times[start_step]) / step_count)

    with tempfile.TemporaryDirectory() as directory:
        texts = [text for batch in batches for text in batch]
        trainer = create_trainer(
            backbone, mode, texts, directory, num_train_epochs=1, train_sampling_strategy="sequential"
        )
        trainer.add_callback(StepTimer())
        trainer.train()


def run_experiment(backbone: Path, mode: str, length_name: str, row_count: int, epochs: float) -> None:
    """Fit, save and predict each fold in one process."""
    for train_texts, validation_texts in workloads.split_folds(create_texts(length_name, row_count)):
        with tempfile.TemporaryDirectory() as directory:
            settings = {"num_train_epochs": epochs, "train_sampling_strategy": "group_by_length"}
            trainer = create_trainer(backbone, mode, train_texts, directory, **settings)
            trainer.train()
            trainer.save_model()
            trainer.args.train_sampling_strategy = "sequential"
            with torch.compiler.set_stance("force_eager"):  # One pass would not recover another compilation.
                output = trainer.predict([{"input_ids": text} for text in sorted(validation_texts, key=len)])
            assert np.isfinite(output.predictions).all()


if __name__ == "__main__":
    task, backbone_path, loop_mode, *arguments = sys.argv[1:]
    os.environ["ACCELERATE_DYNAMO_USE_DYNAMIC"] = "true"  # Compile once, not for a static shape first.
    torch.backends.cuda.enable_cudnn_sdp(False)  # It plans a kernel for each new shape.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if task == "steps":
        time_steps(Path(backbone_path), loop_mode, int(arguments[0]))
    else:
        run_experiment(Path(backbone_path), loop_mode, arguments[0], int(arguments[1]), float(arguments[2]))
