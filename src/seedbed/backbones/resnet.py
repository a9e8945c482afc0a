"""ResNet (He et al., 2015), with the ResNet-D, squeeze-excitation and small-image variants."""

from typing import Annotated, Any, ClassVar, Literal

import jax
import numpy as np
import pydantic
from flax import nnx
from jax import Array

from seedbed.backbones.base import BackboneConfig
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
from seedbed.nn.initializers import truncated
from seedbed.nn.ops.windows import Sizes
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
        "Unset: bottleneck for a `depth` of 50 or more, otherwise basic.", default=None
    )
    width: int = setting(
        "The first stage's channels, which double with each stage.", default=64, ge=2, le=8192
    )
    stem_width: int | None = setting(
        "The stem's channels before it halves the image. Unset: `width`.",
        default=None,
        ge=2,
        le=8192,
    )
    stem: Literal["v0", "v1", "small"] = setting(
        "v0: one 7x7 convolution; v1: three 3x3; both halve the image. small: one 3x3, no stride.",
        default="v0",
    )
    stem_pool: Literal["max", "conv", "none"] | None = setting(
        "How the stem then halves the image. Unset: max, but none after the small stem.",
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
        "Squeeze-excitation's hidden width over its input's; 0 is off.", default=0.0, ge=0, le=1
    )
    stochastic_depth: Share = setting(
        "The last stage's chance to skip a block. Stage i of n, from 0, has (i + 2) / (n + 1) "
        "of it.",
        default=0.0,
    )
    activation: Activation = setting(
        "gelu is the tanh form, and leaky_relu has a slope of 0.1.", default="relu"
    )
    padding: Padding = setting(
        "symmetric (PyTorch, AXLearn) or same (TensorFlow); they differ at stride 2.",
        default="symmetric",
    )
    norm: BatchNormConfig = setting("Batch normalisation.", default=BatchNormConfig())
    init: VarianceScaling = setting("Initial kernels.", default=VarianceScaling())
    zero_init_residual: bool = setting(
        "Start each block as its shortcut, by a zero scale in its last norm.", default=False
    )

    def build(self, input_channels: int, rngs: nnx.Rngs) -> "ResNet":
        return ResNet(self, input_channels)

    def build_for(self, image_shape: tuple[int, ...], rngs: nnx.Rngs) -> "ResNet":
        if len(image_shape) - 1 != self.dimensions:
            raise ConfigError("task.backbone: resnet is for images, and resnet3d for video.")
        return self.build(image_shape[-1], rngs)

    def conventions(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("activation", "padding", "shortcut")}
        return own | {"norm.epsilon": self.norm.epsilon, "stem_pool": self.pool}

    @property
    def pool(self) -> str:
        return self.stem_pool or ("none" if self.stem == "small" else "max")

    @property
    def stage_sizes(self) -> tuple[int, ...]:
        return _BLOCKS_BY_DEPTH[self.depth] if self.depth else self.blocks or ()

    def block_layers(self, width: int, stride: int) -> list[Layer]:
        if self.block == "bottleneck" or (self.block is None and (self.depth or 0) >= 50):
            return [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        return [(width, 3, stride), (width, 3, 1)]

    def layers_at(self, stage: int, number: int) -> list[Layer]:
        return self.block_layers(self.width * 2**stage, 2 if stage > 0 and number == 0 else 1)

    def gates_itself(self, stage: int, number: int) -> bool:
        return False

    def stem_layers(self) -> list[Layer]:
        width = self.stem_width or self.width
        layers: dict[str, list[Layer]] = {
            "v0": [(width, 7, 2)],
            "v1": [(width // 2, 3, 2), (width // 2, 3, 1), (width, 3, 1)],
            "small": [(width, 3, 1)],
        }
        return layers[self.stem]

    def pool_shape(self) -> tuple[Sizes, Sizes]:
        """The window and the strides with which the stem halves the image."""
        return (3, 3), (2, 2)


class ResNet(nnx.Module):
    def __init__(self, config: ResNetConfig, input_channels: int) -> None:
        self.stem = Stem(config, input_channels)
        channels, sizes = self.stem.outputs, config.stage_sizes
        self.size, self.channels = len(sizes), {self.stem.level: channels}
        for index, size in enumerate(sizes):
            drop_rate = config.stochastic_depth * (index + 2) / (len(sizes) + 1)
            blocks = {}
            for number in range(size):
                layers, gates = config.layers_at(index, number), config.gates_itself(index, number)
                block = Block(config, channels, layers, drop_rate, number == 0, gates)
                blocks[f"block{number}"] = block
                channels = layers[-1][0]
            setattr(self, f"stage{index}", Stage(blocks))
            self.channels[self.stem.level + index] = channels

    def __call__(self, images: Array, mode: Mode) -> dict[int, Array]:
        x = self.stem(images, mode)
        features = {self.stem.level: x}
        for index in range(self.size):
            name = f"stage{index}"
            x = features[self.stem.level + index] = getattr(self, name)(x, mode.fork(name))
        return features


class Stage(nnx.Module):
    def __init__(self, blocks: dict[str, "Block"]) -> None:
        self.names = tuple(blocks)
        for name, block in blocks.items():
            setattr(self, name, block)

    def __call__(self, x: Array, mode: Mode) -> Array:
        for name in self.names:
            x = getattr(self, name)(x, mode.fork(name))
        return x


class ConvStack(Segment):
    """conv1, norm1, activation, conv2, norm2 and so on, with no activation at the end."""

    def __init__(
        self, config: ResNetConfig, channels: int, layers: list[Layer], last_scale: float = 1
    ) -> None:
        self.config = config
        self.size = len(layers)
        for number, (outputs, window, stride) in enumerate(layers, 1):
            scale = last_scale if number == len(layers) else 1
            setattr(self, f"conv{number}", _conv(config, channels, outputs, window, stride))
            setattr(self, f"norm{number}", BatchNorm(outputs, config.norm, scale))
            channels = outputs

    def convolve(self, x: Array, mode: Mode) -> Array:
        for number in range(1, self.size + 1):
            if number > 1:
                x = activate(self.config.activation, x)
            x = getattr(self, f"norm{number}")(getattr(self, f"conv{number}")(x), mode)
        return x


class Stem(ConvStack):
    def __init__(self, config: ResNetConfig, channels: int) -> None:
        layers, self.pool = config.stem_layers(), config.pool
        self.level = (config.stem != "small") + (self.pool != "none")
        if self.pool == "conv":
            layers.append((config.width, *config.pool_shape()))
        self.outputs = layers[-1][0]
        super().__init__(config, channels, layers)

    def forward(self, x: Array, mode: Mode) -> Array:
        config = self.config
        x = activate(config.activation, self.convolve(x, mode))
        return max_pool(x, *config.pool_shape(), config.padding) if self.pool == "max" else x


class Block(ConvStack):
    def __init__(
        self,
        config: ResNetConfig,
        channels: int,
        layers: list[Layer],
        drop_rate: float,
        is_first: bool,
        gates_itself: bool = False,
    ) -> None:
        super().__init__(config, channels, layers, 0 if config.zero_init_residual else 1)
        outputs, strides = layers[-1][0], [_sizes(stride, config) for *_, stride in layers]
        stride = tuple(np.prod(strides, axis=0).tolist())
        reshapes = max(stride) > 1 or outputs != channels or (is_first and config.uniform_stages)
        self.shortcut = Shortcut(config, channels, outputs, stride) if reshapes else None
        self.self_gate = Dense(outputs, outputs, truncated(0.01)) if gates_itself else None
        self.gate = SqueezeExcitation(config, outputs) if config.se_ratio else None
        self.drop_rate = drop_rate

    def forward(self, x: Array, mode: Mode) -> Array:
        branch = self.convolve(x, mode)
        if self.self_gate is not None:
            branch *= jax.nn.sigmoid(self.self_gate(_summary(branch)))
        if self.gate is not None:
            branch = self.gate(branch)
        if self.shortcut is not None:
            x = self.shortcut(x, mode)
        return activate(self.config.activation, x + drop_path(branch, self.drop_rate, mode))


class Shortcut(nnx.Module):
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
    def __init__(self, config: ResNetConfig, channels: int) -> None:
        hidden = max(1, int(channels * config.se_ratio))
        self.reduce = Dense(channels, hidden, config.init)
        self.expand = Dense(hidden, channels, config.init)

    def __call__(self, x: Array) -> Array:
        return x * jax.nn.sigmoid(self.expand(jax.nn.relu(self.reduce(_summary(x)))))


def _summary(x: Array) -> Array:
    return x.mean(tuple(range(1, x.ndim - 1)), keepdims=True)


def _sizes(size: int | Sizes, config: ResNetConfig) -> Sizes:
    """A square's side, in a model of video, leaves time alone."""
    return (*[1] * (config.dimensions - 2), size, size) if isinstance(size, int) else size


def _conv(
    config: ResNetConfig, inputs: int, outputs: int, window: int | Sizes, stride: int | Sizes
) -> Conv:
    window, stride = _sizes(window, config), _sizes(stride, config)
    return Conv(inputs, outputs, window, init=config.init, stride=stride, padding=config.padding)
