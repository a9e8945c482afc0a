"""The parts that anchor-based detectors are built from."""

from collections.abc import Mapping, Sequence

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Float

from seedbed.backbones.fpn import Fpn
from seedbed.backbones.nas_fpn import NasFpn
from seedbed.config import Config, setting
from seedbed.errors import ConfigError
from seedbed.nn import BatchNorm, Conv, Mode, Segment
from seedbed.nn.initializers import GLOROT, VarianceScaling, normal
from seedbed.nn.separable import biased_conv
from seedbed.tasks.detection.config import PyramidConfig

Maps = Mapping[int, Array]
"""Feature maps by level."""


class TowerConfig(Config):
    """A stack of 3x3 convolutions, each with a batch norm and an activation."""

    depth: int = setting("The number of 3x3 convolutions.", default=4, ge=0, le=64)
    width: int = setting("The number of channels of each convolution.", default=256, ge=1, le=8192)
    separable: bool = setting(
        "Whether the head's convolutions, including any that give its outputs, are depthwise "
        "separable.",
        default=False,
    )

    def conv(
        self,
        inputs: int,
        outputs: int,
        window: int,
        init: VarianceScaling,
        separable_init: VarianceScaling = GLOROT,
        bias: float = 0,
    ) -> Conv:
        """Returns one of the head's convolutions. `init` is for a plain one."""
        chosen = separable_init if self.separable else init
        return biased_conv(inputs, outputs, window, chosen, separable=self.separable, bias=bias)


class Detector(nnx.Module):
    """A backbone and its neck. A subclass keeps class-specific layers under `per_class`."""

    def __init__(self, config: PyramidConfig, rngs: nnx.Rngs) -> None:
        self.backbone = config.backbone.build_for((*config.padded_size, 3), rngs)
        self.levels = config.level_range
        channels = self.backbone.channels
        self.neck = _neck(config, channels)
        if self.neck is not None:
            channels = self.neck.channels
        self.width = channels.get(self.levels[0], 0)
        if any(channels.get(level) != self.width for level in self.levels):
            raise ConfigError(
                f"With no neck, the backbone must have equally many channels at each of "
                f"task.levels, but by level it has {channels}. Set task.neck={{}}."
            )

    def features(self, images: Array, mode: Mode) -> dict[int, Array]:
        """Returns the feature map of each pyramid level."""
        maps = self.backbone(images, mode.fork("backbone"))
        if self.neck is not None:
            maps = self.neck(maps, mode)
        return {level: maps[level] for level in self.levels}


def _neck(config: PyramidConfig, channels: Mapping[int, int]) -> Fpn | NasFpn | None:
    if config.neck is None:
        return None
    if config.neck.kind == "nas":
        return NasFpn(config.neck, channels, config.norm, config.activation)
    return Fpn(config.neck, channels, config.level_range, config.norm, config.activation)


class Tower(Segment):
    """Convolutions that all levels share, with separate batch norms for each level."""

    def __init__(self, config: TowerConfig, channels: int, task: PyramidConfig) -> None:
        self.depth = config.depth
        self.activation = task.activation
        for number in range(config.depth):
            setattr(self, f"conv{number}", config.conv(channels, config.width, 3, normal(0.01)))
            for level in task.level_range:
                setattr(self, f"norm{number}_{level}", BatchNorm(config.width, task.norm))
            channels = config.width
        self.outputs = channels

    def forward(self, x: Maps, mode: Mode) -> Maps:
        for number in range(self.depth):
            x = {level: self._layer(number, level, each, mode) for level, each in x.items()}
        return x

    def _layer(self, number: int, level: int, x: Array, mode: Mode) -> Array:
        conv, norm = getattr(self, f"conv{number}"), getattr(self, f"norm{number}_{level}")
        return norm(conv(x), mode, self.activation)


def by_anchor(layer: Conv, maps: Maps, values: int) -> Float[Array, "batch anchors values"]:
    """Applies a layer to every level, and returns its `values` outputs for each anchor."""
    return in_anchor_order([layer(maps[level]) for level in sorted(maps)], values)


def in_anchor_order(outputs: Sequence[Array], values: int) -> Float[Array, "batch anchors values"]:
    """Flattens one output map per level, lowest first, into float32 rows by anchor."""
    return jnp.concatenate([x.reshape(len(x), -1, values) for x in outputs], 1).astype(jnp.float32)
