"""A model's files: on the hub, or in a folder."""

import json
import os
import reprlib
from pathlib import Path
from typing import Any, TypeVar

import pydantic

from seedbed.config.text import read_text
from seedbed.config.yaml_io import MAX_MIB
from seedbed.errors import InputError, UnsupportedError

SCHEME = "hf:"
CONFIG, WEIGHTS = "config.json", "model.safetensors"

Described = TypeVar("Described", bound=pydantic.BaseModel)


class Repository:
    """`location` is hf:OWNER/NAME, with an optional @REVISION, or a folder."""

    def __init__(self, location: str) -> None:
        self.location = location

    def file(self, name: str) -> Path:
        if self.location.startswith(SCHEME):
            return self._download(name)
        if not os.path.isfile(path := Path(self.location, name)):
            raise InputError(f"{self.location}: has no {name}.{_hint(name)}")
        return path

    def read(self, name: str, schema: type[Described]) -> Described:
        """A JSON file. A value outside the schema's choices is unsupported; others are invalid."""
        place = f"{self.location}/{name}"
        try:
            return schema.model_validate(json.loads(read_text(self.file(name), MAX_MIB)))
        except pydantic.ValidationError as error:
            raise _explained(place, error.errors()[0]) from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{place}: is not sound JSON ({error}). Fetch it again.") from None

    def _download(self, name: str) -> Path:
        from huggingface_hub import errors, hf_hub_download  # It is slow to import.

        repository, _, revision = self.location.removeprefix(SCHEME).partition("@")
        try:
            return Path(hf_hub_download(repository, name, revision=revision or None))
        except errors.HFValidationError:
            raise InputError(
                f"{self.location}: is no model's name. Write hf:OWNER/NAME, such as "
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
    return " Seedbed reads no pickled weights: convert them to that file." * (name == WEIGHTS)


def _explained(place: str, error: Any) -> Exception:
    key, value = ".".join(map(str, error["loc"])) or "the content", reprlib.repr(error["input"])
    if error["type"] == "literal_error":
        choices = error["ctx"]["expected"]
        return UnsupportedError(f"{place}: {key} is {value}, and Seedbed has only {choices}.")
    fault = "is missing" if error["type"] == "missing" else f"cannot be {value}: {error['msg']}"
    return InputError(f"{place}: {key} {fault}. Correct it, or fetch the file again.")
