"""The output of the `blend` rule."""

from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from foldstack.ensemble.blend import Blend

_BLEND_FILE = "blend.json"
_SCORES_FILE = "blenders.npz"


def write_blend(directory: Path, blend: Blend, oof_scores: dict[str, np.ndarray]) -> None:
    (directory / _BLEND_FILE).write_bytes(TypeAdapter(Blend).dump_json(blend))
    np.savez(directory / _SCORES_FILE, allow_pickle=False, **oof_scores)


def read_blend(directory: Path) -> Blend:
    return TypeAdapter(Blend).validate_json((directory / _BLEND_FILE).read_bytes())


def read_blender_scores(directory: Path) -> dict[str, np.ndarray]:
    """Return the cross-fitted OOF scores of every blender, by method."""
    return dict(np.load(directory / _SCORES_FILE))
