"""Reads the files of a model that is on the Hugging Face hub or in a local folder."""

import json
import os
import reprlib
from pathlib import Path
from typing import Any, TypeVar

import pydantic

from seedbed.config.text import read_text
from seedbed.config.yaml_io import MAX_MIB
from seedbed.errors import InputError, UnsupportedError
from seedbed.experiment.init import HUB_SCHEME

CONFIG = "config.json"
WEIGHTS = "model.safetensors"

Schema = TypeVar("Schema", bound=pydantic.BaseModel)


class Repository:
    """A model's files. `location` is hf:OWNER/NAME, with an optional @REVISION, or a folder."""

    def __init__(self, location: str) -> None:
        self.location = location

    def file(self, name: str) -> Path:
        """Returns the local path of one of the files, and downloads it if necessary."""
        if self.location.startswith(HUB_SCHEME):
            return self._download(name)
        path = Path(self.location, name)
        if not os.path.isfile(path):
            raise InputError(f"{self.location}: has no {name}.{_hint(name)}")
        return path

    def read(self, name: str, schema: type[Schema]) -> Schema:
        """Reads a JSON file into a pydantic model.

        A value outside a `Literal` is reported as unsupported, and any other mistake as invalid.
        """
        place = f"{self.location}/{name}"
        try:
            return schema.model_validate(json.loads(read_text(self.file(name), MAX_MIB)))
        except pydantic.ValidationError as error:
            raise _explained(place, error.errors()[0]) from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{place}: is not valid JSON ({error}). Fetch it again.") from None

    def _download(self, name: str) -> Path:
        from huggingface_hub import errors, hf_hub_download  # It is slow to import.

        repository, _, revision = self.location.removeprefix(HUB_SCHEME).partition("@")
        try:
            return Path(hf_hub_download(repository, name, revision=revision or None))
        except errors.HFValidationError:
            raise InputError(
                f"{self.location}: is not a model's name. Write hf:OWNER/NAME, such as "
                "hf:timm/resnet18.a1_in1k."
            ) from None
        except (errors.EntryNotFoundError, errors.HfHubHTTPError) as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise InputError(
                f"{self.location}: {name} cannot be fetched ({cause}). Check the name, the "
                "connection and, for a private model, HF_TOKEN; or give a folder with the model's "
                f"files.{_hint(name)}"
            ) from None


def _hint(name: str) -> str:
    if name == WEIGHTS:
        return " Seedbed reads no pickled weights: convert them to that file."
    return ""


def _explained(place: str, error: Any) -> Exception:
    key = ".".join(map(str, error["loc"])) or "the content"
    value = reprlib.repr(error["input"])
    if error["type"] == "literal_error":
        choices = error["ctx"]["expected"]
        return UnsupportedError(f"{place}: {key} is {value}, and Seedbed has only {choices}.")
    fault = "is missing" if error["type"] == "missing" else f"cannot be {value}: {error['msg']}"
    return InputError(f"{place}: {key} {fault}. Correct it, or fetch the file again.")
