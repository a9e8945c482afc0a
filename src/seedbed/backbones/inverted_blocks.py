"""The blocks and layers from which networks of inverted bottlenecks are built."""

from typing import NamedTuple

import jax
from flax import nnx
from jax import Array
from jaxtyping import Float

from seedbed.backbones.block_tables import BlockShape, Heads, round_channels
from seedbed.nn import (
    Activation,
    BatchNorm,
    BatchNormConfig,
    Conv,
    Dense,
    DepthwiseConv,
    LayerScale,
    Mode,
    Padding,
    Segment,
    VarianceScaling,
    activate,
    drop_path,
)
from seedbed.nn.activations import hard_sigmoid
from seedbed.nn.initializers import GLOROT
from seedbed.nn.ops.attention import attend_reference

_INITIAL_LAYER_SCALE = 1e-5


class Style(NamedTuple):
    """What all the layers of a network have in common."""

    activation: Activation
    padding: Padding
    norm: BatchNormConfig
    init: VarianceScaling
    depthwise_init: VarianceScaling
    hard_gates: bool = False
    gate_activation: Activation | None = None

    def conv(
        self,
        inputs: int,
        outputs: int,
        activation: Activation | None,
        window: int = 1,
        stride: int = 1,
    ) -> "Unit":
        """Returns a full convolution with its norm."""
        square = (window, window)
        conv = Conv(inputs, outputs, square, init=self.init, stride=stride, padding=self.padding)
        return Unit(conv, self.norm, activation)

    def depthwise(
        self, channels: int, activation: Activation | None, window: int, stride: int
    ) -> "Unit":
        """Returns a depthwise convolution with its norm."""
        conv = DepthwiseConv(
            channels, window, init=self.depthwise_init, stride=stride, padding=self.padding
        )
        return Unit(conv, self.norm, activation)


class Unit(nnx.Module):
    """A convolution, a batch norm and optionally an activation."""

    def __init__(
        self, conv: Conv | DepthwiseConv, norm: BatchNormConfig, activation: Activation | None
    ) -> None:
        self.conv = conv
        self.norm = BatchNorm(conv.kernel.shape[-1], norm)
        self.activation = activation

    def __call__(self, x: Array, mode: Mode) -> Array:
        return self.norm(self.conv(x), mode, self.activation)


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

    def __init__(self, style: Style, inputs: int, outputs: int) -> None:
        self.unit = style.conv(inputs, outputs, style.activation, window=3, stride=2)

    def forward(self, x: Array, mode: Mode) -> Array:
        return self.unit(x, mode)


class Block(Segment):
    """A block of any `Kind`. It adds its input to its output if the two have the same shape."""

    def __init__(self, style: Style, shape: BlockShape, drop_rate: float) -> None:
        row = shape.row
        layers = _block_layers(style, shape)
        self.names = tuple(layers)
        for name, layer in layers.items():
            setattr(self, name, layer)
        self.layer_scale = (
            LayerScale(shape.outputs, _INITIAL_LAYER_SCALE) if row.layer_scale else None
        )
        keeps_shape = shape.stride == 1 and shape.inputs == shape.outputs
        has_shortcut = row.shortcut and row.kind not in ("conv", "plain_separable")
        self.is_residual = keeps_shape and has_shortcut
        self.drop_rate = drop_rate

    def forward(self, x: Array, mode: Mode) -> Array:
        branch = x
        for name in self.names:
            branch = getattr(self, name)(branch, mode)
        if self.layer_scale is not None:
            branch = self.layer_scale(branch)
        return x + drop_path(branch, self.drop_rate, mode) if self.is_residual else branch


class SqueezeExcitation(nnx.Module):
    """Scales each channel by a gate that is computed from the means of all channels."""

    def __init__(self, style: Style, shape: BlockShape, activation: Activation) -> None:
        self.reduce = Dense(shape.hidden, shape.gate_width, style.init)
        self.expand = Dense(shape.gate_width, shape.hidden, style.init)
        self.is_hard = style.hard_gates
        self.activation: Activation = style.gate_activation or activation
        if self.is_hard:
            self.activation = "relu"

    def __call__(self, x: Array, mode: Mode) -> Array:
        logits = self.expand(activate(self.activation, self.reduce(x.mean((1, 2), keepdims=True))))
        return x * (hard_sigmoid(logits) if self.is_hard else jax.nn.sigmoid(logits))


