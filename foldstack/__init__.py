"""From a labelled text table to a cross-validated, stacked ensemble."""

from __future__ import annotations

TYPE_CHECKING = False  # Every process imports this module, so it avoids the cost of importing `typing`.
if TYPE_CHECKING:
    from os import PathLike

    from foldstack.bundle.predictor import Predictor


def load(
    path: str | PathLike[str],
    *,
    trust_code: bool = False,
    threads: int | None = None,
    device: str | None = None,
    soup: bool = False,
    int8: bool = False,
) -> Predictor:
    """Verify and load the bundle at `path`: `load("bundles/latest").predict(frame, join=prompts)`.

    `trust_code` allows the plugins in the bundle to be executed. `threads` defaults to all cores, and `device` to a
    GPU if one is available. `soup` (averaging the fold models' weights) and `int8` (quantization) make encoders faster,
    and change their predictions slightly.
    """
    from foldstack.bundle.predictor import Predictor

    return Predictor(path, trust_code=trust_code, threads=threads, device=device, soup=soup, int8=int8)
