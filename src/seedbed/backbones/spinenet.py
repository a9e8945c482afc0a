"""SpineNet (Du et al., 2020): ResNet blocks in a searched order of scales, with no neck."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, NamedTuple, Self

import pydantic
from flax import nnx
from jax import Array

from seedbed.backbones.base import BackboneConfig, LayerPaths
from seedbed.backbones.resnet import Block, ConvStack, Layer, ResNetConfig, Stage, Stem
from seedbed.config import Share, setting
from seedbed.nn import Activation, BatchNormConfig, Mode, VarianceScaling, activate
from seedbed.nn.initializers import LECUN
from seedbed.nn.pool import max_pool, upsample


class _Node(NamedTuple):
    level: int
    parents: tuple[int, ...]
    is_bottleneck: bool = True


_FIRST_SEARCHED = 2
_FIRST_OUTPUT = 12
_NODES = (
    _Node(2, ()),
    _Node(2, ()),
    # The searched blocks start here.
    _Node(2, (0, 1)),
    _Node(4, (0, 1), is_bottleneck=False),
    _Node(3, (2, 3)),
    _Node(4, (2, 4)),
    _Node(6, (3, 5), is_bottleneck=False),
    _Node(4, (3, 5)),
    _Node(5, (6, 7), is_bottleneck=False),
    _Node(7, (6, 8), is_bottleneck=False),
    _Node(5, (8, 9)),
    _Node(5, (8, 10)),
    # The outputs start here.
    _Node(4, (5, 10)),
    _Node(3, (4, 10)),
    _Node(5, (7, 12)),
    _Node(7, (5, 14)),
    _Node(6, (12, 14)),
    _Node(2, (2, 13)),
)
_EXTRA_INPUT = {14: 11}
"""Node 11 is no node's parent, so it is added unchanged to the first output of its shape."""


class _Scaling(NamedTuple):
    repeats: int
    resampled_share: float
    width_scale: float = 1.0
    output_width: int = 256


_SCALINGS = {
    49: _Scaling(1, 0.5),
    96: _Scaling(2, 0.5),
    143: _Scaling(3, 1.0),
    190: _Scaling(4, 1.0, 1.3, 512),
}

_Level = Annotated[int, pydantic.Field(ge=2, le=7)]


class SpineNetConfig(BackboneConfig):
    """The settings of a SpineNet."""

    depth: Literal[49, 96, 143, 190] = setting(
        "The model from the paper, such as 49 for SpineNet-49.", default=49
    )
    width_scale: float | None = setting(
        "The factor on the blocks' channels. If unset, it is 1.3 for depth 190, and otherwise 1.",
        default=None,
        ge=0.04,
        le=16,
    )
    output_width: int | None = setting(
        "The channels of each output. If unset, they are 512 for depth 190, and otherwise 256.",
        default=None,
        ge=1,
        le=8192,
    )
    levels: tuple[_Level, _Level] = setting("The lowest and highest output level.", default=(3, 7))
    stochastic_depth: Share = setting(
        "The probability of skipping a block rises to this along the searched blocks.", default=0.0
    )
    activation: Activation = setting(
        "The activation function after each norm or sum.", default="relu"
    )
    norm: BatchNormConfig = setting(
        "The settings of batch normalisation.", default=BatchNormConfig(momentum=0.99, epsilon=1e-3)
    )
    init: VarianceScaling = setting("The initialiser of the kernels.", default=LECUN)

    def build(self, input_channels: int, rngs: nnx.Rngs) -> "SpineNet":
        return SpineNet(self, input_channels)

    def layer_paths(self) -> LayerPaths:
        outputs = _output_nodes(self.levels)
        layers: LayerPaths = [("stem/",)]
        for index in _needed_for(outputs.values()):
            links = (f"link{parent}_{index}/" for parent in _NODES[index].parents)
            own_outputs = (f"output{level}/" for level, node in outputs.items() if node == index)
            layers.append((*links, f"node{index}/", *own_outputs))
        return layers

    def conventions(self) -> dict[str, Any]:
        return {"activation": self.activation, "norm.epsilon": self.norm.epsilon}

    @pydantic.model_validator(mode="after")
    def _levels_ascend(self) -> Self:
        if self.levels[0] > self.levels[1]:
            raise ValueError("give the lower of the levels first.")
        return self


