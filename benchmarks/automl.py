"""Compares `foldstack init` and `run` with AutoGluon: `python -m benchmarks.automl DIRECTORY --peer PYTHON`.

Both are scored on held-out rows. PYTHON is the interpreter of an environment created from
benchmarks/peers/requirements.txt. The time limit of each AutoGluon predictor is `--ratio` times foldstack's total time.
Download the encoder first, so that the download is not timed.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score, f1_score, root_mean_squared_error

from benchmarks.splits import DATASETS, MINILM, DatasetSplit, time_command, write_split

METRIC_FUNCTIONS = frozendict(mcrmse=root_mean_squared_error, f1=f1_score, accuracy=accuracy_score)
PEER_SCRIPT = Path(__file__).resolve().parent / "peers/automl.py"
MIN_SECONDS_PER_TARGET = 45
"""AutoGluon spends most of a shorter limit on start-up."""


def print_result(tool_name: str, split: DatasetSplit, predictions_file: str, seconds: float) -> None:
    labels, predictions = (pd.read_csv(split.directory / name) for name in ("test.csv", predictions_file))
    score = np.mean([METRIC_FUNCTIONS[split.metric](labels[target], predictions[target]) for target in split.targets])
    print(f"| {split.directory.name} | {tool_name} | {split.metric} {score:.4f} | {seconds:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--peer", type=Path, required=True, metavar="PYTHON")
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--only", nargs="+", choices=DATASETS, default=list(DATASETS))
    parser.add_argument("--preset", default="fast")
    parser.add_argument("--ratio", type=float, default=2)
    options = parser.parse_args()
    print("| Data | Tool | Held-out score | Seconds |\n| --- | --- | --- | --- |")
    for name in options.only:
        split = write_split(name, options.data, options.directory / name)
        foldstack_seconds = split.time_init(options.preset) + time_command(split.directory, "foldstack", "run")
        print_result(f"foldstack, {options.preset}", split, "results/predictions.csv", foldstack_seconds)
        time_limit = max(options.ratio * foldstack_seconds / len(split.targets), MIN_SECONDS_PER_TARGET)
        for predictor in ("tabular", "multimodal"):
            arguments = PEER_SCRIPT, predictor, split.metric, MINILM, str(time_limit), *split.targets
            seconds = time_command(split.directory, *arguments, python=options.peer.absolute(), is_module=False)
            print_result(f"AutoGluon, {predictor}", split, f"{predictor}.csv", seconds)


if __name__ == "__main__":
    main()
