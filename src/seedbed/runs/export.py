"""A run's weights in a file that other tools read."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from seedbed.errors import InputError
from seedbed.storage import Location, locate, write_bytes


def write_safetensors(
    target: str | Location, arrays: Mapping[str, Any], about: Mapping[str, Any]
) -> Location:
    file = locate(target)
    if file.is_dir():
        raise InputError(f"{file}: is a folder. Name a file, such as model.safetensors.")
    if isinstance(file, Path):
        file.parent.mkdir(parents=True, exist_ok=True)
    metadata = {name: x if isinstance(x, str) else json.dumps(x) for name, x in about.items()}
    tensors = {name: np.array(x, order="C") for name, x in arrays.items()}
    write_bytes(file, safetensors.numpy.save(tensors, metadata))
    return file
