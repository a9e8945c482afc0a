"""The Vision Transformer (Dosovitskiy et al., 2020), with the additions of DeiT and DINOv2."""

import math
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import pydantic
from flax import nnx
from jax import Array
from jaxtyping import Float

from seedbed.backbones.base import BackboneConfig, LayerPaths
from seedbed.config import Config, Share, setting
from seedbed.errors import ConfigError
from seedbed.nn import (
    Activation,
    Constant,
    Dense,
    LayerNorm,
    LayerScale,
    Mode,
    PatchConv,
    Segment,
    VarianceScaling,
    activate,
    drop_path,
    dropout,
    parameter,
)
from seedbed.nn.attention import SelfAttention
from seedbed.nn.batch_ensemble import BatchEnsembleConfig, repeated, split_layers
from seedbed.nn.initializers import GLOROT, LECUN

MAX_PATCHES = 2**16

Tokens = Float[Array, "batch tokens width"]
_Level = Annotated[int, pydantic.Field(ge=1, le=8)]


class Sizes(NamedTuple):
    """The dimensions of a transformer encoder."""

    width: int
    depth: int
    heads: int
    mlp_width: int


_SIZES = {
    "Ti": Sizes(192, 12, 3, 768),
    "S": Sizes(384, 12, 6, 1536),
    "B": Sizes(768, 12, 12, 3072),
    "L": Sizes(1024, 24, 16, 4096),
    "H": Sizes(1280, 32, 16, 5120),
}
_POSITIONS = VarianceScaling(scale=0.02**2, fan="none")


class VitInit(Config):
    """The initialisers of a Vision Transformer's kernels."""

    embedding: VarianceScaling = setting(
        "The initialiser of the patch embedding and the representation layer.", default=LECUN
    )
    attention: VarianceScaling = setting(
        "The initialiser of the query, key and value projections.", default=GLOROT
    )
    projection: VarianceScaling = setting(
        "The initialiser of attention's output projection.", default=GLOROT
    )
    mlp: VarianceScaling = setting("The initialiser of both layers of each MLP.", default=GLOROT)


