"""The interface that a backbone offers to heads and necks."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar, Protocol, runtime_checkable

from flax import nnx
from jax import Array

from seedbed.config import Choice
from seedbed.nn import Mode

NORM_IN_TRAINING = ("momentum", "group_size", "unbiased_moving_variance")
DROP_RATES = (
    "stochastic_depth",
    *(f"{place}dropout" for place in ("", "hidden_", "projection_", "attention_")),
)
"""The fields of the built-in backbones that make a training pass random."""
BACKBONE_IN_TRAINING = (
    *(f"backbone.{name}" for name in ("init", "depthwise_init", "zero_init_residual")),
    *(f"backbone.{name}" for name in (*DROP_RATES, "stochastic_depth_ramp")),
    *(f"backbone.norm.{name}" for name in NORM_IN_TRAINING),
)
"""The backbone's keys in a task config that affect only training."""

LayerPaths = list[tuple[str, ...]]
"""For each layer of a backbone, the prefixes of its parameters' paths inside the backbone."""


class Backbone(Protocol):
    """A Flax module that returns feature maps by level. Level L has a stride of 2**L pixels."""

    channels: dict[int, int]

    def __call__(self, images: Array, mode: Mode) -> dict[int, Array]: ...


@runtime_checkable
class SelfPooling(Protocol):
    """A backbone with its own pooling, which a classifier uses in place of the spatial mean."""

    pooled_channels: int

    def pooled(self, images: Array, mode: Mode) -> Array:
        """Returns one vector of `pooled_channels` features per image."""


class BackboneConfig(Choice):
    """The base class of backbone configs."""

    detector_settings: ClassVar[tuple[str, ...]] = ()
    """The fields that have no effect in a classifier."""

    types: ClassVar[Mapping[str, str]] = {
        "resnet": "seedbed.backbones.resnet:ResNetConfig",
        "dilated_resnet": "seedbed.backbones.dilated_resnet:DilatedResNetConfig",
        "convnext": "seedbed.backbones.convnext:ConvNextConfig",
        "efficientnet": "seedbed.backbones.efficientnet:EfficientNetConfig",
        "mobilenet": "seedbed.backbones.mobilenet:MobileNetConfig",
        "mobiledet": "seedbed.backbones.mobiledet:MobileDetConfig",
        "darknet": "seedbed.backbones.darknet:DarknetConfig",
        "darknet_tiny": "seedbed.backbones.darknet_tiny:TinyDarknetConfig",
        "spinenet": "seedbed.backbones.spinenet:SpineNetConfig",
        "spinenet_mobile": "seedbed.backbones.spinenet_mobile:MobileSpineNetConfig",
        "vit": "seedbed.backbones.vit:VitConfig",
        "resnet3d": "seedbed.backbones.resnet3d:ResNet3dConfig",
    }

    @abc.abstractmethod
    def build(self, input_channels: int, rngs: nnx.Rngs) -> Backbone:
        """Builds the backbone. Stock Flax layers need `rngs`; those of `seedbed.nn` do not."""

    def build_for(self, image_shape: tuple[int, ...], rngs: nnx.Rngs) -> Backbone:
        """Builds the backbone for inputs of this shape. Tasks call this method.

        A backbone whose weights depend on the image's size overrides it.
        """
        return self.build(image_shape[-1], rngs)

    def build_for_classifier(self, image_shape: tuple[int, ...], rngs: nnx.Rngs) -> Backbone:
        """Builds the backbone with the layers around its pooling, which a detector has no use for.

        A backbone that has such layers overrides this, and keeps them in the attribute `top`.
        """
        return self.build_for(image_shape, rngs)

    def layer_paths(self) -> LayerPaths:
        """Returns the layers from input to output, for layer-wise learning-rate decay.

        A layer is the stem or one block, and is given as prefixes such as `("stage1/block0/",)`.
        Every parameter is in exactly one. The list is empty if the backbone states no order.
        """
        return []

    def conventions(self) -> dict[str, Any]:
        """Returns the settings that trained weights depend on, but that no shape reveals."""
        return {}
