"""A TensorFlow checkpoint, given by its prefix, one of its files or its folder."""

import contextlib
import os
from pathlib import Path
from typing import Self

from seedbed.experiment.init import HUB_SCHEME
from seedbed.pretrained.formats.repository import CONFIG, WEIGHTS
from seedbed.pretrained.formats.tensor_bundle import TensorBundle, find_index
from seedbed.pretrained.registry import tensorflow_converters
from seedbed.pretrained.weights import Pretrained, Shapes, StoredWeights


class TensorFlowCheckpoint(StoredWeights):
    """A checkpoint whose keys select a converter. It states no settings."""

    def __init__(self, location: str, index: Path) -> None:
        super().__init__(location)
        self._index = index

    @classmethod
    def recognise(cls, location: str) -> Self | None:
        # A hub model's folder may also hold a copy of its weights for TensorFlow.
        has_hub_files = all(os.path.isfile(Path(location, name)) for name in (CONFIG, WEIGHTS))
        if location.startswith(HUB_SCHEME) or has_hub_files:
            return None
        with contextlib.suppress(OSError):
            if index := find_index(Path(location)):
                return cls(location, index)
        return None

    def read(self, shapes: Shapes, backbone_only: bool = False) -> Pretrained:
        bundle = TensorBundle(self._index)
        converter = next(each for each in tensorflow_converters() if each.recognises(bundle))
        return Pretrained(converter.convert(bundle))
