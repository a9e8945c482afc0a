"""What heads and necks may expect of a backbone."""

import abc
from collections.abc import Mapping
from typing import ClassVar, Protocol

from flax import nnx
from jax import Array

from seedbed.config import Choice
from seedbed.nn import Mode


class Backbone(Protocol):
    """A Flax module that gives feature maps by level. Level L has a stride of 2**L pixels."""

    channels: dict[int, int]

    def __call__(self, images: Array, mode: Mode) -> dict[int, Array]: ...


class BackboneConfig(Choice):
    types: ClassVar[Mapping[str, str]] = {
        "resnet": "seedbed.backbones.resnet:ResNetConfig",
        "darknet": "seedbed.backbones.darknet:DarknetConfig",
    }

    @abc.abstractmethod
    def build(self, input_channels: int, rngs: nnx.Rngs) -> Backbone:
        """`rngs` initialises stock Flax layers; those of `seedbed.nn` do not need it."""
