"""A Reformer over groups of tokens, with a small recurrent decoder within each group."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array, lax

from seedbed.config import setting
from seedbed.nn import Dense, LayerNorm, Mode, VarianceScaling, parameter
from seedbed.nn.initializers import Constant
from seedbed.tasks.sequence.attention.base import MAX_WIDTH
from seedbed.tasks.sequence.models import Embedder, LanguageModel, Reformer, Tokens
from seedbed.tasks.sequence.positions import Extent
from seedbed.tasks.sequence.positionwise import GLOROT, Sequences, cut, dropped, joined
from seedbed.tasks.sequence.stack import Stack

_TAPS = 3


class Shorten(Reformer):
    """Trax's ReformerShortenLM. As there, the last feed-forward layer does not reach the output."""

    factor: int = setting(
        "Tokens in a group. The attention's sizes count groups.", default=3, gt=0, le=1024
    )
    embedding_width: int = setting("Of one token.", default=256, gt=0, le=MAX_WIDTH)

    def build(self, vocabulary: int, extent: Extent) -> LanguageModel:
        return ShortenedDecoder(self, vocabulary, extent)

    @property
    def token_width(self) -> int:
        return self.embedding_width


class _Memory(NamedTuple):
    blocks: Any
    embedded: Array
    """The last group's worth of embeddings."""
    context: Array
    """What the blocks said about each token of this group."""
    taps: Array
    cell: Array


class ShortenedDecoder(LanguageModel):
    def __init__(self, config: Shorten, vocabulary: int, extent: Extent) -> None:
        self.config, narrow = config, config.embedding_width
        plan = config.plan(math.ceil(extent.length / config.factor), reformer_dropout=True)
        self.embedding = Embedder(config, vocabulary, extent, reformer_dropout=True)
        self.shorten = Dense(config.factor * narrow, config.width, GLOROT)
        self.blocks = Stack(config.attention, config.depth, plan, config.reversible)
        self.norm = LayerNorm(config.width, config.norm_epsilon)
        self.prolong = Dense(config.width, config.factor * narrow, GLOROT)
        self.conv = _CausalConv(2 * narrow, narrow)
        self.sru = Dense(narrow, 3 * narrow, GLOROT)
        self.head = Dense(narrow, vocabulary, GLOROT)

    def features(self, tokens: Tokens, mode: Mode) -> Sequences:
        x, factor, length = self.embedded(tokens, mode), self.config.factor, tokens.shape[1]
        # Delayed, so that a group holds nothing that its first token may not see.
        groups = cut(_after_zeros(x, factor - 1), factor, 1)[:, : math.ceil(length / factor)]
        short, _ = self.blocks((self._shortened(groups, mode),) * 2, mode)
        both = jnp.concatenate([joined(self._prolonged(short, mode), length, 1), x], -1)
        x = self.conv(_after_zeros(both, _TAPS - 1).astype(mode.dtype))
        reset, forget, update = self._gates(x)
        return _output(x, reset, _recurrence(forget, update))

    def start(self, batch: int, length: int, mode: Mode) -> _Memory:
        factor, narrow = self.config.factor, self.config.embedding_width
        group = jnp.zeros((batch, factor, narrow))
        blocks = self.blocks.start(batch, math.ceil(length / factor), mode)
        taps, cell = jnp.zeros((batch, _TAPS, 2 * narrow)), jnp.zeros((batch, 1, narrow))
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

        same_group = (lambda *kept: kept, memory.blocks, memory.context)
        blocks, context = lax.cond(within == 0, next_group, *same_group)
        both = jnp.concatenate([context[:, within, None], x], -1)
        taps = jnp.concatenate([memory.taps[:, 1:], both], 1)
        x = self.conv(taps.astype(mode.dtype))
        reset, forget, update = self._gates(x)
        cell = forget * memory.cell + update
        logits = self.head(_output(x, reset, cell))[:, 0]
        return logits, _Memory(blocks, embedded, context, taps, cell)

    def _shortened(self, groups: Array, mode: Mode) -> Sequences:
        flat = groups.reshape(*groups.shape[:2], -1).astype(mode.dtype)
        return self.shorten(flat).astype(jnp.float32)

    def _prolonged(self, short: Sequences, mode: Mode) -> Array:
        x = self.norm(short).astype(mode.dtype)
        x = self.prolong(dropped(x, self.config.dropout, mode.fork("features"), None))
        return x.reshape(*x.shape[:2], self.config.factor, -1).astype(jnp.float32)

    def _gates(self, x: Sequences) -> tuple[Array, Array, Array]:
        """Of a simple recurrent unit (Lei et al., 2018), in float32."""
        reset, forget, new = jnp.split(self.sru(x).astype(jnp.float32), 3, -1)
        reset, forget = jax.nn.sigmoid(reset), jax.nn.sigmoid(forget)
        return reset, forget, (1 - forget) * new


class _CausalConv(nnx.Module):
    """With its ReLU. The input has `_TAPS - 1` more positions than the output."""

    def __init__(self, inputs: int, outputs: int) -> None:
        self.kernel = parameter((_TAPS, inputs, outputs), VarianceScaling(scale=1, fan="average"))
        self.bias = parameter((outputs,), Constant(0))

    def __call__(self, x: Sequences) -> Sequences:
        length = x.shape[1] - _TAPS + 1
        taps = (x[:, n : n + length] @ self.kernel[n] for n in range(_TAPS))
        return jax.nn.relu(sum(taps, self.bias[...]))


def _after_zeros(x: Sequences, count: int) -> Sequences:
    return jnp.pad(x, ((0, 0), (count, 0), (0, 0)))


def _recurrence(forget: Sequences, update: Sequences) -> Sequences:
    """cell = forget * the previous cell + update, from a cell of zeros."""

    def advance(cell: Array, gates: tuple[Array, Array]) -> tuple[Array, Array]:
        cell = gates[0] * cell + gates[1]
        return cell, cell

    by_position = (forget.swapaxes(0, 1), update.swapaxes(0, 1))
    return lax.scan(advance, jnp.zeros_like(update[:, 0]), by_position)[1].swapaxes(0, 1)


def _output(x: Sequences, reset: Sequences, cell: Sequences) -> Sequences:
    return (reset * cell + (1 - reset) * x * math.sqrt(3)).astype(x.dtype)
