"""Reads repositories on the Hugging Face hub. Its client retries rate limits, server errors and lost connections."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

lazy import httpx2
lazy import huggingface_hub
lazy from huggingface_hub import errors

from foldstack.cache.backbone_files import CONFIG_FILE, select_checkpoint_files
from foldstack.errors import FoldstackError

_CONVERSION_AUTHOR = "SFconvertbot"
"""The hub's own account, which proposes a safetensors copy of a pickled checkpoint as a pull request."""
_LOGIN_HINT = "run `hf auth login`, or set HF_TOKEN"


@dataclass(frozen=True)
class HubSnapshot:
    """A repository at one commit."""

    repository: str
    commit: str

    def list_files(self) -> dict[str, str]:
        """Return each file's Git blob id, by path.

        The listing is complete or an error. Without one, `snapshot_download` returns whichever files are cached.
        """
        with _translate_errors(self.repository, self.commit):
            try:
                entries = huggingface_hub.get_cached_repo_tree(self.repository, revision=self.commit)
            except errors.CachedRepoTreeNotFoundError:
                tree = huggingface_hub.HfApi().list_repo_tree(self.repository, revision=self.commit, recursive=True)
                entries = [entry for entry in tree if isinstance(entry, huggingface_hub.RepoFile)]
        return {entry.path: entry.blob_id for entry in entries}

    def download_files(self, names: Sequence[str]) -> dict[str, Path]:
        with _translate_errors(self.repository, self.commit):
            # This call downloads in parallel and caches the listing for offline runs. The next fails on a missing file.
            huggingface_hub.snapshot_download(self.repository, revision=self.commit, allow_patterns=list(names))
            return {
                name: Path(huggingface_hub.hf_hub_download(self.repository, name, revision=self.commit))
                for name in names
            }

    def find_conversion(self) -> HubSnapshot | None:
        """Return the hub's safetensors conversion of exactly this commit's pickled checkpoint, if there is one."""
        with _translate_errors(self.repository, self.commit):
            pull_requests = list(
                huggingface_hub.HfApi().get_repo_discussions(
                    self.repository, author=_CONVERSION_AUTHOR, discussion_type="pull_request"
                )
            )
        blob_ids = self.list_files()
        pickle_names = select_checkpoint_files(blob_ids)
        for pull_request in sorted(pull_requests, key=lambda pull_request: pull_request.num):
            if pull_request.author == _CONVERSION_AUTHOR:
                candidate = resolve_snapshot(self.repository, pull_request.git_reference)
                candidate_ids = candidate.list_files()
                has_same_pickles = all(candidate_ids.get(name) == blob_ids[name] for name in pickle_names)
                if has_same_pickles and select_checkpoint_files(candidate_ids) != pickle_names:
                    return candidate
        return None


def resolve_snapshot(repository: str, revision: str | None) -> HubSnapshot:
    """Return the commit that `revision` names now. The default is the main branch."""
    return HubSnapshot(repository, download_config(repository, revision).parent.name)


def download_config(repository: str, revision: str | None) -> Path:
    with _translate_errors(repository, revision):
        return Path(huggingface_hub.hf_hub_download(repository, CONFIG_FILE, revision=revision))


@contextmanager
def _translate_errors(repository: str, revision: str | None) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, httpx2.HTTPError, errors.XetDownloadError) as error:
        raise FoldstackError(f'"{repository}" {_describe_error(error, revision)}') from None


def _describe_error(error: BaseException, revision: str | None) -> str:
    match error:
        case errors.GatedRepoError():
            return f"is a gated model. Request access on its Hugging Face page, and then {_LOGIN_HINT}."
        case errors.RepositoryNotFoundError() | errors.HFValidationError():
            return (
                "is not a directory, and the Hugging Face hub has no public model of that name. Check the name. "
                f"For a private model, {_LOGIN_HINT}."
            )
        case errors.RevisionNotFoundError():
            return (
                f'has no revision "{revision}" on the Hugging Face hub. Set `revision` to a branch, tag or commit, '
                "or delete the model's line in foldstack.lock."
            )
        case errors.RemoteEntryNotFoundError():
            return f"has no {CONFIG_FILE} on the Hugging Face hub. Choose a model in the format of transformers."
        case errors.LocalEntryNotFoundError() if error.__cause__:
            return _describe_error(error.__cause__, revision)
        case errors.OfflineModeIsEnabled():
            return (
                "is not a directory or a complete download, and HF_HUB_OFFLINE is set. Run `foldstack run download` "
                "without it, or give the directory of a downloaded copy."
            )
    cause = str(error).strip().partition("\n")[0] or type(error).__name__
    return (
        f"is not a directory, and could not be fetched from the Hugging Face hub ({cause}). Check the network and "
        "run again, or give the directory of a downloaded copy."
    )
