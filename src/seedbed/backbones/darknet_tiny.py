"""The backbone of YOLOv4-tiny (Wang et al., 2020)."""

from typing import Any

import jax.numpy as jnp
from flax import nnx
from jax import Array

from seedbed.backbones.base import BackboneConfig, LayerPaths
from seedbed.backbones.darknet import INIT, NORM, Unit, conventions_of
from seedbed.config import setting
from seedbed.nn import Activation, BatchNormConfig, Mode, Padding, VarianceScaling
from seedbed.nn.pool import max_pool


class TinyDarknetConfig(BackboneConfig):
    """The settings of YOLOv4-tiny's backbone."""

    stages: int = setting(
        "The number of stages. The top feature level is this plus 2.", default=3, ge=1, le=6
    )
    width: int = setting("The first convolution's channels.", default=32, gt=0, le=8192)
    activation: Activation = setting(
        "The activation function after every norm.", default="leaky_relu"
    )
    padding: Padding = setting(
        "The padding of convolutions: same (Model Garden) or symmetric (Darknet).", default="same"
    )
    norm: BatchNormConfig = setting("The settings of batch normalisation.", default=NORM)
    init: VarianceScaling = setting("The initialiser of the kernels.", default=INIT)

    def build(self, input_channels: int, rngs: nnx.Rngs) -> "TinyDarknet":
        return TinyDarknet(self, input_channels)

    def layer_paths(self) -> LayerPaths:
        stages = [(f"stage{index}/",) for index in range(self.stages)]
        return [("stem0/", "stem1/"), *stages, ("top/",)]

    def conventions(self) -> dict[str, Any]:
        return conventions_of(self)


class TinyDarknet(nnx.Module):
    """Two strided convolutions, the cross-stage partial stages, and a final convolution."""

    def __init__(self, config: TinyDarknetConfig, input_channels: int) -> None:
        self.stem0 = Unit(config, input_channels, config.width, 3, stride=2)
        self.stem1 = Unit(config, config.width, 2 * config.width, 3, stride=2)
        self.stages = config.stages
        top = config.stages + 2
        self.channels = {level: config.width * 2 ** (level - 1) for level in range(2, top + 1)}
        for index in range(self.stages):
            setattr(self, f"stage{index}", Stage(config, self.channels[index + 2]))
        self.top = Unit(config, self.channels[top], self.channels[top], 3)

    def __call__(self, images: Array, mode: Mode) -> dict[int, Array]:
        x = self.stem1(self.stem0(images, mode), mode)
        features = {}
        for index in range(self.stages):
            x, features[index + 2] = getattr(self, f"stage{index}")(x, mode)
        return features | {self.stages + 2: self.top(x, mode)}


class Stage(nnx.Module):
    """A cross-stage partial block, followed by max pooling that halves the image."""

    def __init__(self, config: TinyDarknetConfig, channels: int) -> None:
        self.half = channels // 2
        self.enter = Unit(config, channels, channels, 3)
        self.block0, self.block1 = (Unit(config, self.half, self.half, 3) for _ in range(2))
        self.join = Unit(config, channels, channels, 1)

    def __call__(self, x: Array, mode: Mode) -> tuple[Array, Array]:
        """Returns the next stage's input, and this level's features."""
        entered = self.enter(x, mode)
        first = self.block0(entered[..., self.half :], mode)
        joined = self.join(jnp.concatenate([self.block1(first, mode), first], -1), mode)
        return max_pool(jnp.concatenate([entered, joined], -1), (2, 2), (2, 2), "same"), joined
