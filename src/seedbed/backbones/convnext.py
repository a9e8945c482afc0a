"""ConvNeXt (Liu et al., 2022) and ConvNeXt V2 (Woo et al., 2023)."""

from typing import Annotated, Any

import jax
import jax.numpy as jnp
import pydantic
from flax import nnx
from jax import Array
from jaxtyping import Float

from seedbed.backbones.base import BackboneConfig, LayerPaths
from seedbed.backbones.stage import Stage
from seedbed.config import Share, setting
from seedbed.errors import ConfigError
from seedbed.nn import (
    Constant,
    Dense,
    DepthwiseConv,
    LayerNorm,
    LayerScale,
    Mode,
    PatchConv,
    Segment,
    VarianceScaling,
    activate,
    drop_path,
    parameter,
)
from seedbed.nn.initializers import normal

_FIRST_LEVEL = 2
_WINDOW = 7
_EXPANSION = 4

Maps = Float[Array, "batch h w channels"]


class ConvNextConfig(BackboneConfig):
    """The settings of a ConvNeXt. The defaults give ConvNeXt-T."""

    blocks: tuple[Annotated[int, pydantic.Field(gt=0, le=500)], ...] = setting(
        "The number of blocks in each stage. The first stage has a stride of 4 pixels, and each "
        "later one halves the image.",
        default=(3, 3, 9, 3),
        min_length=1,
        max_length=8,
    )
    width: int = setting(
        "The first stage's channels, which double with each stage.", default=96, ge=2, le=8192
    )
    layer_scale: float | None = setting(
        "The initial value of a learned scale on each block's branch. V2 has none.",
        default=1e-6,
        gt=0,
    )
    response_norm: bool = setting(
        "Apply global response normalisation inside each block, as V2 does.", default=False
    )
    norm_epsilon: float = setting(
        "A constant added to the variance in each layer norm.", default=1e-6, gt=0
    )
    stochastic_depth: Share = setting(
        "The probability of skipping the last block. It rises evenly from 0 in the first.",
        default=0.0,
    )
    init: VarianceScaling = setting("The initialiser of the kernels.", default=normal(0.02))

    def build(self, input_channels: int, rngs: nnx.Rngs) -> "ConvNext":
        return ConvNext(self, input_channels)

    def build_for(self, image_shape: tuple[int, ...], rngs: nnx.Rngs) -> "ConvNext":
        self._check_input(image_shape)
        return self.build(image_shape[-1], rngs)

    def build_for_classifier(self, image_shape: tuple[int, ...], rngs: nnx.Rngs) -> "ConvNext":
        self._check_input(image_shape)
        return PooledConvNext(self, image_shape[-1])

    def layer_paths(self) -> LayerPaths:
        layers: LayerPaths = [("stem/",)]
        for index, size in enumerate(self.blocks):
            layers += [(f"stage{index}/block{number}/",) for number in range(size)]
            layers[-size] += (f"stage{index}/down/",)
        layers[-1] += ("top/",)
        return layers

    def conventions(self) -> dict[str, Any]:
        return {"norm_epsilon": self.norm_epsilon}

    def _check_input(self, image_shape: tuple[int, ...]) -> None:
        if len(image_shape) != 3:
            raise ConfigError("task.backbone: convnext is for images, and resnet3d for video.")
        rows, columns, _ = image_shape
        stride = 2 ** (_FIRST_LEVEL + len(self.blocks) - 1)
        if min(rows, columns) < stride:
            raise ConfigError(
                f"Images of {rows} x {columns} are smaller than this ConvNeXt's stride. Set "
                f"task.image.size to {stride} or more."
            )


class ConvNext(nnx.Module):
    """A stem that cuts the image into patches, followed by stages of residual blocks."""

    def __init__(self, config: ConvNextConfig, input_channels: int) -> None:
        self.config = config
        self.stem = Stem(config, input_channels)
        self.channels = {}
        for index in range(len(config.blocks)):
            setattr(self, f"stage{index}", HalvingStage(config, index))
            self.channels[_FIRST_LEVEL + index] = config.width * 2**index

    def __call__(self, images: Array, mode: Mode) -> dict[int, Array]:
        """Returns each stage's output, normalised over its channels.

        The blocks leave their sum unnormalised, and in trained models its size differs widely
        between the stages. A neck that added them would see mostly the largest.
        """
        features = {}
        for level, x in self.stage_outputs(images, mode).items():
            wide = x.astype(jnp.float32)
            centred = wide - wide.mean(-1, keepdims=True)
            variance = jnp.square(centred).mean(-1, keepdims=True) + self.config.norm_epsilon
            features[level] = (centred * jax.lax.rsqrt(variance)).astype(x.dtype)
        return features

    def stage_outputs(self, images: Array, mode: Mode) -> dict[int, Array]:
        """Returns each stage's output as it is, by level."""
        x = self.stem(images, mode)
        features = {}
        for index in range(len(self.config.blocks)):
            name = f"stage{index}"
            x = features[_FIRST_LEVEL + index] = getattr(self, name)(x, mode.fork(name))
        return features


