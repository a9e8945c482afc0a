"""The necks of YOLOv4, Scaled-YOLOv4 and YOLOv4-tiny."""

from collections.abc import Mapping, Sequence
from typing import Literal

import jax.numpy as jnp
from flax import nnx
from jax import Array

from seedbed.backbones.darknet import INIT, NORM, Unit
from seedbed.config import Config, setting
from seedbed.nn import Activation, BatchNormConfig, Mode, Padding, VarianceScaling
from seedbed.nn.pool import max_pool, upsample


class NeckConfig(Config):
    """The layers that mix the backbone's levels before the head."""

    kind: Literal["pan", "csp", "tiny"] = setting(
        "`pan` applies spatial pyramid pooling to the highest level, then mixes the levels "
        "top-down and bottom-up. `csp` is Scaled-YOLOv4's form of it, with a bypass around each "
        "block. `tiny` mixes only top-down, with one convolution per output.",
        default="pan",
    )
    width: int | None = setting(
        "The number of channels of the lowest level, which doubles with each level. If unset, it "
        "is the backbone's, and `csp` has the backbone's at every level.",
        default=None,
        ge=2,
        le=8192,
    )
    depth: int = setting(
        "The number of 3x3 convolutions after each concatenation.", default=2, ge=0, le=16
    )
    pooled_depth: int = setting(
        "The number of 3x3 convolutions after the pooling of `csp`.", default=1, ge=0, le=16
    )
    activation: Activation = setting("The activation after every norm.", default="leaky_relu")
    padding: Padding = setting(
        "The padding: `same` as in Model Garden, or `symmetric` as in Darknet.", default="same"
    )
    norm: BatchNormConfig = setting("The batch norm after every convolution.", default=NORM)
    init: VarianceScaling = setting(
        "The initializer of the kernels, including the head's.", default=INIT
    )

    def build(self, inputs: Mapping[int, int]) -> "Pan | TinyNeck":
        """Returns the neck for a backbone with `inputs` channels at each level."""
        low = min(inputs)
        channels = {level: (self.width or inputs[low]) * 2 ** (level - low) for level in inputs}
        if self.kind == "csp" and not self.width:
            channels = dict(inputs)
        if self.kind == "tiny":
            return TinyNeck(self, inputs, channels)
        return Pan(self, inputs, channels)

    def inert_settings(self) -> dict[str, str]:
        unread = {"pan": ["pooled_depth"], "csp": [], "tiny": ["depth", "pooled_depth", "padding"]}
        return dict.fromkeys(unread[self.kind], f"the {self.kind} neck has no such convolutions")


