import random
import shutil
from dataclasses import replace
from functools import partial

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from foldstack.errors import FoldstackError
from foldstack.text.translators import TranslationDirection, Translator, convert_model
from tests import tiny_translators

pytestmark = pytest.mark.filterwarnings("ignore:Recommended. pip install sacremoses")

WORDS = " ".join(tiny_translators.CORPUS).split()
SENTENCES = [" ".join(random.Random(length).choices(WORDS, k=length)) for length in range(1, 21)]
ARCHITECTURES = {
    "marian": (tiny_translators.save_marian, {}),
    "marian-multilingual": (
        partial(tiny_translators.save_marian, language_codes=["cmn_Hans", "yue"]),
        {"target_language": "cmn_Hans"},
    ),
    "m2m100": (tiny_translators.save_m2m100, {"source_language": "fr", "target_language": "de"}),
    "nllb": (tiny_translators.save_nllb, {"source_language": "fra_Latn", "target_language": "deu_Latn"}),
    "t5": (tiny_translators.save_t5, {"prompt": "to the sea "}),
    "longt5": (partial(tiny_translators.save_t5, architecture="longt5"), {"prompt": "to the sea "}),
}


@pytest.fixture(scope="module")
def directions(tmp_path_factory):
    """One unquantized model per architecture. Its source directory is moved, so the conversion cannot depend on it."""
    directions = {}
    for architecture, (save_model, settings) in ARCHITECTURES.items():
        directory = tmp_path_factory.mktemp(architecture)
        convert_model(save_model(directory / "source"), directory / "converted", quantization="float32")
        shutil.move(directory / "source", directory / "original")
        directions[architecture] = TranslationDirection(directory / "converted", **settings)
    return directions


def get_original_directory(direction):
    return direction.model_directory.with_name("original")


def load_translator(direction, beam_count=1, device="cpu"):
    return Translator(direction, beam_count=beam_count, device=device, thread_count=1)


def generate_expected_translations(direction):
    """Translate each sentence unbatched with transformers, omitting those with no EOS in 2 * length + 10 tokens."""
    directory = get_original_directory(direction)
    tokenizer_options = {"src_lang": direction.source_language} if direction.source_language else {}
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory, **tokenizer_options)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(directory)
    if model.config.model_type == "marian" and direction.target_language:
        direction = replace(direction, prompt=f">>{direction.target_language}<< ", target_language=None)
    get_language_id = getattr(tokenizer, "get_lang_id", tokenizer.convert_tokens_to_ids)
    language_id = direction.target_language and get_language_id(direction.target_language)
    expected = {}
    for sentence in SENTENCES:
        inputs = tokenizer(direction.prompt + sentence, return_tensors="pt")
        max_length = 2 * inputs.input_ids.shape[1] + 10
        [output] = model.generate(**inputs, num_beams=1, max_new_tokens=max_length, forced_bos_token_id=language_id)
        if output[-1] == tokenizer.eos_token_id:
            expected[sentence] = tokenizer.decode(output, skip_special_tokens=True).strip()
    return expected


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_translations_match_transformers_generate(directions, architecture):
    expected = generate_expected_translations(directions[architecture])
    assert len(set(expected.values())) > 3, "the model has too few distinct outputs to detect a mismatch"
    assert load_translator(directions[architecture]).translate(SENTENCES) == expected


def test_only_architectures_unsupported_by_ctranslate2_are_not_converted(directions):
    unconverted_architectures = [
        architecture
        for architecture, direction in directions.items()
        if not (direction.model_directory / "ctranslate2/model.bin").exists()
    ]
    assert unconverted_architectures == ["longt5"]


