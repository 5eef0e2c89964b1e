"""A tuned Trainer script: cross-validates each count of epochs and frozen layers on train.csv, by its `fold`.

It tokenizes once, groups batches by length, disables dropout, uses bf16 where native, and saves no checkpoints.
"""

import argparse
import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers


def predict_fold(
    examples: list[dict],
    is_validation: np.ndarray,
    epoch_count: int,
    frozen_layer_count: int,
    tokenizer: object,
    options: argparse.Namespace,
) -> np.ndarray:
    """Train on the `examples` outside the mask `is_validation`, and predict those inside it."""
    transformers.set_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        options.encoder,
        num_labels=len(options.targets),
        problem_type="regression",
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )
    model.base_model.embeddings.requires_grad_(False)
    model.base_model.encoder.layer[:frozen_layer_count].requires_grad_(False)
    arguments = transformers.TrainingArguments(
        "trainer",
        num_train_epochs=epoch_count,
        learning_rate=options.learning_rate,
        warmup_steps=0.1,
        per_device_train_batch_size=16,
        per_device_eval_batch_size=16,
        train_sampling_strategy="group_by_length",
        optim="adamw_torch_fused",
        bf16=torch.cpu._is_avx512_bf16_supported(),
        use_cpu=True,
        save_strategy="no",
        disable_tqdm=True,
    )
    training_examples = list(itertools.compress(examples, ~is_validation))
    trainer = transformers.Trainer(model, arguments, train_dataset=training_examples, processing_class=tokenizer)
    trainer.train()
    # Otherwise Trainer also groups the prediction rows by length, and returns them in that order.
    arguments.train_sampling_strategy = "sequential"
    return trainer.predict(list(itertools.compress(examples, is_validation))).predictions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoder", required=True)
    parser.add_argument("--learning-rate", type=float, required=True)
    parser.add_argument("--targets", nargs="+", required=True)
    parser.add_argument("--epochs", nargs="+", type=int, required=True)
    parser.add_argument("--frozen-layers", nargs="+", type=int, required=True)
    options = parser.parse_args()
    table = pd.read_csv("train.csv").sort_values("text", key=lambda texts: texts.str.len())
    labels, folds = table[options.targets].to_numpy(np.float32), table.fold.to_numpy()
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.encoder)
    token_ids = tokenizer(table.text.tolist(), truncation=True, max_length=512)["input_ids"]
    examples = [{"input_ids": ids, "labels": label} for ids, label in zip(token_ids, labels.tolist(), strict=True)]
    variants = []
    for epoch_count, frozen_layer_count in itertools.product(options.epochs, options.frozen_layers):
        oof = np.empty_like(labels)
        for fold in np.unique(folds):
            is_validation = folds == fold
            oof[is_validation] = predict_fold(
                examples, is_validation, epoch_count, frozen_layer_count, tokenizer, options
            )
        score = float(np.sqrt(np.square(oof - labels).mean(axis=0)).mean())
        variants.append({"epochs": epoch_count, "frozen_layers": frozen_layer_count, "mcrmse": score})
    Path("trainer.json").write_text(json.dumps(variants))


if __name__ == "__main__":
    main()
