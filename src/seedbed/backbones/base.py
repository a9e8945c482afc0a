"""What heads and necks may expect of a backbone."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar, Protocol, runtime_checkable

from flax import nnx
from jax import Array

from seedbed.config import Choice
from seedbed.nn import Mode

NORM_IN_TRAINING = ("momentum", "group_size", "unbiased_moving_variance")
BACKBONE_IN_TRAINING = (
    *(f"backbone.{name}" for name in ("init", "stochastic_depth", "zero_init_residual")),
    *(f"backbone.{place}dropout" for place in ("", "hidden_", "projection_", "attention_")),
    *(f"backbone.norm.{name}" for name in NORM_IN_TRAINING),
)
"""A task's keys that evaluation never reads."""


class Backbone(Protocol):
    """A Flax module that gives feature maps by level. Level L has a stride of 2**L pixels."""

    channels: dict[int, int]

    def __call__(self, images: Array, mode: Mode) -> dict[int, Array]: ...


@runtime_checkable
class SelfPooling(Protocol):
    """A backbone with its own summary of an image, which a classifier takes in place of a mean."""

    pooled_channels: int

    def pooled(self, images: Array, mode: Mode) -> Array: ...


class BackboneConfig(Choice):
    types: ClassVar[Mapping[str, str]] = {
        "resnet": "seedbed.backbones.resnet:ResNetConfig",
        "darknet": "seedbed.backbones.darknet:DarknetConfig",
        "darknet_tiny": "seedbed.backbones.darknet_tiny:TinyDarknetConfig",
        "spinenet": "seedbed.backbones.spinenet:SpineNetConfig",
        "vit": "seedbed.backbones.vit:VitConfig",
        "resnet3d": "seedbed.backbones.resnet3d:ResNet3dConfig",
    }

    @abc.abstractmethod
    def build(self, input_channels: int, rngs: nnx.Rngs) -> Backbone:
        """`rngs` initialises stock Flax layers; those of `seedbed.nn` do not need it."""

    def build_for(self, image_shape: tuple[int, ...], rngs: nnx.Rngs) -> Backbone:
        """What tasks call. A backbone whose weights depend on the image's size overrides it."""
        return self.build(image_shape[-1], rngs)

    def conventions(self) -> dict[str, Any]:
        """The settings that trained weights depend on, although no shape shows them."""
        return {}
