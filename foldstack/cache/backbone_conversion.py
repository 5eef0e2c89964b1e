"""Writes a Hugging Face model in the form that jobs and bundles read: safetensors, and a `tokenizer.json`."""

import json
import pickle
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
lazy import transformers

from foldstack.cache.backbone_files import CONFIG_FILE, select_checkpoint_files
from foldstack.errors import FoldstackError
lazy from foldstack.models.tokenizer_conversion import has_cased_vocabulary, load_transformers_tokenizer

_LFS_POINTER_PREFIX = b"version https://git-lfs"


class UnsafeCheckpointError(FoldstackError):
    """Only unrestricted unpickling, which can execute any code, reads the checkpoint."""


def write_backbone(name: str, files: Mapping[str, Path], output_directory: Path) -> None:
    """Write the model `name` from `files`, which are keyed by their relative paths in the model's directory."""
    checkpoint_names = select_checkpoint_files(files)
    for file_name in checkpoint_names:
        _check_weight_file(name, file_name, files[file_name])
    is_pickled = any(file_name.endswith(".bin") for file_name in checkpoint_names)
    if is_pickled:
        _convert_pickles(name, files, output_directory)
    for file_name in files.keys() - set(checkpoint_names if is_pickled else ()):
        (output_directory / file_name).parent.mkdir(exist_ok=True)
        shutil.copyfile(files[file_name], output_directory / file_name)
    # A translator's tokenizer has no such form, and runs in transformers.
    if "tokenizer.json" not in files and not json.loads(files[CONFIG_FILE].read_bytes()).get("is_encoder_decoder"):
        options = {"do_lower_case": False} if has_cased_vocabulary(output_directory) else {}
        load_transformers_tokenizer(output_directory, name, **options).save_pretrained(output_directory)


def _check_weight_file(name: str, file_name: str, path: Path) -> None:
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER_PREFIX)) == _LFS_POINTER_PREFIX:
            raise FoldstackError(f'{file_name} of "{name}" is a Git LFS pointer. Run `git lfs pull` in its directory.')
    if file_name.endswith(".safetensors"):
        try:
            safe_open(path, "numpy")
        except SafetensorError as error:
            raise FoldstackError(f'{file_name} of "{name}" is corrupt ({error}). Replace the file {path}.') from None


def _convert_pickles(name: str, files: Mapping[str, Path], output_directory: Path) -> None:
    """Save as safetensors the weights that transformers selects from `files`, and loads with restricted unpickling."""
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as directory:
        for file_name in (CONFIG_FILE, *select_checkpoint_files(files)):
            Path(directory, file_name).symlink_to(files[file_name].absolute())
        try:
            config = transformers.AutoConfig.from_pretrained(directory, trust_remote_code=False)
            config.dtype = None  # Keeps the checkpoint's own precision.
            model, loading_info = _select_auto_class(config).from_pretrained(
                directory, config=config, weights_only=True, trust_remote_code=False, output_loading_info=True
            )
        except pickle.UnpicklingError:
            file_names = ", ".join(select_checkpoint_files(files))
            raise UnsafeCheckpointError(
                f'"{name}" cannot be loaded safely: {file_names} is in the format of PyTorch before 1.6, or contains '
                "more than tensors, so loading it could execute code. If you trust its author, convert it in a copy "
                "of the model's directory, and name that directory in the config:\n"
                "  python -c \"import glob, torch; [torch.save({k: v for k, v in torch.load(p, 'cpu', "
                "weights_only=False).items() if torch.is_tensor(v)}, p) for p in glob.glob('pytorch_model*.bin')]\""
            ) from None
        except (OSError, ValueError, RuntimeError, EOFError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise FoldstackError(
                f'Cannot load the weights of "{name}": {cause} Check that its files are complete and match its '
                f"{CONFIG_FILE}, and that transformers supports it without custom code."
            ) from None
        # transformers fills a missing weight at random. Saved, it would pass for a pretrained one.
        weights = {key: value for key, value in model.state_dict().items() if key not in loading_info["missing_keys"]}
        model.save_pretrained(output_directory, state_dict=weights)


def _select_auto_class(config: Any) -> Any:
    """Return the class that keeps the head that translation or `pretraining` requires."""
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    has_masked_language_head = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    return transformers.AutoModelForMaskedLM if has_masked_language_head else transformers.AutoModel
