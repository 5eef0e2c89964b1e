"""`foldstack evaluate`: the throughput and score of a bundle with each prediction speed-up."""

from collections.abc import Callable
from typing import Any

from foldstack.bundle.evaluation import Evaluation
from foldstack.nn import int8


def print_evaluation_table(evaluate_bundle: Callable[[dict[str, Any]], Evaluation]) -> None:
    """Print a row per combination of speed-ups. `evaluate_bundle` takes keyword arguments for `foldstack.load`."""
    baseline = evaluate_bundle({})
    print(f"{'Options':15}{'Rows/s':>9}{baseline.metric.name:>19}{'Loss':>9}")
    combinations: list[tuple[str, ...]] = [(), ("soup",)]
    if int8.is_supported():
        combinations += [("int8",), ("soup", "int8")]
    for flags in combinations:
        result = evaluate_bundle(dict.fromkeys(flags, True)) if flags else baseline
        loss = baseline.score - result.score if baseline.metric.greater_is_better else result.score - baseline.score
        options = " ".join(f"--{flag}" for flag in flags) or "none"
        print(f"{options:15}{result.rows_per_second:9,.0f}{result.score:19.4f}{loss:+9.4f}", flush=True)
