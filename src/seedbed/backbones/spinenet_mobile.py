"""Mobile SpineNet (Du et al., 2020): SpineNet's order of scales, with inverted bottlenecks."""

from typing import Annotated, Any, Literal, Self

import pydantic
from flax import nnx
from jax import Array

from seedbed.backbones.base import BackboneConfig, LayerPaths
from seedbed.backbones.block_tables import BlockShape, Row, gate_width_at
from seedbed.backbones.inverted_blocks import Block, Stem, Style
from seedbed.backbones.spinenet_graph import Graph, Node, drop_rate
from seedbed.config import Share, setting
from seedbed.nn import Activation, BatchNormConfig, Mode, VarianceScaling
from seedbed.nn.initializers import GLOROT, LECUN
from seedbed.nn.pool import upsample

_FIRST_OUTPUT = 13
_NODES = (
    Node(1),
    Node(2),
    # The searched blocks start here.
    Node(2, (0, 1)),
    Node(2, (1, 2)),
    Node(4, (1, 2)),
    Node(3, (3, 4)),
    Node(4, (3, 5)),
    Node(6, (4, 6)),
    Node(4, (4, 6)),
    Node(5, (7, 8)),
    Node(7, (7, 9)),
    Node(5, (9, 10)),
    Node(5, (9, 11)),
    # The outputs start here.
    Node(4, (6, 11)),
    Node(3, (5, 11)),
    Node(5, (8, 13)),
    Node(7, (6, 15)),
    Node(6, (13, 15)),
)
_WIDTHS = (8, 16, 24, 40, 80, 112, 112, 112)
"""The channels of the stem, and then of the blocks of each level."""

_SCALES_AND_OUTPUT_WIDTHS = {"49": (1.0, 48), "49s": (0.65, 40), "49xs": (0.6, 24)}

_Level = Annotated[int, pydantic.Field(ge=3, le=7)]


class MobileSpineNetConfig(BackboneConfig):
    """The settings of a mobile SpineNet."""

    model: Literal["49", "49s", "49xs"] = setting(
        "The model from the paper, which decides the widths.", default="49"
    )
    levels: tuple[_Level, _Level] = setting(
        "The lowest and highest output level. Blocks above the highest move down to it.",
        default=(3, 7),
    )
    expansion: int = setting(
        "The factor by which a block widens its input.", default=6, ge=1, le=16
    )
    se_ratio: float = setting(
        "The ratio of squeeze-excitation's hidden width to its block's inputs; 0 turns it off.",
        default=0.2,
        ge=0,
        le=1,
    )
    stochastic_depth: Share = setting(
        "The probability of skipping a block rises to this along the searched blocks.", default=0.0
    )
    activation: Activation = setting(
        "The activation function after each norm or sum.", default="relu"
    )
    norm: BatchNormConfig = setting(
        "The settings of batch normalisation.", default=BatchNormConfig(momentum=0.99, epsilon=1e-3)
    )
    init: VarianceScaling = setting(
        "The initialiser of the kernels. The depthwise ones that halve a map use Glorot's.",
        default=LECUN,
    )

    def build(self, input_channels: int, rngs: nnx.Rngs) -> "MobileSpineNet":
        return MobileSpineNet(self, input_channels)

    def layer_paths(self) -> LayerPaths:
        return self.graph().layer_paths()

    def conventions(self) -> dict[str, Any]:
        return {"activation": self.activation, "norm.epsilon": self.norm.epsilon}

    def graph(self) -> Graph:
        """Returns the blocks on which the output levels depend.

        An output block also takes every earlier block of its level that nothing has read yet.
        """
        lowest, highest = self.levels
        nodes: list[Node] = []
        unread: set[int] = set()
        for index, (searched_level, parents, _) in enumerate(_NODES):
            level = min(searched_level, highest)
            unread -= set(parents)
            extras = [
                x for x in sorted(unread) if index >= _FIRST_OUTPUT and nodes[x].level == level
            ]
            unread = unread - set(extras) | {index}
            nodes.append(Node(level, parents, tuple(extras)))
        last = {node.level: index for index, node in enumerate(nodes)}
        return Graph.of(nodes, {level: last[level] for level in range(lowest, highest + 1)})

    @pydantic.field_validator("model", mode="before")
    @classmethod
    def _accept_a_number(cls, model: Any) -> Any:
        return "49" if model == 49 else model

    @pydantic.model_validator(mode="after")
    def _levels_ascend(self) -> Self:
        if self.levels[0] > self.levels[1]:
            raise ValueError("give the lower of the levels first.")
        return self


class MobileSpineNet(nnx.Module):
    """A graph of inverted bottlenecks, each of which sums earlier ones, resampled to its level."""

    def __init__(self, config: MobileSpineNetConfig, input_channels: int) -> None:
        scale, output_width = _SCALES_AND_OUTPUT_WIDTHS[config.model]
        widths = [int(width * scale) for width in _WIDTHS]
        # Keras's fan-in of a depthwise kernel is the fan-out of the shape that it has here.
        depthwise_init = config.init.replace(fan="out") if config.init.fan == "in" else config.init
        style = Style(
            config.activation, "same", config.norm, config.init, depthwise_init, hard_gates=True
        )
        nodes, outputs = config.graph()
        self.config = config
        self.channels = dict.fromkeys(outputs, output_width)

        self.stem = Stem(style, input_channels, widths[0])
        for index, (level, parents, _) in nodes.items():
            for parent in parents:
                source = nodes[parent].level
                link = Resampling(style, widths[source], widths[level], level - source)
                setattr(self, f"link{parent}_{index}", link)
            if parents:
                shape = _block_shape(config, widths[level], widths[level], stride=1)
            else:
                shape = _block_shape(config, widths[level - 1], widths[level], stride=level)
            rate = drop_rate(config.stochastic_depth, index, len(_NODES))
            setattr(self, f"node{index}", Block(style, shape, rate))
        for level in outputs:
            unit = style.conv(widths[level], output_width, config.activation)
            setattr(self, f"output{level}", unit)

    def __call__(self, images: Array, mode: Mode) -> dict[int, Array]:
        return self.config.graph().run(self, self.config.activation, images, mode)


class Resampling(nnx.Module):
    """Resizes a feature map by so many octaves down, or up if negative, and then projects it."""

    def __init__(self, style: Style, inputs: int, outputs: int, octaves: int) -> None:
        halving = style._replace(depthwise_init=GLOROT)
        for number in range(octaves):
            setattr(self, f"halve{number}", halving.depthwise(inputs, style.activation, 3, 2))
        self.project = style.conv(inputs, outputs, None)
        self.octaves = octaves

    def __call__(self, x: Array, size: tuple[int, int], mode: Mode) -> Array:
        for number in range(self.octaves):
            x = getattr(self, f"halve{number}")(x, mode)
        if self.octaves < 0:
            x = upsample(x, 2**-self.octaves, size)
        return self.project(x, mode)


def _block_shape(
    config: MobileSpineNetConfig, inputs: int, outputs: int, stride: int
) -> BlockShape:
    row = Row("inverted" if config.expansion > 1 else "separable", 1, outputs)
    gate_width = gate_width_at(config.se_ratio, inputs)
    return BlockShape(row, inputs, inputs * config.expansion, outputs, stride, gate_width)