@pytest.mark.parametrize("architecture", ["marian", "marian-multilingual", "m2m100", "nllb", "t5"])
def test_gpu_translation_moves_the_torch_model_to_the_gpu(directions, architecture, monkeypatch):
    """The move is recorded instead of made, so the rest of the GPU's code path runs on the CPU."""
    expected, devices = generate_expected_translations(directions[architecture]), []
    monkeypatch.setattr(transformers.PreTrainedModel, "to", lambda model, device: devices.append(device) or model)
    assert load_translator(directions[architecture], device="cuda").translate(SENTENCES) == expected
    assert devices == ["cuda"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA GPU")
def test_translation_on_a_gpu_uses_its_memory_and_matches_the_cpu(directions):
    initial_bytes = torch.cuda.memory_allocated()
    translator = load_translator(directions["marian"], device="cuda")
    assert torch.cuda.memory_allocated() > initial_bytes
    assert translator.translate(SENTENCES) == generate_expected_translations(directions["marian"])


def test_marian_target_token_can_be_given_as_a_prompt(directions):
    direction = replace(directions["marian-multilingual"], target_language=None, prompt=">>yue<< ")
    translations = load_translator(direction).translate(SENTENCES)
    assert translations == generate_expected_translations(direction)
    assert translations != generate_expected_translations(directions["marian-multilingual"])


@pytest.mark.parametrize("architecture", ["t5", "longt5"])
def test_translation_without_eos_is_omitted(directions, architecture):
    assert 0 < len(load_translator(directions[architecture]).translate(SENTENCES)) < len(SENTENCES)


def test_source_over_the_position_limit_is_omitted_and_not_truncated(directions):
    assert load_translator(directions["marian"]).translate(["the " * 600, "the " * 500]).keys() == {"the " * 500}


@pytest.mark.parametrize("beam_count", [1, 3])
def test_translation_does_not_depend_on_its_batch(directions, tmp_path, beam_count):
    convert_model(get_original_directory(directions["t5"]), tmp_path)
    translator = load_translator(TranslationDirection(tmp_path), beam_count)
    unbatched_translations = {**translator.translate([sentence]) for sentence in SENTENCES}
    assert unbatched_translations
    assert translator.translate(SENTENCES) == unbatched_translations


def test_beam_count_changes_the_translations(directions):
    greedy_translations = load_translator(directions["marian"]).translate(SENTENCES)
    assert load_translator(directions["marian"], beam_count=4).translate(SENTENCES) != greedy_translations


@pytest.mark.parametrize(
    ("architecture", "overrides", "message"),
    [
        ("nllb", {"source_language": None}, "requires a source language"),
        ("nllb", {"target_language": "deu"}, 'no target language "deu".* such as deu_Latn'),
        ("m2m100", {"target_language": None}, "requires a target language"),
        ("m2m100", {"source_language": "eng_Latn"}, 'no source language "eng_Latn"'),
        ("marian", {"target_language": "de"}, "takes no language codes"),
        ("marian-multilingual", {"target_language": None}, "requires a target language"),
        ("marian-multilingual", {"target_language": "cmn"}, 'no target language "cmn".* such as cmn_Hans'),
    ],
)
def test_invalid_language_codes_are_rejected(directions, architecture, overrides, message):
    with pytest.raises(FoldstackError, match=message):
        load_translator(replace(directions[architecture], **overrides))


def test_checkpoint_that_lacks_a_weight_is_rejected(directions, tmp_path):
    directory = get_original_directory(directions["marian"]).copy(tmp_path / "model")
    weights = load_file(get_original_directory(directions["marian"]) / "model.safetensors")
    del weights["model.encoder.layers.0.fc1.weight"]
    save_file(weights, directory / "model.safetensors")
    with pytest.raises(FoldstackError, match="lacks 1 of its weights"):
        convert_model(directory, tmp_path / "output")


def test_directory_without_a_translation_model_is_rejected(tmp_path):
    with pytest.raises(FoldstackError, match="must contain a Hugging Face model"):
        convert_model(tmp_path, tmp_path / "output")
    transformers.BertConfig().save_pretrained(tmp_path)
    with pytest.raises(FoldstackError, match='"bert" model, which cannot translate'):
        convert_model(tmp_path, tmp_path / "output")


@pytest.mark.parametrize(
    ("missing_pattern", "message"), [("tokenizer.json", "no vocabulary"), ("*.safetensors", "safetensors")]
)
def test_incomplete_model_directory_is_rejected(directions, tmp_path, missing_pattern, message):
    original_directory = get_original_directory(directions["t5"])
    shutil.copytree(original_directory, tmp_path / "model", ignore=shutil.ignore_patterns(missing_pattern))
    with pytest.raises(FoldstackError, match=message):
        convert_model(tmp_path / "model", tmp_path / "output")
