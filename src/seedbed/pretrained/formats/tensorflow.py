"""A TensorFlow checkpoint, given by its prefix, one of its files or its folder."""

import contextlib
import os
from pathlib import Path
from typing import Self

from seedbed.experiment.init import HUB_SCHEME
from seedbed.pretrained.formats.repository import CONFIG, WEIGHTS
from seedbed.pretrained.formats.tensor_bundle import TensorBundle, find_index
from seedbed.pretrained.models.garden.checkpoint import read_garden_checkpoint
from seedbed.pretrained.registry import tensorflow_converters
from seedbed.pretrained.upstream import UpstreamCheckpoint, UpstreamState
from seedbed.pretrained.weights import TargetModel


class TensorFlowCheckpoint(UpstreamCheckpoint):
    """A checkpoint of Model Garden, or one that an installed converter recognises."""

    stack = "Model Garden"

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

    def read_state(self, model: TargetModel) -> UpstreamState:
        bundle = TensorBundle(self._index)
        for converter in tensorflow_converters():
            if converter.recognises(bundle):
                return UpstreamState(converter.convert(bundle))
        return read_garden_checkpoint(bundle, model)
