"""A part-of-speech tagger that is small enough to train in a test."""

import json
import random
from pathlib import Path

from nltk.tag.perceptron import PerceptronTagger

SENTENCES = [
    "The/DT red/JJ pen/NN writes/VBZ well/RB ./.",
    "A/DT small/JJ dog/NN runs/VBZ in/IN the/DT park/NN ./.",
    "We/PRP measured/VBD 12/CD rivers/NNS and/CC 3/CD lakes/NNS",
    "Results/NNS of/IN the/DT study/NN in/IN Paris/NNP",
]


def save_tagger(nltk_data_directory: Path) -> Path:
    """Train a tagger, save it as the English tagger of `nltk_data_directory`, and return the tagger's directory."""
    tagger = PerceptronTagger(load=False)
    random.seed(0)  # NLTK shuffles with the global generator.
    tagger.train([[tuple(word.split("/")) for word in sentence.split()] for sentence in SENTENCES])
    directory = nltk_data_directory / "taggers" / "averaged_perceptron_tagger_eng"
    directory.mkdir(parents=True, exist_ok=True)
    for filename, parameters in zip(tagger.param_files("eng"), tagger.encode_json_obj(), strict=True):
        sorted_parameters = sorted(parameters) if isinstance(parameters, list) else parameters
        (directory / filename).write_text(json.dumps(sorted_parameters, sort_keys=True))
    return directory
