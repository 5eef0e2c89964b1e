"""Link functions between scores, which are on the scale of the labels, and the additive raw outputs of models."""

import numpy as np
lazy from scipy import special

from foldstack.tasks.task import Link

MIN_PROBABILITY = 1e-6


def apply_inverse_link(raw_outputs: np.ndarray, link: Link) -> np.ndarray:
    """Convert `raw_outputs` of shape (..., outputs) to scores."""
    match link:
        case "identity":
            return raw_outputs
        case "sigmoid":
            return special.expit(raw_outputs)
        case "softmax":
            return special.softmax(raw_outputs, axis=-1)


def apply_link(scores: np.ndarray, link: Link) -> np.ndarray:
    """Convert `scores` to finite raw outputs."""
    if link == "identity":
        return scores
    probabilities = scores.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    return special.logit(probabilities) if link == "sigmoid" else np.log(probabilities)
