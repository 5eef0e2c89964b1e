"""Times each kind through each interface, on a small and a large table: `python -m benchmarks.interfaces DIRECTORY`.

Each model is trained from an empty store through Snakemake and through the command line, run again with nothing to do,
and bundled. Its bundle then predicts the training table through the command line and through Python. The encoder is
tiny, so that the times show the overhead around it.
"""

import argparse
import shutil
import time
from pathlib import Path

import pandas as pd

import foldstack
from benchmarks.splits import time_command
from benchmarks.workspace import NET, Workspace, add_workspace_arguments
from foldstack.cache.code_digest import WORKFLOW_DIRECTORY

MODELS = frozendict(
    lightgbm={"kind": "lightgbm"},
    tfidf={"kind": "tfidf"},
    frozen={"kind": "frozen", "backbone": NET["backbone"]},
    transformer=NET | {"epochs": 1, "frozen_layers": 1},
)


def time_interfaces(directory: Path, table_path: Path) -> list[float]:
    snakefile = WORKFLOW_DIRECTORY / "Snakefile"
    durations = [time_command(directory, "snakemake", "ensemble", "--snakefile", snakefile, "--cores", "all")]
    shutil.rmtree(directory / "store")
    shutil.rmtree(directory / "results")
    commands = ["run"], ["run"], ["run", "bundle"], ["predict", "bundles/latest", table_path, "-o", "scored.csv"]
    durations += [time_command(directory, "foldstack", *command) for command in commands]
    predictor, frame = foldstack.load(directory / "bundles/latest"), pd.read_csv(table_path, dtype=str)
    predictor.predict(frame.head(1))
    start_time = time.monotonic()
    predictor.predict(frame)
    return [*durations, time.monotonic() - start_time]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_workspace_arguments(parser)
    parser.add_argument("--rows", nargs="+", type=int, default=[500, 50_000])
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    options = parser.parse_args()
    workspace = Workspace(options.directory, options.source)
    print("| Kind | Rows | `snakemake` | `run` | `run` again | `run bundle` | `predict` | Python's `predict` |")
    print("| --- " * 8 + "|")
    for name in options.only:
        for row_count in options.rows:
            directory = workspace.create_experiment(name, row_count, models={name: MODELS[name]})
            durations = time_interfaces(directory, workspace.get_table_path(row_count))
            print(f"| {name} | {row_count:,} | {' | '.join(f'{seconds:.2f}' for seconds in durations)} |", flush=True)


if __name__ == "__main__":
    main()
