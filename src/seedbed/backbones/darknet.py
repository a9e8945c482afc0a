"""Darknet53 (Redmon and Farhadi, 2018), and its cross-stage partial form (Wang et al., 2019)."""

from typing import Annotated, Any, Literal, Protocol

import jax.numpy as jnp
import pydantic
from flax import nnx
from jax import Array

from seedbed.backbones.base import BackboneConfig, LayerPaths
from seedbed.config import setting
from seedbed.nn import (
    Activation,
    BatchNorm,
    BatchNormConfig,
    Conv,
    Mode,
    Padding,
    Segment,
    VarianceScaling,
)

NORM = BatchNormConfig(momentum=0.99, epsilon=1e-3)
INIT = VarianceScaling(scale=1 / 3, fan="in", distribution="uniform")


class Style(Protocol):
    """The settings that a `Unit` reads."""

    activation: Activation
    padding: Padding
    norm: BatchNormConfig
    init: VarianceScaling


def conventions_of(style: Style) -> dict[str, Any]:
    """Returns the `conventions` of a network that is built from `Unit`s."""
    return {
        "activation": style.activation,
        "padding": style.padding,
        "norm.epsilon": style.norm.epsilon,
    }


class DarknetConfig(BackboneConfig):
    """The settings of a Darknet. The defaults give Darknet53."""

    blocks: tuple[Annotated[int, pydantic.Field(gt=0, le=500)], ...] = setting(
        "The number of blocks in each stage. Every stage halves the image.",
        default=(1, 2, 8, 8, 4),
        min_length=1,
        max_length=8,
    )
    csp: bool = setting(
        "Use cross-stage partial stages, in which half of the channels bypass the blocks.",
        default=False,
    )
    width: int = setting(
        "The stem's channels, which double with each stage.", default=32, gt=0, le=8192
    )
    max_width: int | None = setting(
        "The channels stop doubling at this number.", default=None, ge=2, le=2**16
    )
    first_stage: Literal["wide", "plain", "split"] = setting(
        "The first stage of a CSP network. `wide` gives all its channels to both paths, as in "
        "YOLOv4. `plain` has no bypass, as in YOLOv4-CSP. `split` is like the later stages, as in "
        "YOLOv4-large.",
        default="wide",
    )
    activation: Activation = setting("The activation function after every norm.", default="mish")
    padding: Padding = setting(
        "The padding of convolutions: same (Model Garden) or symmetric (Darknet).", default="same"
    )
    norm: BatchNormConfig = setting("The settings of batch normalisation.", default=NORM)
    init: VarianceScaling = setting("The initialiser of the kernels.", default=INIT)

    def build(self, input_channels: int, rngs: nnx.Rngs) -> "Darknet":
        return Darknet(self, input_channels)

    def layer_paths(self) -> LayerPaths:
        layers: LayerPaths = [("stem/",)]
        for index, size in enumerate(self.blocks):
            stage = f"stage{index}"
            layers += [(f"{stage}/block{number}/",) for number in range(size)]
            layers[-size] += (f"{stage}/down/", f"{stage}/bypass/", f"{stage}/enter/")
            layers[-1] += (f"{stage}/leave/", f"{stage}/join/")
        return layers

    def conventions(self) -> dict[str, Any]:
        return conventions_of(self)

    def inert_settings(self) -> dict[str, str]:
        return {} if self.csp else {"first_stage": "csp is false"}

    def channels_at(self, level: int) -> int:
        """Returns the number of channels of a level. The stem is level 0."""
        doubled: int = self.width * 2**level
        return min(doubled, self.max_width or doubled)


class Darknet(nnx.Module):
    """A stem followed by residual stages, each of which halves the image."""

    def __init__(self, config: DarknetConfig, input_channels: int) -> None:
        self.stem = Unit(config, input_channels, config.channels_at(0), 3)
        levels = range(1, len(config.blocks) + 1)
        self.channels = {level: config.channels_at(level) for level in levels}
        for index in range(len(config.blocks)):
            setattr(self, f"stage{index}", Stage(config, index))

    def __call__(self, images: Array, mode: Mode) -> dict[int, Array]:
        x = self.stem(images, mode)
        features = {}
        for level in sorted(self.channels):
            x = features[level] = getattr(self, f"stage{level - 1}")(x, mode)
        return features


class Stage(nnx.Module):
    """A strided convolution and `size` residual blocks, with a bypass around them for CSP."""

    def __init__(self, config: DarknetConfig, index: int) -> None:
        form = config.first_stage if index == 0 else "split"
        channels = config.channels_at(index + 1)
        self.size = config.blocks[index]
        self.csp = config.csp and form != "plain"
        self.down = Unit(config, config.channels_at(index), channels, 3, stride=2)
        inner = channels // 2 if self.csp and form == "split" else channels
        for number in range(self.size):
            setattr(self, f"block{number}", Block(config, inner, channels // 2))
        if self.csp:
            self.bypass, self.enter = (Unit(config, channels, inner, 1) for _ in range(2))
            self.leave = Unit(config, inner, inner, 1)
            self.join = Unit(config, 2 * inner, channels, 1)

    def __call__(self, x: Array, mode: Mode) -> Array:
        start = self.down(x, mode)
        x = self.enter(start, mode) if self.csp else start
        for number in range(self.size):
            x = getattr(self, f"block{number}")(x, mode)
        if not self.csp:
            return x
        return self.join(jnp.concatenate([self.leave(x, mode), self.bypass(start, mode)], -1), mode)


class Block(nnx.Module):
    """A residual block of a 1x1 and a 3x3 convolution."""

    def __init__(self, config: DarknetConfig, channels: int, hidden: int) -> None:
        self.reduce = Unit(config, channels, hidden, 1)
        self.expand = Unit(config, hidden, channels, 3)

    def __call__(self, x: Array, mode: Mode) -> Array:
        return x + self.expand(self.reduce(x, mode), mode)


class Unit(Segment):
    """A convolution, a norm and the activation."""

    def __init__(
        self, config: Style, inputs: int, outputs: int, window: int, stride: int = 1
    ) -> None:
        self.conv = Conv(
            inputs,
            outputs,
            (window, window),
            init=config.init,
            stride=stride,
            padding=config.padding,
        )
        self.norm = BatchNorm(outputs, config.norm)
        self.activation = config.activation

    def forward(self, x: Array, mode: Mode) -> Array:
        return self.norm(self.conv(x), mode, self.activation)