class PooledConvNext(ConvNext):
    """A ConvNeXt for a classifier, with a layer norm after the pooling."""

    def __init__(self, config: ConvNextConfig, input_channels: int) -> None:
        super().__init__(config, input_channels)
        self.pooled_channels = self.channels[max(self.channels)]
        self.top = Top(config, self.pooled_channels)

    def pooled(self, images: Array, mode: Mode) -> Float[Array, "batch channels"]:
        """Returns the normalised mean of the last stage's output."""
        return self.top(self.stage_outputs(images, mode)[max(self.channels)])


class Top(nnx.Module):
    """Takes the mean of a map, and normalises it."""

    def __init__(self, config: ConvNextConfig, channels: int) -> None:
        self.norm = LayerNorm(channels, config.norm_epsilon)

    def __call__(self, x: Maps) -> Float[Array, "batch channels"]:
        return self.norm(x.mean((1, 2)))


class Stem(Segment):
    """Embeds patches of 4 x 4 pixels, and normalises them."""

    def __init__(self, config: ConvNextConfig, input_channels: int) -> None:
        self.conv = PatchConv(2**_FIRST_LEVEL, input_channels, config.width, config.init)
        self.norm = LayerNorm(config.width, config.norm_epsilon)

    def forward(self, x: Array, mode: Mode) -> Array:
        return self.norm(self.conv(x))


class HalvingStage(Stage):
    """A sequence of blocks. Every stage but the first begins by halving the image."""

    def __init__(self, config: ConvNextConfig, index: int) -> None:
        channels = config.width * 2**index
        first, last = sum(config.blocks[:index]), max(sum(config.blocks) - 1, 1)
        depths = ((first + number) / last for number in range(config.blocks[index]))
        super().__init__([Block(config, channels, config.stochastic_depth * x) for x in depths])
        self.down = Downsampling(config, channels) if index else None

    def __call__(self, x: Array, mode: Mode) -> Array:
        return super().__call__(x if self.down is None else self.down(x), mode)


class Downsampling(nnx.Module):
    """Normalises a map, and merges each 2 x 2 pixels into one with twice the channels."""

    def __init__(self, config: ConvNextConfig, outputs: int) -> None:
        self.norm = LayerNorm(outputs // 2, config.norm_epsilon)
        self.conv = PatchConv(2, outputs // 2, outputs, config.init)

    def __call__(self, x: Array) -> Array:
        return self.conv(self.norm(x))


class Block(Segment):
    """A residual block: a large depthwise convolution, a layer norm and an MLP."""

    def __init__(self, config: ConvNextConfig, channels: int, drop_rate: float) -> None:
        hidden = _EXPANSION * channels
        self.depthwise = DepthwiseConv(channels, _WINDOW, init=config.init, bias=True)
        self.norm = LayerNorm(channels, config.norm_epsilon)
        self.expand = Dense(channels, hidden, config.init)
        self.response_norm = ResponseNorm(hidden) if config.response_norm else None
        self.reduce = Dense(hidden, channels, config.init)
        self.layer_scale = LayerScale(channels, config.layer_scale) if config.layer_scale else None
        self.drop_rate = drop_rate

    def forward(self, x: Maps, mode: Mode) -> Maps:
        branch = activate("exact_gelu", self.expand(self.norm(self.depthwise(x))))
        if self.response_norm is not None:
            branch = self.response_norm(branch)
        branch = self.reduce(branch)
        if self.layer_scale is not None:
            branch = self.layer_scale(branch)
        return x + drop_path(branch, self.drop_rate, mode)


class ResponseNorm(nnx.Module):
    """Global response normalisation, which weighs each channel by its share of the map's energy."""

    def __init__(self, channels: int) -> None:
        self.scale = parameter((channels,), Constant(0), full_precision=True)
        self.bias = parameter((channels,), Constant(0), full_precision=True)

    def __call__(self, x: Maps) -> Maps:
        wide = x.astype(jnp.float32)
        # The constant keeps the gradient finite for a channel that is zero everywhere.
        lengths = jnp.sqrt(jnp.square(wide).sum((1, 2), keepdims=True) + 1e-20)
        shares = lengths / (lengths.mean(-1, keepdims=True) + 1e-6)
        return (wide * (1 + self.scale[...] * shares) + self.bias[...]).astype(x.dtype)
