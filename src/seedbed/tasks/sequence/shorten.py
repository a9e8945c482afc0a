"""A Reformer over groups of tokens, with a small recurrent decoder within each group."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array, lax
from jaxtyping import Float

from seedbed.config import setting
from seedbed.nn import Dense, LayerNorm, Mode, VarianceScaling, parameter
from seedbed.nn.initializers import GLOROT, Constant
from seedbed.tasks.sequence.attention.base import MAX_WIDTH
from seedbed.tasks.sequence.models import Embedder, LanguageModel, Reformer, Tokens
from seedbed.tasks.sequence.positions import Extent
from seedbed.tasks.sequence.positionwise import Sequences, cut, dropped, joined
from seedbed.tasks.sequence.stack import Stack

_TAPS = 3


class Shorten(Reformer):
    """Trax's ReformerShortenLM. As there, the last feed-forward layer does not reach the output."""

    factor: int = setting(
        "The number of tokens in a group. The attention's sizes count groups, not tokens.",
        default=3,
        gt=0,
        le=1024,
    )
    embedding_width: int = setting(
        "The width of one token's embedding.", default=256, gt=0, le=MAX_WIDTH
    )

    def build(self, vocabulary: int, extent: Extent) -> LanguageModel:
        return ShortenedDecoder(self, vocabulary, extent)

    @property
    def token_width(self) -> int:
        return self.embedding_width


class _Memory(NamedTuple):
    """The decoding cache of a `ShortenedDecoder`."""

    blocks: Any
    embedded: Array
    """The embeddings of the last `factor` tokens."""
    context: Array
    """The blocks' output for each token of the current group."""
    taps: Array
    """The latest inputs of the convolution."""
    cell: Array
    """The state of the recurrent unit."""


