"""ResNet (He et al., 2015), with the ResNet-D, squeeze-excitation and small-image variants."""

from typing import Annotated, Any, ClassVar, Literal

import jax
import numpy as np
import pydantic
from flax import nnx
from jax import Array

from seedbed.backbones.base import BackboneConfig, LayerPaths
from seedbed.backbones.stage import Stage
from seedbed.config import Share, setting
from seedbed.errors import ConfigError
from seedbed.nn import (
    Activation,
    BatchNorm,
    BatchNormConfig,
    Conv,
    Dense,
    Mode,
    Padding,
    Segment,
    VarianceScaling,
    activate,
    drop_path,
)
from seedbed.nn.batch_ensemble import BatchEnsembleConfig, repeated, split_layers
from seedbed.nn.initializers import truncated
from seedbed.nn.ops.dilation import dilated
from seedbed.nn.ops.windows import Sizes
from seedbed.nn.padded import without_padding
from seedbed.nn.pool import average_pool, max_pool

_BLOCKS_BY_DEPTH = {
    10: (1, 1, 1, 1),
    18: (2, 2, 2, 2),
    26: (3, 3, 3, 3),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
    200: (3, 24, 36, 3),
    270: (4, 29, 53, 4),
    350: (4, 36, 72, 4),
    420: (4, 44, 87, 4),
}

Layer = tuple[int, int | Sizes, int | Sizes]
"""A convolution's output channels, window and stride. One number stands for a square."""


