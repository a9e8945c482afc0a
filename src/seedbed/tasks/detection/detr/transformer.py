"""DETR's transformer, which adds positions to the queries and keys of every attention layer."""

import math
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import pydantic
from flax import nnx
from jax import Array
from jaxtyping import Bool, Float

from seedbed.config import Config, Share, setting
from seedbed.nn import Activation, Dense, LayerNorm, Mode, Segment, activate, dropout, parameter
from seedbed.nn.initializers import GLOROT, normal
from seedbed.nn.ops.attention import attend

_EPSILON = 1e-5
_LONGEST_WAVE = 10_000


class TransformerConfig(Config):
    """An encoder over the backbone's feature map, and a decoder of learned object queries."""

    queries: int = setting(
        "The number of object queries. Each finds at most one object.", default=100, ge=1, le=10_000
    )
    width: int = setting("The width of the tokens.", default=256, ge=4, le=8192, multiple_of=4)
    heads: int = setting("The number of attention heads.", default=8, ge=1)
    mlp_width: int = setting("The hidden width of each MLP.", default=2048, ge=1, le=65_536)
    encoder_layers: int = setting("The number of encoder layers.", default=6, ge=0, le=64)
    decoder_layers: int = setting("The number of decoder layers.", default=6, ge=1, le=64)
    activation: Activation = setting("The activation of the MLPs.", default="relu")
    norm_between_layers: bool = setting(
        "Apply the decoder's last norm between its layers too, and twice at the end, as "
        "Transformers does with auxiliary_loss. The original applies it only before the heads.",
        default=False,
    )
    dropout: Share = setting("The dropout rate of every residual branch's output.", default=0.1)
    attention_dropout: Share = setting("The dropout rate of attention weights.", default=0.1)
    hidden_dropout: Share = setting("The dropout rate inside the MLPs.", default=0.1)

    @pydantic.model_validator(mode="after")
    def _heads_divide_the_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"heads ({self.heads}) must divide width ({self.width}).")
        return self


class Tokens(NamedTuple):
    """A sequence, with the positions that attention adds to it."""

    values: Float[Array, "batch tokens width"]
    positions: Float[Array, "#batch tokens width"]
    mask: Bool[Array, "batch tokens"] | None = None
    """False for the tokens that are padding."""


class Transformer(nnx.Module):
    """Turns the tokens of an image into the state of each query after each decoder layer."""

    def __init__(self, config: TransformerConfig) -> None:
        self.config = config
        self.queries = parameter((config.queries, config.width), normal(1))
        for number in range(config.encoder_layers):
            setattr(self, f"encoder{number}", Layer(config, reads_image=False))
        for number in range(config.decoder_layers):
            setattr(self, f"decoder{number}", Layer(config, reads_image=True))
        self.norm = LayerNorm(config.width, _EPSILON)

    def __call__(self, image: Tokens, mode: Mode) -> Float[Array, "batch layers queries width"]:
        config = self.config
        for name in (f"encoder{number}" for number in range(config.encoder_layers)):
            image = image._replace(values=getattr(self, name)((image, None), mode.fork(name)))

        queries = self.queries[...].astype(image.values.dtype)
        x = jnp.zeros((len(image.values), *queries.shape), queries.dtype)
        states = []
        for name in (f"decoder{number}" for number in range(config.decoder_layers)):
            x = getattr(self, name)((Tokens(x, queries[None]), image), mode.fork(name))
            states.append(self.norm(x))
            if config.norm_between_layers:
                x = states[-1]
        if config.norm_between_layers:
            states[-1] = self.norm(x)
        return jnp.stack(states, 1)


class Layer(Segment):
    """Self-attention, in the decoder attention to the image, and an MLP. Norms follow each sum."""

    def __init__(self, config: TransformerConfig, reads_image: bool) -> None:
        self.config = config
        self.attention = Attention(config)
        self.attention_norm = LayerNorm(config.width, _EPSILON)
        if reads_image:
            self.cross_attention = Attention(config)
            self.cross_attention_norm = LayerNorm(config.width, _EPSILON)
        self.expand = Dense(config.width, config.mlp_width, GLOROT)
        self.reduce = Dense(config.mlp_width, config.width, GLOROT)
        self.mlp_norm = LayerNorm(config.width, _EPSILON)

    def forward(self, x: tuple[Tokens, Tokens | None], mode: Mode) -> Array:
        config = self.config
        own, image = x

        def dropped(branch: Array, name: str) -> Array:
            return dropout(branch, config.dropout, mode.fork(name))

        attended = self.attention(own, own, mode.fork("weights"))
        y = self.attention_norm(own.values + dropped(attended, "attention"))
        if image is not None:
            attended = self.cross_attention(
                own._replace(values=y), image, mode.fork("cross_weights")
            )
            y = self.cross_attention_norm(y + dropped(attended, "cross_attention"))
        hidden = activate(config.activation, self.expand(y))
        hidden = dropout(hidden, config.hidden_dropout, mode.fork("hidden"))
        return self.mlp_norm(y + dropped(self.reduce(hidden), "mlp"))


class Attention(nnx.Module):
    """Multi-head attention whose queries and keys have positions, and whose values have none."""

    def __init__(self, config: TransformerConfig) -> None:
        width = config.width
        self.query, self.key, self.value, self.out = (Dense(width, width, GLOROT) for _ in range(4))
        self.heads = config.heads
        self.dropout_rate = config.attention_dropout

    def __call__(
        self, own: Tokens, other: Tokens, mode: Mode
    ) -> Float[Array, "batch tokens width"]:
        projected = (
            self.query(own.values + own.positions),
            self.key(other.values + other.positions),
            self.value(other.values),
        )
        query, key, value = (x.reshape(*x.shape[:2], self.heads, -1) for x in projected)
        attended = attend(query, key, value, self.dropout_rate, mode, key_mask=other.mask)
        return self.out(attended.reshape(own.values.shape))


def sine_positions(
    mask: Bool[Array, "batch rows columns"], width: int
) -> Float[Array, "batch rows columns width"]:
    """Encodes each cell's row and column as angles that reach a full turn where its image ends."""
    frequencies = (_LONGEST_WAVE ** -np.linspace(0, 1, width // 4, endpoint=False)).astype("f")

    def along(is_inside: Array) -> Array:
        cells = np.arange(1, is_inside.shape[1] + 1, dtype=np.float32)
        turns = cells / (is_inside.sum(1, keepdims=True) + 1e-6)
        angles = 2 * math.pi * turns[..., None] * frequencies
        return jnp.stack([jnp.sin(angles), jnp.cos(angles)], -1).reshape(*turns.shape, -1)

    rows, columns = along(mask[:, :, 0]), along(mask[:, 0])
    return jnp.concatenate(jnp.broadcast_arrays(rows[:, :, None], columns[:, None]), -1)
