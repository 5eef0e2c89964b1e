"""Back-translation: translate each distinct sentence into a pivot language and back, then reassemble the texts."""

import logging
import time
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import batched
from pathlib import Path

lazy import numpy as np

from foldstack.text.segmentation import find_sentence_spans
from foldstack.text.translation_cache import read_round_trips, write_round_trips
from foldstack.text.translators import TranslationDirection, Translator

log = logging.getLogger(__name__)

RUNAWAY = "<runaway>"
"""The sentinel, stored in the cache, for a round trip that exceeded a length limit in either direction."""
CHUNK_SIZE = 512
"""Sentences per cache write, which bounds the work that a killed job loses."""


@dataclass(frozen=True)
class BackTranslation:
    """The texts that back-translation changed, and the count of dropped texts for each reason."""

    source_indices: np.ndarray
    """For each of `texts`, the index of its original."""
    texts: list[str]
    empty_count: int
    runaway_count: int
    unchanged_count: int


def translate_round_trips(
    texts: Iterable[str],
    forward: TranslationDirection,
    backward: TranslationDirection,
    *,
    beam_count: int,
    shard_index: int,
    shard_count: int,
    cache_directory: Path,
    device: str,
    thread_count: int,
) -> dict[str, str]:
    """Return the round trip of each sentence of `texts` that hashes to `shard_index`, translating only cache misses.

    Each combination of `forward`, `backward` and `beam_count` requires a separate `cache_directory`.
    """
    sentences = (text[span] for text in texts for span in _find_translatable_spans(text))
    shard_sentences = {sentence for sentence in sentences if zlib.crc32(sentence.encode()) % shard_count == shard_index}
    round_trips = read_round_trips(cache_directory, shard_sentences)
    # Sentences of similar length finish decoding at about the same step, which keeps batches full.
    uncached_sentences = sorted(shard_sentences - round_trips.keys(), key=lambda sentence: (len(sentence), sentence))
    log.info(
        "%d sentences: %d cached, %d to translate", len(shard_sentences), len(round_trips), len(uncached_sentences)
    )
    if uncached_sentences:
        forward_translator, backward_translator = (
            Translator(direction, beam_count=beam_count, device=device, thread_count=thread_count)
            for direction in (forward, backward)
        )
        for chunk in _iter_chunks_with_progress(uncached_sentences):
            pivots = forward_translator.translate(chunk)
            back_translations = {"": ""} | backward_translator.translate([pivot for pivot in pivots.values() if pivot])
            chunk_round_trips = dict.fromkeys(chunk, RUNAWAY) | {
                sentence: back_translations.get(pivot, RUNAWAY) for sentence, pivot in pivots.items()
            }
            write_round_trips(cache_directory, chunk_round_trips)
            round_trips |= chunk_round_trips
    return dict(sorted(round_trips.items()))


def assemble_back_translation(texts: Iterable[str], round_trips: Mapping[str, str]) -> BackTranslation:
    """Replace each sentence of `texts` with its entry in `round_trips`, preserving the whitespace between sentences.

    A sentence whose round trip is empty or runaway is not replaced. A text is dropped if such sentences make up more
    than half of its characters, or if only its whitespace changed.
    """
    texts_by_source_index: dict[int, str] = {}
    drop_counts: Counter[str] = Counter()
    for source_index, text in enumerate(texts):
        new_text, failed_character_counts = _replace_sentences(text, round_trips)
        if not text.strip():
            drop_counts["empty"] += 1
        elif 2 * failed_character_counts.total() > len(text.strip()):
            drop_counts[failed_character_counts.most_common(1)[0][0]] += 1
        elif new_text.split() == text.split():
            drop_counts["unchanged"] += 1
        else:
            texts_by_source_index[source_index] = new_text
    return BackTranslation(
        source_indices=np.fromiter(texts_by_source_index, dtype=np.int64),
        texts=list(texts_by_source_index.values()),
        empty_count=drop_counts["empty"],
        runaway_count=drop_counts["runaway"],
        unchanged_count=drop_counts["unchanged"],
    )


def _replace_sentences(text: str, round_trips: Mapping[str, str]) -> tuple[str, Counter[str]]:
    """Return the new text, and the character count of the sentences whose round trip failed, by reason."""
    segments: list[str] = []
    failed_character_counts: Counter[str] = Counter()
    offset = 0
    for span in _find_translatable_spans(text):
        sentence = text[span]
        round_trip = round_trips[sentence]
        if not round_trip.strip():
            failed_character_counts["empty"] += len(sentence)
        elif round_trip == RUNAWAY or len(round_trip) > 2 * len(sentence) + 40:
            failed_character_counts["runaway"] += len(sentence)
        else:
            segments += text[offset : span.start], round_trip
            offset = span.stop
    return "".join(segments) + text[offset:], failed_character_counts


def _find_translatable_spans(text: str) -> list[slice]:
    """Return the spans of the sentences that contain a letter. Models hallucinate on a bare number or emoji."""
    return [span for span in find_sentence_spans(text) if any(map(str.isalpha, text[span]))]


def _iter_chunks_with_progress(sentences: Sequence[str]) -> Iterator[Sequence[str]]:
    start_time = time.monotonic()
    total_character_count = sum(map(len, sentences))
    sentence_count = character_count = 0
    for chunk in batched(sentences, CHUNK_SIZE, strict=False):
        yield chunk
        sentence_count += len(chunk)
        character_count += sum(map(len, chunk))
        elapsed_seconds = time.monotonic() - start_time
        remaining_time = timedelta(seconds=round(elapsed_seconds * (total_character_count / character_count - 1)))
        log.info(
            "%d of %d sentences, %.1f per second, %s remaining",
            sentence_count,
            len(sentences),
            sentence_count / elapsed_seconds,
            remaining_time,
        )