class Pan(nnx.Module):
    """YOLOv4's path aggregation network: a top-down pass followed by a bottom-up pass."""

    def __init__(
        self, config: NeckConfig, inputs: Mapping[int, int], channels: dict[int, int]
    ) -> None:
        self.channels = channels
        levels = sorted(channels)
        half = {level: width // 2 for level, width in channels.items()}
        top = levels[-1]
        pooling = CspSpp if config.kind == "csp" else Spp
        setattr(self, f"descent{top}", pooling(config, inputs[top], half[top]))
        for level in levels[:-1]:
            descent = TopDownBlock(config, half[level + 1], inputs[level], half[level])
            setattr(self, f"descent{level}", descent)
            setattr(self, f"ascent{level + 1}", BottomUpBlock(config, half[level], half[level + 1]))
        for level in levels:
            setattr(self, f"output{level}", Unit(config, half[level], channels[level], 3))

    def __call__(self, maps: Mapping[int, Array], mode: Mode) -> dict[int, Array]:
        *lower, top = sorted(self.channels)
        mixed = {top: getattr(self, f"descent{top}")(maps[top], mode)}
        for level in reversed(lower):
            mixed[level] = getattr(self, f"descent{level}")(mixed[level + 1], maps[level], mode)
        for level in (below + 1 for below in lower):
            mixed[level] = getattr(self, f"ascent{level}")(mixed[level - 1], mixed[level], mode)
        return {level: getattr(self, f"output{level}")(x, mode) for level, x in mixed.items()}


class TinyNeck(nnx.Module):
    """YOLOv4-tiny's neck, which has only a top-down pass."""

    def __init__(
        self, config: NeckConfig, inputs: Mapping[int, int], channels: dict[int, int]
    ) -> None:
        self.channels = channels
        top = max(channels)
        above = inputs[top]
        for level in sorted(channels, reverse=True):
            half = channels[level] // 2
            setattr(self, f"descent{level}", Unit(config, above, half, 1))
            above = half if level == top else half + inputs[level]
            setattr(self, f"output{level}", Unit(config, above, channels[level], 3))

    def __call__(self, maps: Mapping[int, Array], mode: Mode) -> dict[int, Array]:
        top = max(self.channels)
        x = maps[top]
        outputs = {}
        for level in sorted(self.channels, reverse=True):
            x = getattr(self, f"descent{level}")(x, mode)
            if level != top:
                x = jnp.concatenate([upsample(x, 2, maps[level].shape[1:3]), maps[level]], -1)
            outputs[level] = getattr(self, f"output{level}")(x, mode)
        return outputs


class Chain(nnx.Module):
    """Convolutions in sequence, each given as its inputs, outputs and window."""

    def __init__(self, config: NeckConfig, layers: Sequence[tuple[int, int, int]]) -> None:
        self.length = len(layers)
        for number, layer in enumerate(layers):
            setattr(self, f"unit{number}", Unit(config, *layer))

    def __call__(self, x: Array, mode: Mode) -> Array:
        for number in range(self.length):
            x = getattr(self, f"unit{number}")(x, mode)
        return x


class Spp(nnx.Module):
    """Spatial pyramid pooling, which concatenates max pools of several sizes."""

    def __init__(self, config: NeckConfig, inputs: int, width: int) -> None:
        self.enter = _bottlenecks(config, inputs, width, min(config.depth, 1))
        self.join = _bottlenecks(config, 4 * width, width, min(config.depth, 1))

    def __call__(self, x: Array, mode: Mode) -> Array:
        return self.join(_pooled(self.enter(x, mode)), mode)


class CspSpp(nnx.Module):
    """Spatial pyramid pooling with a bypass around it."""

    def __init__(self, config: NeckConfig, inputs: int, width: int) -> None:
        self.bypass = Unit(config, inputs, width, 1)
        self.enter = Chain(config, [(inputs, width, 1), (width, width, 3), (width, width, 1)])
        self.blocks = _alternating(config, 4 * width, width, config.pooled_depth)
        self.join = Unit(config, 2 * width, width, 1)

    def __call__(self, x: Array, mode: Mode) -> Array:
        main = self.blocks(_pooled(self.enter(x, mode)), mode)
        return self.join(jnp.concatenate([main, self.bypass(x, mode)], -1), mode)


class CspJoin(nnx.Module):
    """Halves the channels of two concatenated maps, and mixes them in blocks with a bypass."""

    def __init__(self, config: NeckConfig, width: int) -> None:
        self.enter = Unit(config, 2 * width, width, 1)
        self.bypass = Unit(config, width, width, 1)
        self.blocks = _alternating(config, width, width, config.depth)
        self.join = Unit(config, 2 * width, width, 1)

    def __call__(self, x: Array, mode: Mode) -> Array:
        x = self.enter(x, mode)
        return self.join(jnp.concatenate([self.blocks(x, mode), self.bypass(x, mode)], -1), mode)


class TopDownBlock(nnx.Module):
    """Upsamples the level above, and merges it with this level."""

    def __init__(self, config: NeckConfig, above: int, inputs: int, width: int) -> None:
        self.enter = Unit(config, above, width, 1)
        self.lateral = Unit(config, inputs, width, 1)
        self.join = _join(config, width)

    def __call__(self, above: Array, x: Array, mode: Mode) -> Array:
        above = upsample(self.enter(above, mode), 2, x.shape[1:3])
        return self.join(jnp.concatenate([self.lateral(x, mode), above], -1), mode)


class BottomUpBlock(nnx.Module):
    """Downsamples the level below, and merges it with this level."""

    def __init__(self, config: NeckConfig, below: int, width: int) -> None:
        self.enter = Unit(config, below, width, 3, stride=2)
        self.join = _join(config, width)

    def __call__(self, below: Array, x: Array, mode: Mode) -> Array:
        return self.join(jnp.concatenate([self.enter(below, mode), x], -1), mode)


def _join(config: NeckConfig, width: int) -> Chain | CspJoin:
    """Returns the layers that follow the concatenation of two maps of `width` channels each."""
    if config.kind == "csp":
        return CspJoin(config, width)
    return _bottlenecks(config, 2 * width, width, config.depth)


def _bottlenecks(config: NeckConfig, inputs: int, width: int, pairs: int) -> Chain:
    """Returns a 1x1 convolution, then pairs of a 3x3 one to twice the width and a 1x1 one back."""
    pair = [(width, 2 * width, 3), (2 * width, width, 1)]
    return Chain(config, [(inputs, width, 1), *pair * pairs])


def _alternating(config: NeckConfig, inputs: int, width: int, pairs: int) -> Chain:
    """Returns pairs of a 1x1 and a 3x3 convolution. Without any, it keeps the first 1x1 one."""
    rest = [(width, width, 1), (width, width, 3)] * pairs
    return Chain(config, [(inputs, width, 1), *rest[1:]])


def _pooled(x: Array) -> Array:
    """Concatenates a map's max pools, the largest window first, and the map itself."""
    pooled = [x]
    for _ in range(3):  # Repeating a 5x5 pool gives windows of 5, 9 and 13.
        pooled.insert(0, max_pool(pooled[0], (5, 5), (1, 1), "same"))
    return jnp.concatenate(pooled, -1)
