"""Fetches files from the Hugging Face hub, and explains each way in which that fails.

`huggingface_hub` is slow to import, so each function imports it when it is called.
"""

from pathlib import Path

from seedbed.credentials import redact
from seedbed.errors import InputError
from seedbed.experiment.init import HUB_SCHEME


class MissingFileError(InputError):
    """The model exists, but lacks a file."""


def download(location: str, name: str) -> Path:
    """Returns the cached copy of a file of hf:OWNER/NAME[@REVISION], and fetches it if need be."""
    from huggingface_hub import errors, hf_hub_download

    repository, revision = _parts(location)
    try:
        return Path(hf_hub_download(repository, name, revision=revision))
    except errors.HFValidationError:
        raise InputError(
            f"{location}: is not a model's name. Write hf:OWNER/NAME, such as "
            "hf:timm/resnet18.a1_in1k."
        ) from None
    except errors.RemoteEntryNotFoundError:
        raise MissingFileError(f"{location}: has no {name}.") from None
    except (_http_error(), errors.LocalEntryNotFoundError) as error:
        raise InputError(f"{location}: {name} cannot be fetched: {_why(error)}") from None


def is_cached(location: str, name: str) -> bool:
    """Returns whether an earlier download left this file in the cache."""
    from huggingface_hub import try_to_load_from_cache

    repository, revision = _parts(location)
    return isinstance(try_to_load_from_cache(repository, name, revision=revision), str)


def exists(location: str, name: str) -> bool:
    """Returns whether the hub confirms that the model has this file, without fetching it."""
    from huggingface_hub import file_exists

    repository, revision = _parts(location)
    try:
        return file_exists(repository, name, revision=revision)
    except _http_error():
        return False


def _http_error() -> type[Exception]:
    """Returns the base of all network errors. Its package differs between the hub's releases."""
    from huggingface_hub import errors

    return errors.HTTPError  # type: ignore[attr-defined]


def _parts(location: str) -> tuple[str, str | None]:
    repository, _, revision = location.removeprefix(HUB_SCHEME).partition("@")
    return repository, revision or None


def _why(error: Exception) -> str:
    """Returns the cause of a failed download, and what to do about it."""
    from huggingface_hub import constants, errors

    # When the cache has no copy to fall back on, the library reports that, from the real error.
    cause: BaseException = error
    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        cause = error.__cause__
    if isinstance(cause, errors.GatedRepoError):
        return (
            "the model is gated. Accept its terms on its page on the hub, and then set HF_TOKEN "
            "to a token of that account, or run `hf auth login`."
        )
    if isinstance(cause, errors.RevisionNotFoundError):
        return "the model has no such revision. Correct or remove what follows the @."
    if isinstance(cause, errors.RepositoryNotFoundError):
        return "the hub has no such model, or it is private. Check the name, or set HF_TOKEN."
    if isinstance(cause, errors.OfflineModeIsEnabled):
        return (
            "HF_HUB_OFFLINE is set, and the file is not in the cache. Unset it, or give a folder "
            "with the model's files."
        )
    if isinstance(cause, errors.HfHubHTTPError):
        status = cause.response.status_code
        if status in (401, 403, 404):
            return f"the hub refused it (HTTP {status}). Check the name, HF_TOKEN and any proxy."
        return f"the hub answered with an error (HTTP {status}). Try again later."
    detail = str(cause).strip().partition("\n")[0] or type(cause).__name__
    return redact(
        f"the hub at {constants.ENDPOINT} cannot be reached ({detail}), and the file is not in the "
        "cache. Check the connection, or give a folder with the model's files."
    )
