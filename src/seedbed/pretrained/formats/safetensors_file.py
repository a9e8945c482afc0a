"""A single safetensors file, written by `seedbed export` or by a PyTorch library."""

import contextlib
import os
from pathlib import Path
from typing import Any, Self

import ml_dtypes  # noqa: F401 (It teaches NumPy bfloat16.)
import safetensors

from seedbed.config import assets
from seedbed.config.base import Tree
from seedbed.errors import InputError
from seedbed.pretrained.formats.stored_task import task_in
from seedbed.pretrained.registry import hub_converters
from seedbed.pretrained.weights import BACKBONE, Pretrained, Shapes, StoredWeights


class SafetensorsFile(StoredWeights):
    """An export, which states its task, or bare tensors, whose names select a converter."""

    @classmethod
    def recognise(cls, location: str) -> Self | None:
        return cls(location) if os.path.isfile(location) else None

    @property
    def task(self) -> Tree:
        unreadable = contextlib.suppress(safetensors.SafetensorError, OSError)
        with unreadable, safetensors.safe_open(self.location, "numpy") as file:
            metadata = file.metadata() or {}
            assets.keep_those_of_export(metadata)
            return task_in(metadata.get("config", ""))
        return {}

    def read(self, shapes: Shapes, backbone_only: bool = False) -> Pretrained:
        tensors, metadata = read_tensors(Path(self.location))
        if not any("." in name for name in tensors):  # Seedbed separates names with slashes.
            task = task_in(metadata.get("config", ""))
            return Pretrained(tensors, task, is_own=bool(task))
        for converter in hub_converters():
            if converter.recognises_names(tensors.keys()):
                return Pretrained(converter.convert(tensors))
        # Fitting then lists these names beside the ones that the model needs.
        return Pretrained({BACKBONE + name: tensor for name, tensor in tensors.items()})


def read_tensors(path: Path) -> tuple[dict[str, Any], dict[str, str]]:
    """Returns the tensors of a safetensors file, and its metadata."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names = file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
            return tensors, file.metadata() or {}
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path}: is not a sound safetensors file ({error}). Fetch it again, or convert it: "
            "Seedbed reads no pickled weights."
        ) from None