class VitConfig(BackboneConfig):
    """The settings of a Vision Transformer. The defaults give ViT-B/16."""

    detector_settings: ClassVar[tuple[str, ...]] = ("levels",)

    size: Literal["Ti", "S", "B", "L", "H"] = setting(
        "The standard model that gives the defaults of `width`, `depth`, `heads` and `mlp_width`.",
        default="B",
    )
    width: int | None = setting("The number of channels per token.", default=None, gt=0, le=2**15)
    depth: int | None = setting("The number of blocks.", default=None, gt=0, le=500)
    heads: int | None = setting(
        "The number of attention heads, which must divide the width.", default=None, gt=0
    )
    mlp_width: int | None = setting(
        "The hidden width of each block's MLP.", default=None, gt=0, le=2**17
    )
    patch: int = setting(
        "The side of a patch, in pixels. Pixels past the last whole patch are ignored.",
        default=16,
        gt=0,
    )
    pooling: Literal["token", "mean", "token_and_mean", "two_tokens"] = setting(
        "What a classifier reads: a class token, the patches' mean, both side by side (DINOv2), "
        "or the class token beside the first register (a distilled DeiT).",
        default="token",
    )
    registers: int = setting(
        "The number of further learned tokens, which have no position.", default=0, ge=0, le=1024
    )
    layer_scale: float | None = setting(
        "The initial value of a learned scale on each branch, as in DeiT III and DINOv2.",
        default=None,
        gt=0,
    )
    gated_mlp: bool = setting(
        "Multiply each MLP's activations by a second projection. With swish, this is SwiGLU.",
        default=False,
    )
    levels: tuple[_Level, _Level] | None = setting(
        "The lowest and highest feature level for a detector, each resampled from the map of "
        "patches. If unset, that map is the only level. A classifier reads the tokens instead.",
        default=None,
    )
    representation: int | None = setting(
        "The width of a tanh layer after the pooling.", default=None, gt=0, le=2**17
    )
    activation: Activation = setting(
        "The activation function. gelu is the tanh form; Hugging Face's models have exact_gelu.",
        default="gelu",
    )
    norm_epsilon: float = setting(
        "A constant added to the variance in each layer norm.", default=1e-6, gt=0
    )
    dropout: Share = setting(
        "The dropout rate after the embedding and after each MLP.", default=0.0
    )
    hidden_dropout: Share | None = setting(
        "The dropout rate inside each MLP. If unset, it is `dropout`.", default=None
    )
    projection_dropout: Share | None = setting(
        "The dropout rate after attention. If unset, it is `dropout`.", default=None
    )
    attention_dropout: Share = setting("The dropout rate of the attention weights.", default=0.0)
    stochastic_depth: Share = setting(
        "The probability of skipping each branch of the last block. In block i of n, counted from "
        "1, it is multiplied by i / n.",
        default=0.0,
    )
    fused_attention: bool = setting(
        "Use cuDNN's kernel where it applies: on a recent NVIDIA GPU, in half precision, with no "
        "`attention_dropout`.",
        default=True,
    )
    init: VitInit = setting("The initialisers of the kernels.", default=VitInit())

    def build(self, input_channels: int, rngs: nnx.Rngs) -> "Vit":
        return self.build_for((224, 224, input_channels), rngs)

    def build_for(self, image_shape: tuple[int, ...], rngs: nnx.Rngs) -> "Vit":
        if len(image_shape) != 3:
            raise ConfigError("task.backbone: vit is for images, and resnet3d for video.")
        rows, columns, channels = image_shape
        patches = (rows // self.patch) * (columns // self.patch)
        if not 1 <= patches <= MAX_PATCHES:
            raise ConfigError(
                f"Images of {rows} x {columns} hold {patches:,} patches of {self.patch} px, and a "
                f"ViT takes 1 to {MAX_PATCHES:,}. Change task.image.size or task.backbone.patch."
            )
        return Vit(self, channels, patches)

    def layer_paths(self) -> LayerPaths:
        layers: LayerPaths = [("embedding/", "token", "registers", "positions")]
        layers += [(f"block{index}/",) for index in range(self.sizes.depth)]
        layers[-1] += ("norm/", "representation/")
        return layers

    def conventions(self) -> dict[str, Any]:
        own = {"activation": self.activation, "norm_epsilon": self.norm_epsilon}
        return own | {"heads": self.sizes.heads}

    @property
    def sizes(self) -> Sizes:
        """The model's dimensions: the stated ones, and otherwise those of `size`."""
        standard = _SIZES[self.size]._asdict()
        return Sizes(**{name: getattr(self, name) or default for name, default in standard.items()})

    def inert_settings(self) -> dict[str, str]:
        is_replaced = all(getattr(self, name) for name in Sizes._fields)
        return {"size": "width, depth, heads and mlp_width are all set"} if is_replaced else {}

    @pydantic.model_validator(mode="after")
    def _heads_share_the_width(self) -> Self:
        width, _, heads, _ = self.sizes
        if width % heads:
            raise ValueError(f"{heads} heads cannot share a width of {width}. Set heads too.")
        return self

    @pydantic.model_validator(mode="after")
    def _levels_ascend(self) -> Self:
        if self.levels and self.levels[0] > self.levels[1]:
            raise ValueError("give the lower of the levels first.")
        return self

    @pydantic.model_validator(mode="after")
    def _pooled_tokens_exist(self) -> Self:
        if self.pooling == "two_tokens" and not self.registers:
            raise ValueError("two_tokens pools the first register. Set registers to 1 or more.")
        return self


class Vit(nnx.Module):
    """A transformer encoder over the patches of an image."""

    def __init__(self, config: VitConfig, input_channels: int, patches: int) -> None:
        self.config = config
        self.depth = config.sizes.depth
        width = config.sizes.width
        has_token = config.pooling != "mean"
        init = config.init.embedding
        self.embedding = PatchConv(config.patch, input_channels, width, init)
        self.token = parameter((width,), Constant(0)) if has_token else None
        self.registers = (
            parameter((config.registers, width), _POSITIONS) if config.registers else None
        )
        self.first_patch = int(has_token) + config.registers
        tokens = patches + 1 if has_token else patches
        self.positions = parameter((tokens, width), _POSITIONS)
        for index in range(self.depth):
            drop_rate = config.stochastic_depth * (index + 1) / self.depth
            setattr(self, f"block{index}", Block(config, drop_rate))
        self.norm = LayerNorm(width, config.norm_epsilon)
        pooled_width = width if config.pooling in ("token", "mean") else 2 * width
        self.pooled_channels = config.representation or pooled_width
        self.representation = (
            Dense(pooled_width, self.pooled_channels, init) if config.representation else None
        )
        low, high = config.levels or (round(math.log2(config.patch)),) * 2
        self.channels = dict.fromkeys(range(low, high + 1), width)
        self.members, self.first_member_block = 1, 0

    def split_into_members(self, config: BatchEnsembleConfig) -> None:
        """Makes it a BatchEnsemble, whose members share the blocks before the first of theirs."""
        blocks = config.blocks or range((self.depth - 1) % 2, self.depth, 2)
        if max(blocks) >= self.depth:
            raise ConfigError(
                f"task.batch_ensemble.blocks names block {max(blocks)}, but the ViT's blocks are "
                f"0 to {self.depth - 1}. Name some of those, or unset it."
            )
        self.members, self.first_member_block = config.members, min(blocks)
        for index in set(blocks):
            block = getattr(self, f"block{index}")
            split_layers(block, config, "expand", "reduce")
            if config.attention:
                split_layers(block.attention, config, "query", "key", "value", "out")
        if config.representation and self.representation is not None:
            split_layers(self, config, "representation")

    def __call__(self, images: Array, mode: Mode) -> dict[int, Array]:
        """Returns the patch tokens as a map at each of `levels`, or else at the nearest level."""
        patch, size = self.config.patch, images.shape[1:3]
        patches = self.encode(images, mode)[:, self.first_patch :]
        grid = patches.reshape(len(images), size[0] // patch, size[1] // patch, -1)
        if self.config.levels is None:
            return dict.fromkeys(self.channels, grid)
        return {level: _resampled(grid, size, patch, 2**level) for level in self.channels}

    def pooled(self, images: Array, mode: Mode) -> Float[Array, "rows channels"]:
        """Returns the tokens that `pooling` names, after the representation layer if any."""
        tokens = self.encode(images, mode)
        match self.config.pooling:
            case "token":
                x = tokens[:, 0]
            case "mean":
                x = tokens[:, self.first_patch :].mean(1)
            case "token_and_mean":
                x = jnp.concatenate([tokens[:, 0], tokens[:, self.first_patch :].mean(1)], -1)
            case "two_tokens":
                x = tokens[:, :2].reshape(len(tokens), -1)
        return x if self.representation is None else jnp.tanh(self.representation(x))

    def encode(self, images: Float[Array, "images h w channels"], mode: Mode) -> Tokens:
        """Returns the final tokens: the class token and the registers if any, then the patches."""
        x = self.embedding(images)
        x = x.reshape(len(x), -1, x.shape[-1])
        if self.token is not None:
            token = jnp.broadcast_to(self.token[...].astype(x.dtype), x[:, :1].shape)
            x = jnp.concatenate([token, x], 1)
        x += self.positions[...].astype(x.dtype)
        if self.registers is not None:
            registers = jnp.tile(self.registers[...].astype(x.dtype), (len(x), 1, 1))
            place = self.first_patch - self.config.registers
            x = jnp.concatenate([x[:, :place], registers, x[:, place:]], 1)
        x = dropout(x, self.config.dropout, mode)
        for index in range(self.depth):
            if self.members > 1 and index == self.first_member_block:
                x, mode = repeated(x, mode, self.members)
            name = f"block{index}"
            x = getattr(self, name)(x, mode.fork(name))
        return self.norm(x)


def _resampled(grid: Array, image_size: tuple[int, ...], patch: int, stride: int) -> Array:
    """Resamples a map of patches linearly, so that each of its cells covers `stride` pixels."""
    if patch == stride and not any(side % patch for side in image_size):
        return grid
    matrices = []
    for side in image_size:
        patch_centres = (np.arange(side // patch) + 0.5) * patch
        centres = (np.arange(math.ceil(side / stride)) + 0.5) * stride
        centres = centres.clip(patch_centres[0], patch_centres[-1])
        weights = np.maximum(max(patch, stride) - np.abs(centres[:, None] - patch_centres), 0)
        matrices.append((weights / weights.sum(1, keepdims=True)).astype(grid.dtype))
    return jnp.einsum("ih,jw,bhwc->bijc", *matrices, grid)


class Block(Segment):
    """A pre-norm transformer block: self-attention, and then an MLP."""

    def __init__(self, config: VitConfig, drop_rate: float) -> None:
        width, _, heads, hidden = config.sizes
        self.config = config
        self.drop_rate = drop_rate
        self.norm1, self.norm2 = (LayerNorm(width, config.norm_epsilon) for _ in range(2))
        self.attention = SelfAttention(
            width,
            heads,
            init=config.init.attention,
            out_init=config.init.projection,
            dropout_rate=config.attention_dropout,
            fused=config.fused_attention,
        )
        self.expand = Dense(width, 2 * hidden if config.gated_mlp else hidden, config.init.mlp)
        self.reduce = Dense(hidden, width, config.init.mlp)
        self.layer_scale1, self.layer_scale2 = (
            LayerScale(width, config.layer_scale) if config.layer_scale else None for _ in range(2)
        )

    def forward(self, x: Tokens, mode: Mode) -> Tokens:
        config = self.config

        def dropped(x: Array, place: str, rate: float | None = None) -> Array:
            return dropout(x, config.dropout if rate is None else rate, mode.fork(place))

        branch = self.attention(self.norm1(x), mode.fork("attention"))
        branch = dropped(branch, "projection", config.projection_dropout)
        if self.layer_scale1 is not None:
            branch = self.layer_scale1(branch)
        x = x + drop_path(branch, self.drop_rate, mode.fork("attention branch"))

        hidden = self.expand(self.norm2(x))
        if config.gated_mlp:
            gates, values = jnp.split(hidden, 2, axis=-1)
            hidden = activate(config.activation, gates) * values
        else:
            hidden = activate(config.activation, hidden)
        branch = dropped(self.reduce(dropped(hidden, "hidden", config.hidden_dropout)), "mlp")
        if self.layer_scale2 is not None:
            branch = self.layer_scale2(branch)
        return x + drop_path(branch, self.drop_rate, mode.fork("mlp branch"))
