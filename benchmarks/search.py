"""Compares a sweep of epochs and frozen layers with a Trainer script: `python -m benchmarks.search DIRECTORY`.

Both use the same CommonLit rows, folds, encoder and learning rate, and all cores. foldstack runs twice from an empty
store: the same sweep, and then only its cheapest variant, blended with LightGBM as a user would.
"""

import argparse
import json
import shutil
from pathlib import Path

import pandas as pd

from benchmarks.splits import MINILM, read_metrics, time_command, write_split

PEER_SCRIPT = Path(__file__).resolve().parent / "peers/search.py"
LEARNING_RATE = 1e-4


def time_uncached_run(directory: Path, config: dict) -> float:
    shutil.rmtree(directory / "store", ignore_errors=True)
    (directory / "config.yaml").write_text(json.dumps(config))
    return time_command(directory, "foldstack", "run")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--rows", type=int, default=800)
    parser.add_argument("--epochs", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--frozen-layers", nargs="+", type=int, default=[3, 5])
    options = parser.parse_args()
    directory = options.directory
    targets = write_split("commonlit", options.data, directory, options.rows).targets
    table = pd.read_csv(directory / "train.csv")
    table.assign(fold=table.prompt_id.factorize()[0]).to_csv(directory / "train.csv", index=False)

    sweep = {"epochs": options.epochs, "frozen_layers": options.frozen_layers}
    data_settings = {"train": "train.csv", "text": "text", "passage": "prompt_text", "targets": targets, "fold": "fold"}
    config = {"task": "regression", "data": data_settings}
    transformer = {"kind": "transformer", "backbone": MINILM, "learning_rate": LEARNING_RATE, "overlap": "marks"}
    print("| Run | MCRMSE | Seconds |\n| --- | --- | --- |")
    seconds = time_uncached_run(directory, config | {"models": {"net": transformer | {"sweep": sweep}}})
    best_score = min(model["cv"] for model in read_metrics(directory)["models"].values())
    print(f"| foldstack, the full search | {best_score:.4f} | {seconds:.0f} |", flush=True)

    cheapest = transformer | {"epochs": min(options.epochs), "frozen_layers": max(options.frozen_layers)}
    seconds = time_uncached_run(directory, config | {"models": {"net": cheapest, "trees": {"kind": "lightgbm"}}})
    metrics = read_metrics(directory)
    scores = f"{metrics['models']['net']['cv']:.4f}; with LightGBM {metrics['ensemble']['cv']:.4f}"
    print(f"| foldstack, the cheapest variant | {scores} | {seconds:.0f} |", flush=True)

    arguments = [f"--encoder={MINILM}", f"--learning-rate={LEARNING_RATE}", "--targets", *targets]
    arguments += ["--epochs", *map(str, options.epochs), "--frozen-layers", *map(str, options.frozen_layers)]
    seconds = time_command(directory, PEER_SCRIPT, *arguments, is_module=False)
    best_score = min(variant["mcrmse"] for variant in json.loads((directory / "trainer.json").read_text()))
    print(f"| Trainer, the full search | {best_score:.4f} | {seconds:.0f} |")


if __name__ == "__main__":
    main()
