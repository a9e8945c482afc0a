"""Networks of inverted-bottleneck blocks, which MobileNets and EfficientNets describe as tables.

A family lists its stages as `Row`s, and `scaled_stages` turns them into one `BlockShape` for each
block. The modules here build any such `Plan`.
"""

import abc
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import jax
from flax import nnx
from jax import Array
from jaxtyping import Float

from seedbed.backbones.base import BackboneConfig, LayerPaths
from seedbed.config import Share, setting
from seedbed.errors import ConfigError
from seedbed.nn import (
    Activation,
    BatchNorm,
    BatchNormConfig,
    Conv,
    Dense,
    DepthwiseConv,
    Mode,
    Padding,
    Segment,
    VarianceScaling,
    activate,
    drop_path,
)

Kind = Literal["inverted", "separable", "fused", "conv", "residual_conv"]
"""The kinds of block.

- `inverted` widens with a 1x1 convolution, filters each channel, and projects with a 1x1 one.
  MobileNetV4 may also filter first (`start_window`), or leave out the middle (`window` 0).
- `separable` is the same without the widening.
- `fused` widens with a full convolution, in place of the first two layers.
- `conv` is one convolution, and `residual_conv` adds its input to it.
"""


class Row(NamedTuple):
    """A run of equal blocks in a family's table. Only the first of them has the stride."""

    kind: Kind
    repeats: int
    outputs: int
    window: int = 3
    stride: int = 1
    expansion: float = 1
    gated: bool = False
    """Whether the blocks have squeeze-excitation."""
    activation: Activation | None = None
    """The activation function, if it is not the network's."""
    start_window: int = 0


Table = Sequence[Sequence[Row]]
"""The rows of each stage."""


class BlockShape(NamedTuple):
    """One block, with all its channels worked out."""

    row: Row
    inputs: int
    hidden: int
    outputs: int
    stride: int
    gate_width: int
    """The hidden width of its squeeze-excitation, or 0 if it has none."""


class Plan(NamedTuple):
    """A whole network. The stem is a 3x3 convolution that gives the first block its inputs."""

    stages: list[list[BlockShape]]
    activation: Activation
    top: Literal["conv", "dense", "pooled_conv"]
    """A classifier's last layer: a convolution before the pooling (MobileNetV2, EfficientNet), or
    after it a dense layer (MobileNetV3) or a convolution with a norm (MobileNetV4)."""
    top_width: int
    hard_gates: bool = False
    """Whether squeeze-excitation has a ReLU and a hard sigmoid, as in MobileNetV3."""


