"""`open_weights`, the one place that decides what a location holds."""

from typing import Self

from seedbed.errors import InputError
from seedbed.pretrained.formats.darknet import DarknetFile
from seedbed.pretrained.formats.hub import HubModel
from seedbed.pretrained.formats.run_folder import RunCheckpoint
from seedbed.pretrained.formats.safetensors_file import SafetensorsFile
from seedbed.pretrained.formats.tensorflow import TensorFlowCheckpoint
from seedbed.pretrained.weights import Pretrained, Shapes, StoredWeights

# The first match wins. A safetensors file may have any name, so it comes last.
_FORMATS: tuple[type[StoredWeights], ...] = (
    DarknetFile,
    RunCheckpoint,
    TensorFlowCheckpoint,
    HubModel,
    SafetensorsFile,
)


def open_weights(location: str) -> StoredWeights:
    """Returns the weights at a location, in whichever format recognises it.

    Nothing is downloaded yet. A location without weights raises an error only when it is read, so
    that a config can be shown, and a run resumed, after its source has gone.
    """
    if "://" not in location:
        for weights_format in _FORMATS:
            if weights := weights_format.recognise(location):
                return weights
    return _NoWeights(location)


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
            "a safetensors file, a run folder, Darknet's NAME.weights, or a TensorFlow "
            "checkpoint's PREFIX.index and PREFIX.data-*. Correct init.weights."
        )
