"""`open_weights`, the one place that decides what a location holds."""

import os
from typing import Self

from seedbed.errors import InputError
from seedbed.pretrained.formats.axlearn import AxlearnCheckpoint
from seedbed.pretrained.formats.darknet import DarknetFile
from seedbed.pretrained.formats.hub import HubModel
from seedbed.pretrained.formats.npz import NpzCheckpoint
from seedbed.pretrained.formats.run_folder import RunCheckpoint
from seedbed.pretrained.formats.safetensors_file import SafetensorsFile
from seedbed.pretrained.formats.tensorflow import TensorFlowCheckpoint
from seedbed.pretrained.formats.trax_checkpoint import TraxCheckpoint
from seedbed.pretrained.upstream import UpstreamCheckpoint
from seedbed.pretrained.weights import Pretrained, Shapes, StoredWeights

# The first match wins. A safetensors file may have any name, so it comes last.
_FORMATS: tuple[type[StoredWeights], ...] = (
    DarknetFile,
    RunCheckpoint,
    TensorFlowCheckpoint,
    AxlearnCheckpoint,
    TraxCheckpoint,
    HubModel,
    NpzCheckpoint,
    SafetensorsFile,
)
_CHECKPOINTS = (
    "Model Garden's PREFIX.index and PREFIX.data-*, Trax's model.pkl.gz, AXLearn's step_N folder, "
    "or the .npz of Uncertainty Baselines or big_vision"
)


def open_weights(location: str) -> StoredWeights:
    """Returns the weights at a location, in whichever format recognises it.

    Nothing is downloaded yet. A location without weights raises an error only when it is read, so
    that a config can be shown, and a run resumed, after its source has gone.
    """
    location = os.path.expanduser(location)
    if "://" not in location:
        for weights_format in _FORMATS:
            if weights := weights_format.recognise(location):
                return weights
    return _NoWeights(location)


def open_checkpoint(location: str) -> UpstreamCheckpoint:
    """Returns another trainer's checkpoint, or raises an error that says what is there instead."""
    weights = open_weights(location)
    if isinstance(weights, UpstreamCheckpoint):
        return weights
    if "://" in location:
        raise InputError(f"{location}: Seedbed opens no checkpoint in a bucket. Copy it here.")
    if weights.run_folder or weights.is_published:
        raise InputError(f"{location}: needs no conversion. Give it to eval, predict or export.")
    problem = "is not a checkpoint that Seedbed converts"
    if isinstance(weights, _NoWeights) and not os.path.exists(location):
        problem = "no such file or folder"
    raise InputError(
        f"{location}: {problem}. Expected {_CHECKPOINTS}. To start from other weights, train "
        "with init.weights=PATH."
    )


class _NoWeights(StoredWeights):
    """Stands for a location that no format recognises."""

    @classmethod
    def recognise(cls, location: str) -> Self | None:
        return None

    def read(self, shapes: Shapes, backbone_only: bool = False) -> Pretrained:
        if "://" in self.location:
            raise InputError(
                f"{self.location}: Seedbed opens no weights in a bucket. Copy them here and set "
                "init.weights=PATH, or start from random weights with init.weights=null."
            )
        raise InputError(
            f"{self.location}: holds no weights. Expected hf:OWNER/NAME or such a model's folder, "
            f"a safetensors file, a run folder, Darknet's NAME.weights, {_CHECKPOINTS}. Correct "
            "init.weights."
        )
