"""Translation with a Hugging Face sequence-to-sequence model.

A CPU runs it on CTranslate2, if that supports the architecture. A GPU runs it on transformers, because CTranslate2
requires another major version of the CUDA libraries than the one that PyTorch installs.
"""

import logging
import math
import re
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import batched, groupby
from pathlib import Path
from typing import Any

lazy import ctranslate2
lazy import torch
lazy import transformers

from foldstack.errors import FoldstackError

log = logging.getLogger(__name__)

PADDING_MULTIPLE = 32
"""Source sequences are padded to a multiple of this token count."""
MAX_BATCH_TOKENS = 8192
"""Source tokens per batch, including padding and every beam."""
_CTRANSLATE2_SUBDIRECTORY = "ctranslate2"

type TokenIds = list[int]


@dataclass(frozen=True)
class TranslationDirection:
    """One direction of a round trip."""

    model_directory: Path
    """The output of `convert_model`."""
    prompt: str = ""
    """A prefix for each sentence, such as "translate English to German: "."""
    source_language: str | None = None
    """Like `target_language`, a language code for a multilingual model, such as NLLB, M2M100 or Marian."""
    target_language: str | None = None


def convert_model(model_directory: Path, output_directory: Path, *, quantization: str = "int8_float32") -> None:
    """Convert the Hugging Face model in `model_directory` into a self-contained `output_directory` for `Translator`.

    `quantization` is a CTranslate2 weight type.
    """
    try:
        config = transformers.AutoConfig.from_pretrained(model_directory)
        if not config.is_encoder_decoder:
            raise FoldstackError(
                f'{model_directory} is a "{config.model_type}" model, which cannot translate. '
                "Use a sequence-to-sequence model, such as Marian, NLLB, M2M100 or T5."
            )
        tokenizer = _load_tokenizer(model_directory)
        # A tokenizer loads without its vocabulary files, and then maps every word to the unknown token.
        filenames = tokenizer.vocab_files_names.values()
        if filenames and not any((model_directory / filename).exists() for filename in filenames):
            raise FileNotFoundError(f"no vocabulary file exists (expected {' or '.join(filenames)})")
        tokenizer.save_pretrained(output_directory)
        _save_torch_weights(model_directory, output_directory)
        _save_ctranslate2_weights(model_directory, output_directory, tokenizer, quantization)
    except (OSError, ValueError) as error:
        raise FoldstackError(
            f"Cannot convert {model_directory} for translation. "
            f"The directory must contain a Hugging Face model and its tokenizer: {error}"
        ) from error


def _save_torch_weights(model_directory: Path, output_directory: Path) -> None:
    model, loading_info = transformers.AutoModelForSeq2SeqLM.from_pretrained(model_directory, output_loading_info=True)
    if missing_names := sorted(loading_info["missing_keys"]):
        raise ValueError(f"it lacks {len(missing_names)} of its weights, such as {missing_names[0]}")
    model.save_pretrained(output_directory)


def _save_ctranslate2_weights(model_directory: Path, output_directory: Path, tokenizer: Any, quantization: str) -> None:
    try:
        if getattr(tokenizer, "separate_vocabs", False):
            raise ValueError("the tokenizer has separate source and target vocabularies")
        converter = ctranslate2.converters.TransformersConverter(str(model_directory))
        converter.convert(str(output_directory / _CTRANSLATE2_SUBDIRECTORY), quantization=quantization, force=True)
    except (ValueError, KeyError, AttributeError, NotImplementedError) as error:
        log.warning(
            "CTranslate2 cannot convert %s, so translation on a CPU uses transformers, which is slower: %.100s",
            model_directory,
            error,
        )