class ShortenedDecoder(LanguageModel):
    """Runs the blocks on groups of tokens, then a convolution and an SRU on single tokens."""

    def __init__(self, config: Shorten, vocabulary: int, extent: Extent) -> None:
        self.config = config
        token_width = config.embedding_width
        plan = config.plan(math.ceil(extent.length / config.factor), reformer_dropout=True)
        self.embedding = Embedder(config, vocabulary, extent, reformer_dropout=True)
        self.shorten = Dense(config.factor * token_width, config.width, GLOROT)
        self.blocks = Stack(config.attention, config.depth, plan, config.reversible)
        self.norm = LayerNorm(config.width, config.norm_epsilon)
        self.prolong = Dense(config.width, config.factor * token_width, GLOROT)
        self.conv = _CausalConv(2 * token_width, token_width)
        self.sru = Dense(token_width, 3 * token_width, GLOROT)
        self.head = Dense(token_width, vocabulary, GLOROT)

    def features(self, tokens: Tokens, mode: Mode) -> Sequences:
        x = self.embedded(tokens, mode)
        factor = self.config.factor
        length = tokens.shape[1]
        # The input is delayed, so that a group holds nothing that its first token may not see.
        groups = cut(_after_zeros(x, factor - 1), factor, 1)[:, : math.ceil(length / factor)]
        short, _ = self.blocks((self._shortened(groups, mode),) * 2, mode)
        both = jnp.concatenate([joined(self._prolonged(short, mode), length, 1), x], -1)
        x = self.conv(_after_zeros(both, _TAPS - 1).astype(mode.dtype))
        reset, forget, update = self._gates(x)
        return _output(x, reset, _recurrence(forget, update))

    def start(self, batch: int, length: int, mode: Mode) -> _Memory:
        factor, token_width = self.config.factor, self.config.embedding_width
        group = jnp.zeros((batch, factor, token_width))
        blocks = self.blocks.start(batch, math.ceil(length / factor), mode)
        taps = jnp.zeros((batch, _TAPS, 2 * token_width))
        cell = jnp.zeros((batch, 1, token_width))
        return _Memory(blocks, group, group, taps, cell)

    def step(
        self, memory: _Memory, previous: Array, position: Array, mode: Mode
    ) -> tuple[Array, _Memory]:
        x = self.embedding(previous[:, None], position[None], mode)
        embedded = jnp.concatenate([memory.embedded[:, 1:], x], 1)
        group, within = jnp.divmod(position, self.config.factor)

        def next_group(blocks: Any, _: Array) -> tuple[Any, Array]:
            streams = (self._shortened(embedded[:, None], mode),) * 2
            (short, _), blocks = self.blocks.step(blocks, streams, group, mode)
            return blocks, self._prolonged(short, mode)[:, 0]

        def same_group(blocks: Any, context: Array) -> tuple[Any, Array]:
            return blocks, context

        blocks, context = lax.cond(
            within == 0, next_group, same_group, memory.blocks, memory.context
        )
        both = jnp.concatenate([context[:, within, None], x], -1)
        taps = jnp.concatenate([memory.taps[:, 1:], both], 1)
        x = self.conv(taps.astype(mode.dtype))
        reset, forget, update = self._gates(x)
        cell = forget * memory.cell + update
        logits = self.head(_output(x, reset, cell))[:, 0]
        return logits, _Memory(blocks, embedded, context, taps, cell)

    def _shortened(self, groups: Array, mode: Mode) -> Sequences:
        """Projects each group of embeddings to one vector of the blocks' width."""
        flat = groups.reshape(*groups.shape[:2], -1).astype(mode.dtype)
        return self.shorten(flat).astype(jnp.float32)

    def _prolonged(self, short: Sequences, mode: Mode) -> Array:
        """Projects each group's vector back to one vector per token."""
        x = self.norm(short).astype(mode.dtype)
        x = self.prolong(dropped(x, self.config.dropout, mode.fork("features"), None))
        return x.reshape(*x.shape[:2], self.config.factor, -1).astype(jnp.float32)

    def _gates(self, x: Sequences) -> tuple[Array, Array, Array]:
        """Returns the float32 gates and update of a simple recurrent unit (Lei et al., 2018)."""
        reset, forget, new = jnp.split(self.sru(x).astype(jnp.float32), 3, -1)
        reset, forget = jax.nn.sigmoid(reset), jax.nn.sigmoid(forget)
        return reset, forget, (1 - forget) * new


class _CausalConv(nnx.Module):
    """A convolution and a ReLU. The input has `_TAPS - 1` more positions than the output."""

    def __init__(self, inputs: int, outputs: int) -> None:
        self.kernel = parameter((_TAPS, inputs, outputs), VarianceScaling(scale=1, fan="average"))
        self.bias = parameter((outputs,), Constant(0))

    def __call__(self, x: Sequences) -> Float[Array, "batch _ _"]:
        length = x.shape[1] - _TAPS + 1
        taps = (x[:, n : n + length] @ self.kernel[n] for n in range(_TAPS))
        return jax.nn.relu(sum(taps, self.bias[...]))


def _after_zeros(x: Sequences, count: int) -> Float[Array, "batch padded width"]:
    return jnp.pad(x, ((0, 0), (count, 0), (0, 0)))


def _recurrence(forget: Sequences, update: Sequences) -> Sequences:
    """Computes `cell = forget * previous_cell + update` along a sequence, starting from zeros."""

    def advance(cell: Array, gates: tuple[Array, Array]) -> tuple[Array, Array]:
        cell = gates[0] * cell + gates[1]
        return cell, cell

    by_position = (forget.swapaxes(0, 1), update.swapaxes(0, 1))
    return lax.scan(advance, jnp.zeros_like(update[:, 0]), by_position)[1].swapaxes(0, 1)


def _output(x: Sequences, reset: Sequences, cell: Sequences) -> Sequences:
    return (reset * cell + (1 - reset) * x * math.sqrt(3)).astype(x.dtype)
