"""SpineNet (Du et al., 2020): ResNet blocks in a searched order of scales, with no neck."""

from typing import Annotated, Any, Literal, NamedTuple, Self

import pydantic
from flax import nnx
from jax import Array

from seedbed.backbones.base import BackboneConfig, LayerPaths
from seedbed.backbones.resnet import Block, ConvStack, Layer, ResNetConfig, Stem
from seedbed.backbones.spinenet_graph import Graph, Node, drop_rate
from seedbed.backbones.stage import Stage
from seedbed.config import Share, setting
from seedbed.nn import Activation, BatchNormConfig, Mode, VarianceScaling, activate
from seedbed.nn.initializers import LECUN
from seedbed.nn.pool import max_pool, upsample

_FIRST_OUTPUT = 12
_NODES = (
    Node(2),
    Node(2),
    # The searched blocks start here.
    Node(2, (0, 1)),
    Node(4, (0, 1)),
    Node(3, (2, 3)),
    Node(4, (2, 4)),
    Node(6, (3, 5)),
    Node(4, (3, 5)),
    Node(5, (6, 7)),
    Node(7, (6, 8)),
    Node(5, (8, 9)),
    Node(5, (8, 10)),
    # The outputs start here.
    Node(4, (5, 10)),
    Node(3, (4, 10)),
    Node(5, (7, 12), extras=(11,)),  # No other block reads block 11.
    Node(7, (5, 14)),
    Node(6, (12, 14)),
    Node(2, (2, 13)),
)
_BASIC_BLOCKS = (3, 6, 8, 9)
"""The others are bottlenecks."""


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
        return self.graph().layer_paths()

    def graph(self) -> Graph:
        """Returns the blocks on which the output levels depend."""
        lowest, highest = self.levels
        outputs = {
            node.level: index
            for index, node in enumerate(_NODES)
            if index >= _FIRST_OUTPUT and lowest <= node.level <= highest
        }
        return Graph.of(_NODES, outputs)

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
        nodes, outputs = config.graph()
        self.config = config
        self.channels = dict.fromkeys(levels, config.output_width or scaling.output_width)

        widths = [int(min(16 * 2**node.level, 256) * scale) for node in _NODES]
        blocks = [
            style.replace(block="basic" if n in _BASIC_BLOCKS else "bottleneck").block_layers(x, 1)
            for n, x in enumerate(widths)
        ]
        channels = [layers[-1][0] for layers in blocks]
        self.stem = Stem(style, input_channels)
        for index, node in nodes.items():
            for parent in node.parents:
                narrow = int(widths[parent] * scaling.resampled_share)
                octaves = node.level - nodes[parent].level
                link = Resampling(style, channels[parent], narrow, channels[index], octaves)
                setattr(self, f"link{parent}_{index}", link)
            rate = drop_rate(config.stochastic_depth, index, len(_NODES))
            inputs = channels[index] if index else self.stem.outputs
            group = []
            for _ in range(scaling.repeats):
                group.append(Block(style, inputs, blocks[index], rate, is_first=False))
                inputs = channels[index]
            setattr(self, f"node{index}", Stage(group))
        for level, index in outputs.items():
            unit = Unit(style, channels[index], [(self.channels[level], 1, 1)])
            setattr(self, f"output{level}", unit)

    def __call__(self, images: Array, mode: Mode) -> dict[int, Array]:
        return self.config.graph().run(self, self.config.activation, images, mode)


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
