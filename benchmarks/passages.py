"""Times `passage: shared` beside `concat`, and checks that it reads a 6,000-token passage to the end.

python benchmarks/passages.py --data data/commonlit
"""

import argparse
import resource
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from huggingface_hub import snapshot_download

from foldstack.config.networks import TransformerSettings
from foldstack.data.rows import Examples
from foldstack.models.base import Model, RuntimeOptions, create_model
from foldstack.models.featurize import Featurizer
from foldstack.models.tokenizer import Tokenizer
from foldstack.tasks.task import Task

PASSAGE_TOKEN_COUNT = 6000
ENDINGS = (
    "In the end a storm sank the ship. The sailors drowned in the cold, dark sea, and their families wept. " * 2,
    "In the end the wedding was a joy. The guests danced in the warm, bright garden, and the children sang. " * 2,
)


def prepare_fit(frame: pd.DataFrame, task: Task, **settings: object) -> tuple[Model, Examples]:
    parsed = TransformerSettings.model_validate({"kind": "transformer", **settings})
    columns = {name: pa.array(frame[name].tolist()) for name in ("text", "passage")}
    rows = Featurizer(False, RuntimeOptions()).build_rows(
        columns, parsed.input_columns, parsed.get_features(None, False, True)
    )
    labels = frame[list(task.targets)].to_numpy(np.float32)
    return create_model(parsed.model_dump(), task, RuntimeOptions()), Examples(
        rows, labels, np.ones(len(frame), np.float32)
    )


def measure_rows_per_second(frame: pd.DataFrame, options: argparse.Namespace, **settings: object) -> float:
    """Return the training throughput, including the time to load the backbone and to encode the passages."""
    task = Task("regression", ("content", "wording"))
    model, examples = prepare_fit(frame, task, epochs=1, frozen_layers=options.frozen_layers, **settings)
    clock = time.process_time if options.cpu_time else time.perf_counter
    start = clock()
    model.fit([examples], seed=0)
    return len(frame) / (clock() - start)


def predict_passage_endings(source: str, backbone: str, frozen_layers: int) -> np.ndarray:
    """Return the probability of label 1 for each ending, after training on rows that differ in nothing else."""
    repeated = f"{source} " * (PASSAGE_TOKEN_COUNT // len(source.split()) + 1)
    body = repeated[: Tokenizer(backbone).encode_texts([repeated])[0].character_indices[PASSAGE_TOKEN_COUNT] + 1]
    labels = np.arange(800) % 2
    frame = pd.DataFrame({"text": "Ending?", "passage": [f"{body} {ENDINGS[i]}" for i in labels], "label": labels})
    task = Task("binary", ("label",), (("0", "1"),))
    settings = {"backbone": backbone, "passage": "shared", "frozen_layers": frozen_layers, "learning_rate": 1e-3}
    model, examples = prepare_fit(frame, task, epochs=1, batch_size=8, **settings)
    model.fit([examples], seed=0)
    return model.predict(examples.rows[:2])[:, 0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("data/commonlit"), help="CommonLit's directory")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a hub name or a directory")
    parser.add_argument(
        "--rows",
        dest="row_count",
        type=int,
        default=320,
        help="for shared; concat, whose rows have equal lengths, uses 15%%",
    )
    parser.add_argument("--frozen-layers", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time, for a busy machine")
    parser.add_argument("--only", choices=["speed", "long"])
    options = parser.parse_args()
    backbone = options.model
    if not Path(backbone).is_dir():
        backbone = snapshot_download(backbone, allow_patterns=["*.json", "*.txt", "*.model", "model.safetensors"])
    prompts = pd.read_csv(options.data / "prompts_train.csv").rename(columns={"prompt_text": "passage"})
    summaries = pd.read_csv(options.data / "summaries_train.csv").merge(prompts).sample(frac=1, random_state=0)

    if options.only != "speed":
        negative_score, positive_score = predict_passage_endings(
            summaries["passage"].iloc[0], backbone, options.frozen_layers
        )
        peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        print(
            f"Labels 0 and 1, determined only after {PASSAGE_TOKEN_COUNT:,} tokens of passage, "
            f"are predicted as {negative_score:.2f} and {positive_score:.2f}"
        )
        print(f"Peak memory: {peak_bytes / 1e9:.1f} GB")
    if options.only != "long":
        measure_rows_per_second(summaries[:4], options, backbone=backbone)  # Imports and first calls
        concat_rows = summaries[: round(0.15 * options.row_count)]
        concat = measure_rows_per_second(concat_rows, options, backbone=backbone, passage="concat", max_length=512)
        shared = measure_rows_per_second(summaries[: options.row_count], options, backbone=backbone, passage="shared")
        print(f"Rows per second: concat at 512 tokens {concat:.2f}, shared {shared:.2f}: {shared / concat:.2f} times")


if __name__ == "__main__":
    main()