class SpineNet(nnx.Module):
    """A graph of residual blocks, each of which sums two earlier ones, resampled to its level."""

    def __init__(self, config: SpineNetConfig, input_channels: int) -> None:
        scaling = _SCALINGS[config.depth]
        scale = config.width_scale or scaling.width_scale
        shared = {name: getattr(config, name) for name in ("activation", "norm", "init")}
        style = ResNetConfig(depth=50, padding="same", **shared)
        levels = range(config.levels[0], config.levels[1] + 1)
        self.outputs = _output_nodes(config.levels)
        self.channels = dict.fromkeys(levels, config.output_width or scaling.output_width)
        self.numbers = _needed_for(self.outputs.values())
        self.activation = config.activation

        widths = [int(min(16 * 2**node.level, 256) * scale) for node in _NODES]
        blocks = [
            style.replace(block="bottleneck" if node.is_bottleneck else "basic").block_layers(x, 1)
            for node, x in zip(_NODES, widths, strict=True)
        ]
        channels = [layers[-1][0] for layers in blocks]
        self.stem = Stem(style, input_channels)
        for index in self.numbers:
            for parent in _NODES[index].parents:
                narrow = int(widths[parent] * scaling.resampled_share)
                octaves = _NODES[index].level - _NODES[parent].level
                link = Resampling(style, channels[parent], narrow, channels[index], octaves)
                setattr(self, f"link{parent}_{index}", link)
            progress = max(index - _FIRST_SEARCHED + 1, 0) / (len(_NODES) - _FIRST_SEARCHED)
            drop_rate = config.stochastic_depth * progress
            inputs = channels[index] if index else self.stem.outputs
            group = {}
            for repeat in range(scaling.repeats):
                group[f"block{repeat}"] = Block(
                    style, inputs, blocks[index], drop_rate, is_first=False
                )
                inputs = channels[index]
            setattr(self, f"node{index}", Stage(group))
        for level, index in self.outputs.items():
            setattr(
                self, f"output{level}", Unit(style, channels[index], [(self.channels[level], 1, 1)])
            )

    def __call__(self, images: Array, mode: Mode) -> dict[int, Array]:
        maps: dict[int, Array] = {}
        x = self.stem(images, mode)
        for index in self.numbers:
            level, parents, _ = _NODES[index]
            if parents:
                size = tuple(-(-side // 2**level) for side in images.shape[1:3])
                parts = [
                    getattr(self, f"link{parent}_{index}")(maps[parent], size, mode)
                    for parent in parents
                ]
                if index in _EXTRA_INPUT:
                    parts.append(maps[_EXTRA_INPUT[index]])
                x = activate(self.activation, sum(parts[1:], parts[0]))
            x = maps[index] = getattr(self, f"node{index}")(x, mode.fork(f"node{index}"))
        return {
            level: getattr(self, f"output{level}")(maps[index], mode)
            for level, index in sorted(self.outputs.items())
        }


class Unit(ConvStack):
    """Convolutions and norms, followed by the activation."""

    def forward(self, x: Array, mode: Mode) -> Array:
        return activate(self.config.activation, self.convolve(x, mode))


class Projection(ConvStack):
    """Convolutions and norms, with no activation at the end."""

    def forward(self, x: Array, mode: Mode) -> Array:
        return self.convolve(x, mode)


class Resampling(nnx.Module):
    """Resizes a feature map for another block, with few channels while its size changes."""

    def __init__(
        self, style: ResNetConfig, inputs: int, narrow: int, outputs: int, octaves: int
    ) -> None:
        layers: list[Layer] = [(narrow, 1, 1)]
        if octaves > 0:
            layers.append((narrow, 3, 2))
        self.narrow = Unit(style, inputs, layers)
        self.widen = Projection(style, narrow, [(outputs, 1, 1)])
        self.octaves = octaves

    def __call__(self, x: Array, size: tuple[int, ...], mode: Mode) -> Array:
        x = self.narrow(x, mode)
        for _ in range(1, self.octaves):
            x = max_pool(x, (3, 3), (2, 2), "same")
        if self.octaves < 0:
            x = upsample(x, 2**-self.octaves, size)
        return self.widen(x, mode)


def _output_nodes(levels: tuple[int, int]) -> dict[int, int]:
    """Returns the index of the node that gives each level, from the lowest to the highest."""
    return {
        node.level: index
        for index, node in enumerate(_NODES)
        if index >= _FIRST_OUTPUT and levels[0] <= node.level <= levels[1]
    }


def _needed_for(outputs: Iterable[int]) -> tuple[int, ...]:
    """Returns the indices of the nodes on which these output nodes depend, and their own."""
    needed = {0, 1, *outputs}
    for index in reversed(range(len(_NODES))):
        if index in needed:
            needed |= {*_NODES[index].parents, _EXTRA_INPUT.get(index, index)}
    return tuple(sorted(needed))
