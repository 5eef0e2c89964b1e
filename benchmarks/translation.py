"""Time back-translation against a batched `generate` loop with the same model, sentences, beam count and threads.

Both times include loading the model. The conversion to CTranslate2, which the workflow caches, is excluded.
"""

import argparse
import tempfile
import time
from itertools import batched
from pathlib import Path

import pandas as pd
import sacrebleu
import torch
import transformers
from huggingface_hub import snapshot_download

from foldstack.text.translation import RUNAWAY, translate_round_trips
from foldstack.text.translators import TranslationDirection, convert_model

PROMPTS = ("translate English to German: ", "translate German to English: ")


def translate_with_generate(
    model_directory: Path, sentences: list[str], beam_count: int, batch_size: int
) -> dict[str, str]:
    """Return the baseline's round trips.

    Runaways are dropped by foldstack's length limit: translating them back would slow the baseline and lower its chrF.
    """
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_directory)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(model_directory)
    sources = {sentence: sentence for sentence in sentences}
    for prompt in PROMPTS:
        translations = {}
        for batch in batched(sources, batch_size, strict=False):
            inputs = tokenizer([prompt + sources[sentence] for sentence in batch], padding=True, return_tensors="pt")
            max_lengths = (2 * inputs.attention_mask.sum(1) + 10).tolist()
            outputs = model.generate(**inputs, num_beams=beam_count, max_new_tokens=max(max_lengths))
            for sentence, output_ids, max_length in zip(batch, outputs[:, 1:].tolist(), max_lengths, strict=True):
                if tokenizer.eos_token_id in output_ids[:max_length]:
                    translations[sentence] = tokenizer.decode(output_ids, skip_special_tokens=True)
        sources = translations
    return translations


def compute_chrf(round_trips: dict[str, str], sentences: list[str]) -> float:
    """Score `round_trips` against the original `sentences`. A missing round trip is scored as an empty string."""
    return sacrebleu.corpus_chrf([round_trips.get(sentence, "") for sentence in sentences], [sentences]).score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("data/commonlit/summaries_train.csv"))
    parser.add_argument("--model", default="google/flan-t5-small", help="a T5 model that translates to and from German")
    parser.add_argument("--rows", type=int, default=20)
    parser.add_argument("--beams", type=int, default=1)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=32, help="the batch size of the generate loop")
    parser.add_argument("--sort", action="store_true", help="sort the sentences by length for the generate loop")
    options = parser.parse_args()

    torch.set_num_threads(options.threads)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    texts = pd.read_csv(options.data)["text"].sample(options.rows, random_state=0).tolist()
    model_directory = Path(snapshot_download(options.model, allow_patterns=["*.json", "*.safetensors", "*.model"]))

    with tempfile.TemporaryDirectory() as temporary_directory:
        converted_directory = Path(temporary_directory, "model")
        convert_model(model_directory, converted_directory)
        start_time = time.process_time()
        all_round_trips = translate_round_trips(
            texts,
            *(TranslationDirection(converted_directory, prompt) for prompt in PROMPTS),
            beam_count=options.beams,
            shard_index=0,
            shard_count=1,
            cache_directory=Path(temporary_directory, "cache"),
            device="cpu",
            thread_count=options.threads,
        )
        foldstack_seconds = time.process_time() - start_time

    sentences = sorted(all_round_trips, key=len) if options.sort else list(all_round_trips)
    start_time = time.process_time()
    baseline_round_trips = translate_with_generate(model_directory, sentences, options.beams, options.batch_size)
    baseline_seconds = time.process_time() - start_time

    foldstack_round_trips = {sentence: text for sentence, text in all_round_trips.items() if text != RUNAWAY}
    common_sentences = sorted(foldstack_round_trips.keys() & baseline_round_trips.keys())
    print(
        f"{len(sentences)} sentences of {options.rows} texts, {options.model}, "
        f"beams {options.beams}, threads {options.threads}"
    )
    print(f"{'':10}CPU seconds  sentences/s  runaways   chrF  chrF excluding all runaways")
    for name, seconds, round_trips in (
        ("generate", baseline_seconds, baseline_round_trips),
        ("foldstack", foldstack_seconds, foldstack_round_trips),
    ):
        print(
            f"{name:10}{seconds:11.1f}{len(sentences) / seconds:13.1f}{len(sentences) - len(round_trips):10}"
            f"{compute_chrf(round_trips, sentences):7.1f}{compute_chrf(round_trips, common_sentences):29.1f}"
        )
    print(f"foldstack is {baseline_seconds / foldstack_seconds:.1f} times as fast")


if __name__ == "__main__":
    main()