def round_channels(channels: float, may_shrink_to: float = 0.9) -> int:
    """Rounds to a multiple of 8, but upwards if less than a share of the channels would remain."""
    rounded = max(8, int(channels + 4) // 8 * 8)
    return rounded + 8 if rounded < may_shrink_to * channels else rounded


def scaled_stages(
    table: Table,
    stem: int,
    widen: Callable[[int], int],
    depth_scales: Sequence[float],
    gate_width: Callable[[int, int], int],
) -> list[list[BlockShape]]:
    """Returns the blocks of each stage, after a stem with `stem` channels.

    `widen` scales a row's outputs, and `depth_scales` each stage's number of blocks. `gate_width`
    takes a block's input and hidden channels.
    """
    stages = []
    inputs = stem
    for rows, depth_scale in zip(table, depth_scales, strict=True):
        blocks = []
        for row, repeats in zip(rows, _scaled_repeats(rows, depth_scale), strict=True):
            for number in range(repeats):
                widens = row.kind in ("inverted", "fused")
                hidden = round_channels(inputs * row.expansion) if widens else inputs
                gate = gate_width(inputs, hidden) if row.gated else 0
                stride = 1 if number else row.stride
                blocks.append(BlockShape(row, inputs, hidden, widen(row.outputs), stride, gate))
                inputs = blocks[-1].outputs
        stages.append(blocks)
    return stages


def _scaled_repeats(rows: Sequence[Row], scale: float) -> list[int]:
    """Shares a stage's scaled length among its rows, from the last, with at least one for each."""
    listed = sum(row.repeats for row in rows)
    left = math.ceil(listed * scale)
    repeats = []
    for row in reversed(rows):
        repeats.append(max(1, round(row.repeats / listed * left)))
        listed -= row.repeats
        left -= repeats[-1]
    return repeats[::-1]


class InvertedConfig(BackboneConfig):
    """The settings that all networks of inverted bottlenecks share."""

    width_scale: float = setting(
        "Multiplies the channels, which are then rounded to multiples of 8.",
        default=1.0,
        gt=0,
        le=16,
    )
    depth_scale: float = setting(
        "Multiplies the number of blocks in each stage, which is then rounded up.",
        default=1.0,
        gt=0,
        le=16,
    )
    stochastic_depth: Share = setting(
        "The probability of skipping a residual block. In block i of n, counted from 0, it is "
        "multiplied by i / n.",
        default=0.0,
    )
    padding: Padding = setting(
        "The padding of convolutions: symmetric (PyTorch) or same (TensorFlow, and timm's tf_ "
        "models). They differ at stride 2.",
        default="symmetric",
    )
    norm: BatchNormConfig = setting(
        "The settings of batch normalisation.", default=BatchNormConfig()
    )
    init: VarianceScaling = setting(
        "The initialiser of the kernels. A depthwise kernel's fan is its window's area.",
        default=VarianceScaling(),
    )

    @abc.abstractmethod
    def plan(self) -> Plan:
        """Returns the network that these settings describe."""

    def build(self, input_channels: int, rngs: nnx.Rngs) -> "InvertedNet":
        return InvertedNet(self, input_channels)

    def build_for(self, image_shape: tuple[int, ...], rngs: nnx.Rngs) -> "InvertedNet":
        return self.build(self._input_channels(image_shape), rngs)

    def build_for_classifier(self, image_shape: tuple[int, ...], rngs: nnx.Rngs) -> "InvertedNet":
        return PooledInvertedNet(self, self._input_channels(image_shape))

    def layer_paths(self) -> LayerPaths:
        layers: LayerPaths = [("stem/",)]
        for index, blocks in enumerate(self.plan().stages):
            layers += [(f"stage{index}/block{number}/",) for number in range(len(blocks))]
        return [*layers, ("top/",)]

    def conventions(self) -> dict[str, Any]:
        return {"padding": self.padding, "norm.epsilon": self.norm.epsilon}

    def _input_channels(self, image_shape: tuple[int, ...]) -> int:
        if len(image_shape) != 3:
            raise ConfigError(
                f"task.backbone: {self.type_name()} is for images, and resnet3d for video."
            )
        return image_shape[-1]


class InvertedNet(nnx.Module):
    """A stem followed by stages of blocks. Each level is the last output that has its stride."""

    def __init__(self, config: InvertedConfig, input_channels: int) -> None:
        plan = config.plan()
        stem_width = plan.stages[0][0].inputs
        self.stem = Stem(config, input_channels, stem_width, plan.activation)
        self.channels = {1: stem_width}
        levels = []
        total = sum(map(len, plan.stages))
        earlier = 0
        for index, shapes in enumerate(plan.stages):
            rates = [config.stochastic_depth * (earlier + n) / total for n in range(len(shapes))]
            setattr(self, f"stage{index}", Stage(config, plan, shapes, rates))
            earlier += len(shapes)
            levels.append(max(self.channels) + sum(shape.stride == 2 for shape in shapes))
            self.channels[levels[-1]] = shapes[-1].outputs
        self.stage_levels = tuple(levels)

    def __call__(self, images: Array, mode: Mode) -> dict[int, Array]:
        x = self.stem(images, mode)
        features = {1: x}
        for index, level in enumerate(self.stage_levels):
            name = f"stage{index}"
            x = features[level] = getattr(self, name)(x, mode.fork(name))
        return features


class PooledInvertedNet(InvertedNet):
    """A network for a classifier, with one more wide layer before or after the pooling."""

    def __init__(self, config: InvertedConfig, input_channels: int) -> None:
        super().__init__(config, input_channels)
        plan = config.plan()
        inputs = plan.stages[-1][-1].outputs
        self.pooled_channels = plan.top_width
        self.pools_first = plan.top != "conv"
        self.top: DenseUnit | Unit
        if plan.top == "dense":
            self.top = DenseUnit(inputs, plan.top_width, config.init, plan.activation)
        else:
            self.top = _conv_unit(config, inputs, plan.top_width, plan.activation)

    def pooled(self, images: Array, mode: Mode) -> Float[Array, "batch channels"]:
        """Returns the features that a classifier's head reads."""
        x = self(images, mode)[max(self.channels)]
        if self.pools_first:
            x = x.mean((1, 2), keepdims=True)
        return self.top(x, mode).mean((1, 2))


class Unit(nnx.Module):
    """A convolution, a batch norm and optionally an activation."""

    def __init__(
        self, conv: Conv | DepthwiseConv, norm: BatchNormConfig, activation: Activation | None
    ) -> None:
        self.conv = conv
        self.norm = BatchNorm(conv.kernel.shape[-1], norm)
        self.activation = activation

    def __call__(self, x: Array, mode: Mode) -> Array:
        x = self.norm(self.conv(x), mode)
        return activate(self.activation, x) if self.activation else x


class DenseUnit(nnx.Module):
    """A dense layer and an activation."""

    def __init__(
        self, inputs: int, outputs: int, init: VarianceScaling, activation: Activation
    ) -> None:
        self.dense = Dense(inputs, outputs, init)
        self.activation = activation

    def __call__(self, x: Array, mode: Mode) -> Array:
        return activate(self.activation, self.dense(x))


class Stem(Segment):
    """The first convolution, which halves the image."""

    def __init__(
        self, config: InvertedConfig, inputs: int, outputs: int, activation: Activation
    ) -> None:
        self.unit = _conv_unit(config, inputs, outputs, activation, window=3, stride=2)

    def forward(self, x: Array, mode: Mode) -> Array:
        return self.unit(x, mode)


class Stage(nnx.Module):
    """A sequence of blocks."""

    def __init__(
        self, config: InvertedConfig, plan: Plan, shapes: list[BlockShape], drop_rates: list[float]
    ) -> None:
        self.size = len(shapes)
        for number, (shape, rate) in enumerate(zip(shapes, drop_rates, strict=True)):
            setattr(self, f"block{number}", Block(config, plan, shape, rate))

    def __call__(self, x: Array, mode: Mode) -> Array:
        for number in range(self.size):
            name = f"block{number}"
            x = getattr(self, name)(x, mode.fork(name))
        return x


class Block(Segment):
    """A block of any `Kind`. It adds its input to its output if the two have the same shape."""

    def __init__(
        self, config: InvertedConfig, plan: Plan, shape: BlockShape, drop_rate: float
    ) -> None:
        layers = _block_layers(config, plan, shape)
        self.names = tuple(layers)
        for name, layer in layers.items():
            setattr(self, name, layer)
        keeps_shape = shape.stride == 1 and shape.inputs == shape.outputs
        self.is_residual = keeps_shape and shape.row.kind != "conv"
        self.drop_rate = drop_rate

    def forward(self, x: Array, mode: Mode) -> Array:
        branch = x
        for name in self.names:
            branch = getattr(self, name)(branch, mode)
        return x + drop_path(branch, self.drop_rate, mode) if self.is_residual else branch


class SqueezeExcitation(nnx.Module):
    """Scales each channel by a gate that is computed from the means of all channels."""

    def __init__(
        self, shape: BlockShape, init: VarianceScaling, activation: Activation, is_hard: bool
    ) -> None:
        self.reduce = Dense(shape.hidden, shape.gate_width, init)
        self.expand = Dense(shape.gate_width, shape.hidden, init)
        self.activation: Activation = "relu" if is_hard else activation
        self.is_hard = is_hard

    def __call__(self, x: Array, mode: Mode) -> Array:
        logits = self.expand(activate(self.activation, self.reduce(x.mean((1, 2), keepdims=True))))
        return x * (jax.nn.hard_sigmoid(logits) if self.is_hard else jax.nn.sigmoid(logits))


def _block_layers(config: InvertedConfig, plan: Plan, shape: BlockShape) -> dict[str, nnx.Module]:
    """Returns a block's layers by name, in the order in which they are applied."""
    row, inputs, hidden, outputs, stride, gate_width = shape
    activation = row.activation or plan.activation
    if row.kind in ("conv", "residual_conv"):
        return {"unit": _conv_unit(config, inputs, outputs, activation, row.window, stride)}
    layers: dict[str, nnx.Module] = {}
    if row.start_window:
        start_stride = 1 if row.window else stride
        layers["start"] = _depthwise_unit(config, inputs, None, row.start_window, start_stride)
    if row.kind == "fused":
        layers["expand"] = _conv_unit(config, inputs, hidden, activation, row.window, stride)
    elif row.kind == "inverted":
        layers["expand"] = _conv_unit(config, inputs, hidden, activation)
    if row.kind != "fused" and row.window:
        layers["depthwise"] = _depthwise_unit(config, hidden, activation, row.window, stride)
    if gate_width:
        layers["gate"] = SqueezeExcitation(shape, config.init, activation, plan.hard_gates)
    layers["project"] = _conv_unit(config, hidden, outputs, None)
    return layers


def _conv_unit(
    config: InvertedConfig,
    inputs: int,
    outputs: int,
    activation: Activation | None,
    window: int = 1,
    stride: int = 1,
) -> Unit:
    square = (window, window)
    conv = Conv(inputs, outputs, square, init=config.init, stride=stride, padding=config.padding)
    return Unit(conv, config.norm, activation)


def _depthwise_unit(
    config: InvertedConfig, channels: int, activation: Activation | None, window: int, stride: int
) -> Unit:
    # Each channel has one input and one output, so all the fans equal the fan-in.
    init = config.init if config.init.fan == "none" else config.init.replace(fan="in")
    conv = DepthwiseConv(channels, window, init=init, stride=stride, padding=config.padding)
    return Unit(conv, config.norm, activation)
