"""Reads the files of a model that is on the Hugging Face hub or in a local folder."""

import contextlib
import json
import os
import reprlib
from pathlib import Path
from typing import Annotated, Any, TypeVar

import pydantic

from seedbed.config.text import read_text
from seedbed.config.yaml_io import MAX_MIB
from seedbed.errors import InputError, UnsupportedError
from seedbed.experiment.init import HUB_SCHEME
from seedbed.pretrained.formats import hub_download
from seedbed.pretrained.formats.hub_download import MissingFileError

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
_SHARD_INDEX = "model.safetensors.index.json"
_PICKLES = ("pytorch_model.bin", "pytorch_model.bin.index.json")

Schema = TypeVar("Schema", bound=pydantic.BaseModel)

# A shard's name has no folder, so that an index cannot point outside the model.
_ShardName = Annotated[str, pydantic.Field(pattern=r"^[\w.-]{1,200}\.safetensors$")]


class _ShardIndex(pydantic.BaseModel):
    weight_map: dict[str, _ShardName] = pydantic.Field(min_length=1)


class Repository:
    """A model's files. `location` is hf:OWNER/NAME, with an optional @REVISION, or a folder."""

    def __init__(self, location: str) -> None:
        self.location = location
        self._is_on_hub = location.startswith(HUB_SCHEME)

    def file(self, name: str) -> Path:
        """Returns the local path of one of the files, and downloads it if necessary."""
        if self._is_on_hub:
            return hub_download.download(self.location, name)
        path = Path(self.location, name)
        if not os.path.isfile(path):
            raise MissingFileError(f"{self.location}: has no {name}.")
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

    def weight_files(self) -> list[Path]:
        """Returns the local paths of the model's safetensors file, or of all its shards."""
        if self._is_at_hand(WEIGHTS) or not self._is_at_hand(_SHARD_INDEX):
            with contextlib.suppress(MissingFileError):
                return [self.file(WEIGHTS)]
        try:
            index = self.read(_SHARD_INDEX, _ShardIndex)
        except MissingFileError:
            raise self._without_safetensors() from None
        return [self.file(name) for name in sorted(set(index.weight_map.values()))]

    def _is_at_hand(self, name: str) -> bool:
        """Returns whether a file is on this machine, so that it can be read offline too."""
        if self._is_on_hub:
            return hub_download.is_cached(self.location, name)
        return os.path.isfile(Path(self.location, name))

    def _without_safetensors(self) -> InputError:
        for name in _PICKLES:
            is_remote = self._is_on_hub and hub_download.exists(self.location, name)
            if is_remote or self._is_at_hand(name):
                return InputError(
                    f"{self.location}: has no {WEIGHTS}, only {name}. Seedbed reads no pickled "
                    "weights, since loading them can run code. Give a revision that has "
                    "safetensors (often hf:OWNER/NAME@refs/pr/N), or save the model again with "
                    "its own library and give that folder."
                )
        return InputError(
            f"{self.location}: has neither {WEIGHTS} nor {_SHARD_INDEX}. Give a model whose "
            "weights are in one of those forms."
        )


def read_if_present(repository: Repository, name: str, schema: type[Schema]) -> Schema:
    """Reads a JSON file that a model may lack, in which case the schema's defaults hold."""
    with contextlib.suppress(MissingFileError):
        return repository.read(name, schema)
    return schema()


def _explained(place: str, error: Any) -> Exception:
    key = ".".join(map(str, error["loc"])) or "the content"
    value = reprlib.repr(error["input"])
    if error["type"] == "literal_error":
        choices = error["ctx"]["expected"]
        return UnsupportedError(f"{place}: {key} is {value}, and Seedbed has only {choices}.")
    fault = "is missing" if error["type"] == "missing" else f"cannot be {value}: {error['msg']}"
    return InputError(f"{place}: {key} {fault}. Correct it, or fetch the file again.")