class Translator:
    """The loaded model of one `TranslationDirection`. A sentence's translation does not depend on its batch."""

    def __init__(self, direction: TranslationDirection, *, beam_count: int, device: str, thread_count: int) -> None:
        model_directory = direction.model_directory
        self._beam_count = beam_count
        self._tokenizer = _load_tokenizer(model_directory)
        self._prompt = _build_prompt(self._tokenizer, direction)
        self._prefix_ids = _configure_languages(self._tokenizer, direction)
        config = transformers.AutoConfig.from_pretrained(model_directory)
        self._max_positions = getattr(config, "max_position_embeddings", math.inf)
        self._backend: _CTranslate2Backend | _TransformersBackend
        if device == "cpu" and (model_directory / _CTRANSLATE2_SUBDIRECTORY).is_dir():
            self._backend = _CTranslate2Backend(model_directory, self._tokenizer, beam_count, thread_count)
        else:
            self._backend = _TransformersBackend(model_directory, self._tokenizer, beam_count, device, thread_count)

    def translate(self, sentences: Sequence[str]) -> dict[str, str]:
        """Map each of `sentences` to its translation, omitting those whose source or output exceeds a length limit."""
        source_ids = {sentence: self._tokenizer.encode(self._prompt + sentence) for sentence in sentences}
        lengths = {sentence: len(ids) for sentence, ids in source_ids.items() if len(ids) <= self._max_positions}
        sorted_sentences = sorted(lengths, key=lengths.__getitem__)
        translations = {}
        # Padding affects rounding, and the step limit affects beam search, so both derive from the sentence's length.
        for padded_length, bucket in groupby(sorted_sentences, lambda sentence: self._pad_length(lengths[sentence])):
            batch_size = max(1, MAX_BATCH_TOKENS // (padded_length * self._beam_count))
            max_steps = self._get_max_output_length(padded_length)
            for batch in batched(bucket, batch_size, strict=False):
                batch_ids = [source_ids[sentence] for sentence in batch]
                outputs = self._backend.generate_ids(batch_ids, self._prefix_ids, padded_length, max_steps)
                for sentence, output_ids in zip(batch, outputs, strict=True):
                    if self._tokenizer.eos_token_id in output_ids[: self._get_max_output_length(lengths[sentence])]:
                        text_ids = output_ids[len(self._prefix_ids) :]
                        translations[sentence] = self._tokenizer.decode(text_ids, skip_special_tokens=True).strip()
        return translations

    def _pad_length(self, source_length: int) -> int:
        return int(min(math.ceil(source_length / PADDING_MULTIPLE) * PADDING_MULTIPLE, self._max_positions))

    def _get_max_output_length(self, source_length: int) -> int:
        """Return the maximum token count of the translation of `source_length` tokens."""
        return int(min(2 * source_length + 10, self._max_positions - 1))


class _CTranslate2Backend:
    def __init__(self, model_directory: Path, tokenizer: Any, beam_count: int, thread_count: int) -> None:
        self._tokenizer = tokenizer
        self._beam_count = beam_count
        self._model = ctranslate2.Translator(
            str(model_directory / _CTRANSLATE2_SUBDIRECTORY), device="cpu", intra_threads=thread_count
        )

    def generate_ids(
        self, source_ids: list[TokenIds], prefix_ids: TokenIds, padded_length: int, max_steps: int
    ) -> list[TokenIds]:
        convert_ids, eos_token = self._tokenizer.convert_ids_to_tokens, self._tokenizer.eos_token
        # CTranslate2 pads to the longest source, so append a dummy of `padded_length` whose target prefix is EOS.
        *results, _ = self._model.translate_batch(
            [*map(convert_ids, source_ids), [eos_token] * padded_length],
            target_prefix=[convert_ids(prefix_ids)] * len(source_ids) + [[eos_token]],
            beam_size=self._beam_count,
            max_input_length=0,
            min_decoding_length=0,
            max_decoding_length=max_steps,
            return_end_token=True,
        )
        return [self._tokenizer.convert_tokens_to_ids(result.hypotheses[0]) for result in results]


class _TransformersBackend:
    def __init__(self, model_directory: Path, tokenizer: Any, beam_count: int, device: str, thread_count: int) -> None:
        torch.set_num_threads(thread_count)
        self._tokenizer = tokenizer
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained(model_directory, dtype=torch.float32)
        self._model = model.to(device)
        # A forced EOS token would make a truncated runaway indistinguishable from a complete translation.
        self._model.generation_config.update(
            num_beams=beam_count, do_sample=False, forced_eos_token_id=None, max_length=None
        )

    def generate_ids(
        self, source_ids: list[TokenIds], prefix_ids: TokenIds, padded_length: int, max_steps: int
    ) -> list[TokenIds]:
        inputs = self._tokenizer.pad(
            {"input_ids": source_ids}, padding="max_length", max_length=padded_length, return_tensors="pt"
        )
        language_options = {"forced_bos_token_id": prefix_ids[0]} if prefix_ids else {}
        outputs = self._model.generate(**inputs.to(self._model.device), max_new_tokens=max_steps, **language_options)
        return outputs[:, 1:].tolist()  # Drop the decoder's start token.


def _load_tokenizer(model_directory: Path) -> Any:
    # Marian's tokenizer, which the converter also loads, recommends a punctuation normalizer that it never calls.
    warnings.filterwarnings("ignore", "Recommended: pip install sacremoses")
    return transformers.AutoTokenizer.from_pretrained(model_directory)


def _build_prompt(tokenizer: Any, direction: TranslationDirection) -> str:
    """Return the prefix of each sentence. A Marian model with several target languages reads one as `>>code<<`."""
    codes = [token.strip("<>") for token in getattr(tokenizer, "supported_language_codes", ())]
    if not codes:
        return direction.prompt
    prompt_code = match[1] if (match := re.match(r">>(.*?)<<", direction.prompt)) else None
    code = direction.target_language or prompt_code
    # A model into English can share its vocabulary with the opposite direction, and so have codes that it never reads.
    if code is None and (len(codes) == 1 or tokenizer.target_lang in ("en", "eng")):
        return direction.prompt
    _check_language_code(direction, "target", code, codes)
    return f">>{code}<< {direction.prompt.removeprefix(f'>>{prompt_code}<<').lstrip()}"


def _configure_languages(tokenizer: Any, direction: TranslationDirection) -> TokenIds:
    """Set the source language of a multilingual `tokenizer`, and return the ids that must start each translation."""
    if not hasattr(tokenizer, "src_lang"):
        has_target_tokens = bool(getattr(tokenizer, "supported_language_codes", ()))
        if direction.source_language or (direction.target_language and not has_target_tokens):
            setting = "source" if direction.source_language else "target"
            raise FoldstackError(
                f"{direction.model_directory} takes no language codes in `{setting}`. Remove it. If the model "
                'requires an instruction, set `prompt`, such as "translate English to German: ".'
            )
        return []
    language_ids = getattr(tokenizer, "lang_code_to_id", None) or {
        token: token_id for token, token_id in tokenizer.get_added_vocab().items() if not token.startswith("<")
    }
    _check_language_code(direction, "source", direction.source_language, language_ids)
    _check_language_code(direction, "target", direction.target_language, language_ids)
    tokenizer.src_lang = direction.source_language
    return [language_ids[direction.target_language]]


def _check_language_code(
    direction: TranslationDirection, setting: str, code: str | None, valid_codes: Collection[str]
) -> None:
    if code not in valid_codes:
        reason = f'has no {setting} language "{code}"' if code else f"requires a {setting} language"
        suggestions = get_close_matches(code or "eng", sorted(valid_codes), n=3, cutoff=0)
        raise FoldstackError(
            f"The multilingual model {direction.model_directory} {reason}. "
            f"Set `{setting}` to one of its language codes, such as {', '.join(suggestions)}."
        )
