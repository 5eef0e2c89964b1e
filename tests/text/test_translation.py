import subprocess
import sys
from pathlib import Path

import pytest

from foldstack.errors import FoldstackError
from foldstack.text import translation
from foldstack.text.translation import RUNAWAY, assemble_back_translation, translate_round_trips
from foldstack.text.translators import TranslationDirection, Translator, convert_model
from tests import tiny_translators

TEXTS = [" ".join(tiny_translators.CORPUS), "The dog ran. We read it.\n42", "The dog ran. Why?"]
SENTENCES = [*tiny_translators.CORPUS, "The dog ran.", "We read it.", "Why?"]


@pytest.fixture(scope="module")
def direction(tmp_path_factory):
    directory = tmp_path_factory.mktemp("marian")
    convert_model(tiny_translators.save_marian(directory / "source"), directory / "converted")
    return TranslationDirection(directory / "converted")


@pytest.fixture
def translate_texts(direction, tmp_path):
    def translate_texts(texts, shard_index=0, shard_count=1, cache_directory=tmp_path / "cache", direction=direction):
        return translate_round_trips(
            texts,
            direction,
            direction,
            beam_count=1,
            shard_index=shard_index,
            shard_count=shard_count,
            cache_directory=cache_directory,
            device="cpu",
            thread_count=1,
        )

    return translate_texts


@pytest.fixture
def model_inputs(monkeypatch):
    """Every sentence passed to `Translator.translate`, in either direction."""
    inputs, translate = [], Translator.translate
    monkeypatch.setattr(Translator, "translate", lambda self, batch: inputs.extend(batch) or translate(self, batch))
    return inputs


def test_round_trip_composes_the_forward_and_backward_translations(translate_texts, direction):
    translator = Translator(direction, beam_count=1, device="cpu", thread_count=1)
    pivots = translator.translate(SENTENCES)
    back_translations = translator.translate(list(pivots.values()))
    round_trips = translate_texts(TEXTS)
    assert round_trips == {sentence: back_translations[pivots[sentence]] for sentence in SENTENCES}
    assert assemble_back_translation(TEXTS, round_trips).source_indices.tolist() == [0, 1, 2]


def test_shards_partition_the_sentences_and_match_a_single_job(translate_texts, tmp_path):
    shards = [translate_texts(TEXTS, shard_index, 3, tmp_path / str(shard_index)) for shard_index in range(3)]
    assert max(map(len, shards)) < sum(map(len, shards)) == len(SENTENCES)
    assert {**shard for shard in shards} == translate_texts(TEXTS)


def test_each_sentence_is_translated_once_across_shard_counts_and_texts(translate_texts, model_inputs):
    for shard_count, texts in ((2, TEXTS[1:]), (3, TEXTS)):
        for shard_index in range(shard_count):
            translate_texts(texts, shard_index, shard_count)
    assert [model_inputs.count(sentence) for sentence in SENTENCES] == [1] * len(SENTENCES)


def test_cache_hits_load_no_model(translate_texts):
    assert translate_texts(TEXTS) == translate_texts(TEXTS, direction=TranslationDirection(Path("missing")))


def test_import_loads_no_model_library():
    code = "import sys, foldstack.text.translation; print({'torch', 'transformers', 'ctranslate2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_interrupted_job_keeps_its_completed_chunks(translate_texts, model_inputs, monkeypatch):
    translate = Translator.translate

    def interrupt_third_chunk(self, batch):
        if len(model_inputs) >= 8:
            raise KeyboardInterrupt
        return translate(self, batch)

    monkeypatch.setattr(translation, "CHUNK_SIZE", 2)
    with monkeypatch.context() as patch:
        patch.setattr(Translator, "translate", interrupt_third_chunk)
        with pytest.raises(KeyboardInterrupt):
            translate_texts(TEXTS)
    model_inputs.clear()
    assert translate_texts(TEXTS).keys() == set(SENTENCES)
    assert len(set(model_inputs) & set(SENTENCES)) == len(SENTENCES) - 4


def test_failure_in_either_direction_is_recorded_in_the_round_trip(translate_texts, monkeypatch):
    translations = {"Good.": "Gut.", "Gut.": "Fine.", "Mute.": "", "": "Invented.", "Late.": "Endless."}

    def look_up_translations(_, batch):
        return {sentence: translations[sentence] for sentence in batch if sentence in translations}

    monkeypatch.setattr(Translator, "translate", look_up_translations)
    expected = {"Good.": "Fine.", "Mute.": "", "Late.": RUNAWAY, "Early.": RUNAWAY}
    assert translate_texts(["Good. Mute. Late. Early."]) == expected


def test_partial_cache_file_is_ignored_and_a_corrupt_file_is_reported(translate_texts, tmp_path):
    (tmp_path / ".killed.partial").write_text('{"Why?": "')
    assert translate_texts([], cache_directory=tmp_path) == {}
    (tmp_path / ".killed.partial").rename(tmp_path / "bad.json")
    with pytest.raises(FoldstackError, match=r"bad\.json is corrupt"):
        translate_texts([], cache_directory=tmp_path)


ROUND_TRIPS = {
    "It was a big dog.": "The dog was large.",
    "It ran.": "It fled.",
    "Same here.": "Same  here.",
    "Lost.": "",
    "Endless.": RUNAWAY,
    "Ha.": "Ha " * 20,
}


def test_assembly_preserves_line_breaks_numbers_and_failed_sentences():
    result = assemble_back_translation([" It was a big dog.  Lost.\n\n42\r\nEndless. It ran.\n"], ROUND_TRIPS)
    assert result.texts == [" The dog was large.  Lost.\n\n42\r\nEndless. It fled.\n"]


def test_every_text_is_returned_or_counted_as_dropped():
    texts = ["", "It ran.", "Lost.", "Endless. It ran.", "Ha.", "Same here.", "Same here. Lost.", "42", "It ran. Lost."]
    result = assemble_back_translation([*texts, "Endless."], ROUND_TRIPS)
    assert result.source_indices.tolist() == [1, 3, 8]
    assert result.texts == ["It fled.", "Endless. It fled.", "It fled. Lost."]
    assert (result.empty_count, result.runaway_count, result.unchanged_count) == (2, 2, 3)
