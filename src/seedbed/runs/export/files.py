"""What the formats share, and the one that holds only weights."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from seedbed.errors import InputError
from seedbed.storage import Location, locate, write_bytes


def writable(target: str | Location) -> Location:
    file = locate(target)
    if file.is_dir():
        raise InputError(f"{file}: is a folder. Name a file, such as model.safetensors.")
    if isinstance(file, Path):
        file.parent.mkdir(parents=True, exist_ok=True)
    return file


def as_metadata(about: Mapping[str, Any]) -> dict[str, str]:
    return {name: x if isinstance(x, str) else json.dumps(x) for name, x in about.items()}


def write_safetensors(
    target: str | Location, arrays: Mapping[str, Any], about: Mapping[str, Any]
) -> Location:
    tensors = {name: np.array(x, order="C") for name, x in arrays.items()}
    write_bytes(file := writable(target), safetensors.numpy.save(tensors, as_metadata(about)))
    return file
