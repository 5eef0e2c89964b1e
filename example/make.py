"""Generate the example's three CSV files from passages.toml: python example/make.py [OUTPUT_DIRECTORY]"""

import random
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

EXAMPLE_DIRECTORY = Path(__file__).parent
TRAIN_ROWS_PER_PROMPT, TEST_ROW_COUNT = 100, 60
NOISE_STD = 0.25


@dataclass(frozen=True)
class ScoredSentence:
    """A sentence and its contribution to each target."""

    text: str
    content: float
    wording: float


def insert_typo(sentence: str) -> str:
    """Delete the third letter of the longest word in `sentence`."""
    word = max(sentence.rstrip(".").split(), key=len)
    return sentence.replace(word, word[:2] + word[3:])


def sample_sentences(rng: random.Random, ideas: list[list[str]], filler: list[str]) -> list[ScoredSentence]:
    """Sample one summary: 1 to 6 `ideas` in passage order, each copied or paraphrased, and 0 to 2 `filler` lines."""
    copy_probability, typo_probability = rng.random(), rng.random() / 2
    sentences = []
    for original, paraphrase in sorted(rng.sample(ideas, rng.randint(1, 6)), key=ideas.index):
        if rng.random() < copy_probability:
            sentences.append(ScoredSentence(original, 0.6, -0.5))
        elif rng.random() < typo_probability:
            sentences.append(ScoredSentence(insert_typo(paraphrase), 0.8, 0.0))
        else:
            sentences.append(ScoredSentence(paraphrase, 0.8, 0.6))
    for text in rng.sample(filler, rng.choice([0, 0, 0, 1, 1, 2])):
        sentences.insert(rng.randint(0, len(sentences)), ScoredSentence(text, -0.2, -0.2))
    return sentences


def generate_summaries(prompt_id: str, ideas: list[list[str]], filler: list[str], row_count: int) -> pd.DataFrame:
    rng = random.Random(prompt_id)
    rows_by_text: dict[str, tuple[str, str, str, float, float]] = {}
    while len(rows_by_text) < row_count:
        sentences = sample_sentences(rng, ideas, filler)
        text = " ".join(sentence.text for sentence in sentences)
        if 15 <= len(text.split()) <= 60 and text not in rows_by_text:
            content = sum(sentence.content for sentence in sentences) - 2 + rng.gauss(0, NOISE_STD)
            wording = sum(sentence.wording for sentence in sentences) + rng.gauss(0, NOISE_STD)
            rows_by_text[text] = (f"{prompt_id}-{len(rows_by_text):03}", prompt_id, text, content, wording)
    return pd.DataFrame(rows_by_text.values(), columns=["student_id", "prompt_id", "text", "content", "wording"])


def main(output_directory: Path) -> None:
    corpus = tomllib.loads((EXAMPLE_DIRECTORY / "passages.toml").read_text(encoding="utf-8"))
    prompts, filler = corpus["prompts"], corpus["filler"]
    *train_prompt_ids, test_prompt_id = prompts
    tables = {
        "prompts": pd.DataFrame(
            {
                "prompt_id": prompt_id,
                "prompt_question": prompt["question"],
                "prompt_text": " ".join([*(original for original, _ in prompt["ideas"]), prompt["closing"]]),
            }
            for prompt_id, prompt in prompts.items()
        ),
        "summaries": pd.concat(
            generate_summaries(prompt_id, prompts[prompt_id]["ideas"], filler, TRAIN_ROWS_PER_PROMPT)
            for prompt_id in train_prompt_ids
        ),
        "new_summaries": generate_summaries(test_prompt_id, prompts[test_prompt_id]["ideas"], filler, TEST_ROW_COUNT),
    }
    for name, table in tables.items():
        table.to_csv(output_directory / f"{name}.csv", index=False, float_format="%.2f", lineterminator="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else EXAMPLE_DIRECTORY)
