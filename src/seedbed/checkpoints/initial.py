"""The weights that a new run starts from, in place of random ones."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pydantic
import safetensors
import safetensors.numpy

from seedbed.checkpoints.garden_resnet import read_garden_resnet
from seedbed.checkpoints.tensor_bundle import TensorBundle, find_index
from seedbed.config import Config, setting
from seedbed.errors import InputError, some_of

logger = logging.getLogger(__name__)


class InitConfig(Config):
    weights: str | None = setting(
        "A Model Garden checkpoint of a ResNet (its folder or prefix), or a file from `export`.",
        default=None,
        min_length=1,
    )
    part: Literal["all", "backbone"] = setting(
        "What is loaded. The rest starts at random.", default="all"
    )

    def load(self, shapes: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """By the model's paths. Every tensor of the part must be there, and fit."""
        if self.weights is None:
            return {}
        prefix = "" if self.part == "all" else f"{self.part}/"
        found = {path: x for path, x in _read(self.weights).items() if path.startswith(prefix)}
        wanted = {path: x.shape for path, x in shapes.items() if path.startswith(prefix)}
        misfits = dict.fromkeys(found.keys() - wanted.keys(), "has no place in the model")
        for path, shape in wanted.items():
            if path not in found:
                misfits[path] = "is missing"
            elif found[path].shape != shape:
                misfits[path] = f"is {found[path].shape}, not {shape}"
        if misfits or not wanted:
            only_the_head = not any(path.startswith("backbone/") for path in misfits)
            cure = "init.part=backbone" if only_the_head and misfits else "the model to match"
            listed = some_of(
                [f"{path} {fault}" for path, fault in sorted(misfits.items())], 4, "; "
            )
            raise InputError(
                f"{self.weights}: does not fit the model: {listed or 'it has no backbone'}. "
                f"Set {cure}."
            )
        fresh = some_of([path for path in shapes if path not in found]) or "none"
        logger.info(
            "Loaded %d tensors from %s. Left at random: %s.", len(found), self.weights, fresh
        )
        return {path: x.astype(shapes[path].dtype) for path, x in found.items()}

    def inert_settings(self) -> dict[str, str]:
        return {} if self.weights else {"part": "there are no weights"}

    @pydantic.field_validator("weights")
    @classmethod
    def _absolute(cls, path: str | None) -> str | None:
        return path if not path or "://" in path else os.path.abspath(os.path.expanduser(path))


def _read(location: str) -> dict[str, np.ndarray]:
    if "://" in location:
        raise InputError(
            f"{location}: Seedbed opens no weights in a bucket. Copy them here and set "
            "init.weights=PATH, or start from random weights with init.weights=null."
        )
    if index := find_index(Path(location)):
        return read_garden_resnet(TensorBundle(index))
    if not os.path.isfile(location):
        raise InputError(
            f"{location}: holds no weights. Expected a safetensors file, or a TensorFlow "
            "checkpoint's PREFIX.index and PREFIX.data-*. Correct init.weights."
        )
    try:
        return safetensors.numpy.load_file(location)
    except (safetensors.SafetensorError, TypeError) as error:
        raise InputError(f"{location}: is not a sound safetensors file ({error}).") from None
