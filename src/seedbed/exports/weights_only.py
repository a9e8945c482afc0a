"""A safetensors file, which holds the weights and their metadata but no graph."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from seedbed.errors import InputError
from seedbed.exports.files import SAFETENSORS, as_metadata
from seedbed.exports.served import Served
from seedbed.scores import Scores
from seedbed.storage import Location
from seedbed.storage.outputs import OutputFile

_MAX_BYTES_TO_RUN = 2_000_000_000
"""A larger model may need several devices, so its worked example has no outputs."""


def write_weights(file: Location, model: Served, about: Scores) -> Location:
    """Writes the model's weights, with a description of how to call it."""
    if model.data.is_required:
        raise InputError("--data is for checking an export, and safetensors needs no check.")
    run = model.run if model.weight_bytes <= _MAX_BYTES_TO_RUN else lambda _: {}
    return write_safetensors(file, model.unpadded_weights(), about | model.describe(run))


def write_safetensors(
    target: str | Location, arrays: Mapping[str, Any], about: Mapping[str, Any]
) -> Location:
    """Writes arrays with their metadata."""
    file = OutputFile(target, SAFETENSORS)
    tensors = {name: np.array(x, order="C") for name, x in arrays.items()}
    return file.write(safetensors.numpy.save(tensors, as_metadata(about)))