class ResNetConfig(BackboneConfig):
    """The settings of a ResNet. Give either `depth` or `blocks`."""

    alternatives: ClassVar[tuple[str, ...]] = ("depth", "blocks")
    dimensions: ClassVar[int] = 2

    depth: Literal[10, 18, 26, 34, 50, 101, 152, 200, 270, 350, 420] | None = setting(
        "A standard depth, in place of `blocks`.", default=None
    )
    blocks: tuple[Annotated[int, pydantic.Field(gt=0, le=500)], ...] | None = setting(
        "The number of blocks in each stage, in place of `depth`.",
        default=None,
        max_length=8,
    )
    block: Literal["basic", "bottleneck"] | None = setting(
        "The type of block. If unset, it is bottleneck for a `depth` of 50 or more, and otherwise "
        "basic.",
        default=None,
    )
    width: int = setting(
        "The first stage's channels, which double with each stage.", default=64, ge=2, le=8192
    )
    stem_width: int | None = setting(
        "The stem's channels before it halves the image. If unset, it is `width`.",
        default=None,
        ge=2,
        le=8192,
    )
    stem: Literal["v0", "v1", "small"] = setting(
        "v0 is one 7x7 convolution and v1 is three 3x3 ones; both halve the image. small is one "
        "3x3 convolution with no stride.",
        default="v0",
    )
    stem_pool: Literal["max", "conv", "none"] | None = setting(
        "How the stem halves the image after its convolutions. If unset, it is max, or none for "
        "the small stem.",
        default=None,
    )
    shortcut: Literal["strided", "average_pool", "max_pool"] = setting(
        "How a shortcut halves the image: in its 1x1 convolution, or by pooling before it "
        "(average_pool is ResNet-D).",
        default="strided",
    )
    uniform_stages: bool = setting(
        "Give the first stage's first block a shortcut like the other stages', pooling included, "
        "although it keeps its size. Model Garden does.",
        default=False,
    )
    se_ratio: float = setting(
        "The ratio of squeeze-excitation's hidden width to its input width; 0 turns it off.",
        default=0.0,
        ge=0,
        le=1,
    )
    stochastic_depth: Share = setting(
        "The probability of skipping a block in the last stage. In stage i of n, counted from 0, "
        "it is multiplied by (i + 2) / (n + 1).",
        default=0.0,
    )
    activation: Activation = setting(
        "The activation function. gelu is the tanh form, and leaky_relu has a slope of 0.1.",
        default="relu",
    )
    padding: Padding = setting(
        "The padding of convolutions: symmetric (PyTorch, AXLearn) or same (TensorFlow). They "
        "differ at stride 2.",
        default="symmetric",
    )
    norm: BatchNormConfig = setting(
        "The settings of batch normalisation.", default=BatchNormConfig()
    )
    init: VarianceScaling = setting("The initialiser of the kernels.", default=VarianceScaling())
    zero_init_residual: bool = setting(
        "Initialise the scale of each block's last norm to 0, so that it starts as its shortcut.",
        default=False,
    )

    def build(self, input_channels: int, rngs: nnx.Rngs) -> "ResNet":
        return ResNet(self, input_channels)

    def build_for(self, image_shape: tuple[int, ...], rngs: nnx.Rngs) -> "ResNet":
        if len(image_shape) - 1 != self.dimensions:
            raise ConfigError("task.backbone: resnet is for images, and resnet3d for video.")
        return self.build(image_shape[-1], rngs)

    def layer_paths(self) -> LayerPaths:
        layers: LayerPaths = [("stem/",)]
        for index, size in enumerate(self.stage_sizes):
            layers += [(f"stage{index}/block{number}/",) for number in range(size)]
        return layers

    def conventions(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("activation", "padding", "shortcut")}
        return own | {"norm.epsilon": self.norm.epsilon, "stem_pool": self.pool}

    @property
    def pool(self) -> str:
        """The stem's pooling, with the default of `stem_pool` filled in."""
        return self.stem_pool or ("none" if self.stem == "small" else "max")

    @property
    def stage_sizes(self) -> tuple[int, ...]:
        """The number of blocks in each stage."""
        if self.depth:
            return _BLOCKS_BY_DEPTH[self.depth]
        return self.blocks or ()

    def block_layers(self, width: int, stride: int) -> list[Layer]:
        """Returns the convolutions of a block with this base width and stride."""
        if self.block == "bottleneck" or (self.block is None and (self.depth or 0) >= 50):
            return [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        return [(width, 3, stride), (width, 3, 1)]

    def layers_at(self, stage: int, number: int) -> list[Layer]:
        """Returns the convolutions of block `number` in `stage`."""
        return self.block_layers(self.width * 2**stage, 2 if stage > 0 and number == 0 else 1)

    def gates_itself(self, stage: int, number: int) -> bool:
        """Returns whether block `number` in `stage` has self-gating, which only video uses."""
        return False

    def dilation_at(self, stage: int, number: int) -> int:
        """Returns the distance between the taps of the 3x3 kernels of block `number` in `stage`."""
        return 1

    def stem_layers(self) -> list[Layer]:
        """Returns the convolutions of the stem."""
        width = self.stem_width or self.width
        layers: dict[str, list[Layer]] = {
            "v0": [(width, 7, 2)],
            "v1": [(width // 2, 3, 2), (width // 2, 3, 1), (width, 3, 1)],
            "small": [(width, 3, 1)],
        }
        return layers[self.stem]

    def pool_shape(self) -> tuple[Sizes, Sizes]:
        """Returns the window and the strides of the stem's pooling."""
        return (3, 3), (2, 2)


class ResNet(nnx.Module):
    """A stem followed by stages of residual blocks, for images or video."""

    def __init__(self, config: ResNetConfig, input_channels: int) -> None:
        self.stem = Stem(config, input_channels)
        channels = self.stem.outputs
        sizes = config.stage_sizes
        self.channels = {self.stem.level: channels}
        levels = []
        for index, size in enumerate(sizes):
            drop_rate = config.stochastic_depth * (index + 2) / (len(sizes) + 1)
            blocks = []
            for number in range(size):
                layers = config.layers_at(index, number)
                gates = config.gates_itself(index, number)
                dilation = config.dilation_at(index, number)
                block = Block(config, channels, layers, drop_rate, number == 0, gates, dilation)
                blocks.append(block)
                channels = layers[-1][0]
            setattr(self, f"stage{index}", Stage(blocks))
            levels.append(max(self.channels) + blocks[0].halves_image)
            self.channels[levels[-1]] = channels
        self.stage_levels = tuple(levels)
        self.members = 1

    def split_into_members(self, config: BatchEnsembleConfig) -> None:
        """Makes it a BatchEnsemble in every convolution. The members share the norms."""
        parts = [part for _, part in nnx.iter_graph(self) if isinstance(part, nnx.Module)]
        if any(isinstance(part, ConvStack) and part.dilation > 1 for part in parts):
            raise ConfigError("task.batch_ensemble cannot split a dilated ResNet. Use resnet.")
        if config.blocks or config.attention:
            raise ConfigError(
                "task.batch_ensemble: blocks and attention are for a ViT. Unset them, since all "
                "convolutions of a ResNet differ by member."
            )
        self.members = config.members
        for part in parts:
            split_layers(part, config, *(n for n, x in vars(part).items() if isinstance(x, Conv)))

    def __call__(self, images: Array, mode: Mode) -> dict[int, Array]:
        if self.members > 1:
            images, mode = repeated(images, mode, self.members)
        x = self.stem(images, mode)
        features = {self.stem.level: x}
        for index, level in enumerate(self.stage_levels):
            name = f"stage{index}"
            x = features[level] = getattr(self, name)(x, mode.fork(name))
        return features


class ConvStack(Segment):
    """Convolutions, each followed by a norm, with activations between them but not at the end."""

    def __init__(
        self,
        config: ResNetConfig,
        channels: int,
        layers: list[Layer],
        last_scale: float = 1,
        dilation: int = 1,
    ) -> None:
        self.config = config
        self.dilation = dilation
        self.size = len(layers)
        for number, (outputs, window, stride) in enumerate(layers, 1):
            scale = last_scale if number == len(layers) else 1
            setattr(self, f"conv{number}", _conv(config, channels, outputs, window, stride))
            setattr(self, f"norm{number}", BatchNorm(outputs, config.norm, scale))
            channels = outputs

    def convolve(self, x: Array, mode: Mode, activates_last: bool = False) -> Array:
        """Applies conv1, norm1, the activation, conv2, norm2 and so on."""
        for number in range(1, self.size + 1):
            conv = getattr(self, f"conv{number}")
            if conv.kernel.shape[0] > 1:
                x = dilated(conv, without_padding(x, mode), self.dilation)
            else:
                x = conv(x)
            activation = self.config.activation if activates_last or number < self.size else None
            x = getattr(self, f"norm{number}")(x, mode, activation)
        return x


class Stem(ConvStack):
    """The first convolutions and pooling, which reduce the image to feature level `level`."""

    def __init__(self, config: ResNetConfig, channels: int) -> None:
        layers = config.stem_layers()
        self.pool = config.pool
        self.level = 0 if config.stem == "small" else 1
        if self.pool != "none":
            self.level += 1
        if self.pool == "conv":
            layers.append((config.width, *config.pool_shape()))
        self.outputs = layers[-1][0]
        super().__init__(config, channels, layers)

    def forward(self, x: Array, mode: Mode) -> Array:
        config = self.config
        x = self.convolve(x, mode, activates_last=True)
        if self.pool != "max":
            return x
        return max_pool(without_padding(x, mode), *config.pool_shape(), config.padding)


class Block(ConvStack):
    """A residual block, with optional gating and stochastic depth."""

    def __init__(
        self,
        config: ResNetConfig,
        channels: int,
        layers: list[Layer],
        drop_rate: float,
        is_first: bool,
        gates_itself: bool = False,
        dilation: int = 1,
    ) -> None:
        super().__init__(config, channels, layers, 0 if config.zero_init_residual else 1, dilation)
        outputs = layers[-1][0]
        strides = [_sizes(stride, config) for *_, stride in layers]
        stride = tuple(np.prod(strides, axis=0).tolist())
        self.halves_image = stride[-1] > 1
        reshapes = max(stride) > 1 or outputs != channels or (is_first and config.uniform_stages)
        self.shortcut = Shortcut(config, channels, outputs, stride) if reshapes else None
        self.self_gate = Dense(outputs, outputs, truncated(0.01)) if gates_itself else None
        self.gate = SqueezeExcitation(config, outputs) if config.se_ratio else None
        self.drop_rate = drop_rate

    def forward(self, x: Array, mode: Mode) -> Array:
        branch = self.convolve(x, mode)
        if self.self_gate is not None:
            branch *= jax.nn.sigmoid(self.self_gate(_spatial_mean(branch)))
        if self.gate is not None:
            branch = self.gate(branch)
        if self.shortcut is not None:
            x = self.shortcut(x, mode)
        return activate(self.config.activation, x + drop_path(branch, self.drop_rate, mode))


class Shortcut(nnx.Module):
    """Projects a block's input to the shape of its output."""

    def __init__(
        self, config: ResNetConfig, inputs: int, outputs: int, stride: int | Sizes
    ) -> None:
        self.strides = _sizes(stride, config)
        pools = config.shortcut != "strided" and (max(self.strides) > 1 or config.uniform_stages)
        self.pool = config.shortcut if pools else None
        self.conv = _conv(config, inputs, outputs, 1, 1 if self.pool else stride)
        self.norm = BatchNorm(outputs, config.norm)

    def __call__(self, x: Array, mode: Mode) -> Array:
        if self.pool:
            pool = average_pool if self.pool == "average_pool" else max_pool
            x = pool(x, (*self.strides[:-2], 2, 2), self.strides, "same")
        return self.norm(self.conv(x), mode)


class SqueezeExcitation(nnx.Module):
    """Scales each channel by a gate that is computed from the means of all channels."""

    def __init__(self, config: ResNetConfig, channels: int) -> None:
        hidden = max(1, int(channels * config.se_ratio))
        self.reduce = Dense(channels, hidden, config.init)
        self.expand = Dense(hidden, channels, config.init)

    def __call__(self, x: Array) -> Array:
        return x * jax.nn.sigmoid(self.expand(jax.nn.relu(self.reduce(_spatial_mean(x)))))


def _spatial_mean(x: Array) -> Array:
    return x.mean(tuple(range(1, x.ndim - 1)), keepdims=True)


def _sizes(size: int | Sizes, config: ResNetConfig) -> Sizes:
    """Expands one number to a square, with a size of 1 in time for video."""
    return (*[1] * (config.dimensions - 2), size, size) if isinstance(size, int) else size


def _conv(
    config: ResNetConfig, inputs: int, outputs: int, window: int | Sizes, stride: int | Sizes
) -> Conv:
    window, stride = _sizes(window, config), _sizes(stride, config)
    return Conv(inputs, outputs, window, init=config.init, stride=stride, padding=config.padding)