class MultiQueryAttention(nnx.Module):
    """MobileNetV4's attention between the positions of a map, with one key and value for all heads.

    As in the authors' code, it starts from Glorot's initialiser, and the norms that follow the
    shrinking of keys and values have Keras's default constants.
    """

    def __init__(self, style: Style, channels: int, heads: Heads) -> None:
        def projection(inputs: int, outputs: int) -> Conv:
            return Conv(inputs, outputs, (1, 1), init=GLOROT)

        self.heads = heads
        if heads.key_stride > 1:
            norm = style.norm.replace(momentum=0.99, epsilon=1e-3)
            own = style._replace(norm=norm, depthwise_init=GLOROT)
            self.shrink_key = own.depthwise(channels, None, 3, heads.key_stride)
            self.shrink_value = own.depthwise(channels, None, 3, heads.key_stride)
        self.query = projection(channels, heads.number * heads.depth)
        self.key = projection(channels, heads.depth)
        self.value = projection(channels, heads.depth)
        self.out = projection(heads.number * heads.depth, channels)

    def __call__(
        self, x: Float[Array, "batch h w channels"], mode: Mode
    ) -> Float[Array, "batch h w channels"]:
        keys = values = x
        if self.heads.key_stride > 1:
            keys, values = self.shrink_key(x, mode), self.shrink_value(x, mode)
        # Heads that share their keys are just more queries of a single head.
        one_head = (len(x), -1, 1, self.heads.depth)
        query = self.query(x).reshape(one_head)
        key = self.key(keys).reshape(one_head)
        value = self.value(values).reshape(one_head)
        attended = attend_reference(query, key, value, 0, mode)
        return self.out(attended.reshape(*x.shape[:3], -1))


def _block_layers(style: Style, shape: BlockShape) -> dict[str, nnx.Module]:
    """Returns a block's layers by name, in the order in which they are applied."""
    row, inputs, _, outputs, stride, _ = shape
    activation = row.activation or style.activation
    if row.kind in ("conv", "residual_conv"):
        return {"unit": style.conv(inputs, outputs, activation, row.window, stride)}
    if row.kind == "plain_separable":
        return {
            "depthwise": style.depthwise(inputs, activation, row.window, stride),
            "project": style.conv(inputs, outputs, activation),
        }
    if row.kind == "tucker":
        narrow = round_channels(inputs * row.compression[0], may_shrink_to=0)
        core = round_channels(outputs * row.compression[1], may_shrink_to=0)
        return {
            "reduce": style.conv(inputs, narrow, activation),
            "core": style.conv(narrow, core, activation, row.window, stride),
            "project": style.conv(core, outputs, None),
        }
    if row.heads:
        return {
            "norm": BatchNorm(inputs, style.norm),
            "attention": MultiQueryAttention(style, inputs, row.heads),
        }
    return _bottleneck_layers(style, shape, activation)


def _bottleneck_layers(
    style: Style, shape: BlockShape, activation: Activation
) -> dict[str, nnx.Module]:
    row, inputs, hidden, outputs, stride, gate_width = shape
    layers: dict[str, nnx.Module] = {}
    if row.start_window:
        start_stride = 1 if row.window else stride
        layers["start"] = style.depthwise(inputs, None, row.start_window, start_stride)
    if row.kind == "fused":
        layers["expand"] = style.conv(inputs, hidden, activation, row.window, stride)
    elif row.kind == "inverted":
        layers["expand"] = style.conv(inputs, hidden, activation)
    if row.kind != "fused" and row.window:
        layers["depthwise"] = style.depthwise(hidden, activation, row.window, stride)
    if gate_width:
        layers["gate"] = SqueezeExcitation(style, shape, activation)
    layers["project"] = style.conv(hidden, outputs, None)
    return layers
