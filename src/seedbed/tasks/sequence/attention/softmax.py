"""Softmax attention over all earlier positions, or over the nearest of them."""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from jax import Array, lax
from jaxtyping import Bool, Float

from seedbed import kernels
from seedbed.config import Share, setting
from seedbed.nn import Mode
from seedbed.nn.ops.attention import attend_by_kernel, attend_fused, can_fuse, in_causal_blocks
from seedbed.tasks.sequence.attention.base import Attention, AttentionConfig, ByHead, Head, Site
from seedbed.tasks.sequence.positionwise import cut, joined

HIDDEN = -1e9
"""The attention score of a key that a query may not see."""


class Full(AttentionConfig):
    """Attends to every earlier position, at a cost that is quadratic in the length."""

    dropout: Share | None = setting(
        "The dropout rate of the attention weights. If unset, it is the model's.", default=None
    )
    memory: int | None = setting(
        "The maximum number of tokens that `sample` keeps in its cache. If unset, it keeps all.",
        default=None,
        gt=0,
    )
    forget: int = setting(
        "The number of oldest tokens that are dropped when that cache is full.", default=1, gt=0
    )

    def build(self, site: Site) -> Attention:
        return FullAttention(self, site)

    @property
    def can_pack(self) -> bool:
        return type(self) in (Full, Sliding, Sigmoid)  # Other subclasses build other layers.

    @property
    def takes_slopes(self) -> bool:
        return self.can_pack

    def inert_settings(self) -> dict[str, str]:
        return {} if self.memory else {"forget": "memory is not set"}

    @pydantic.model_validator(mode="after")
    def _forgets_no_more_than_it_has(self) -> Self:
        if self.forget > (self.memory or self.forget):
            raise ValueError(f"forget is {self.forget}, and may not exceed memory.")
        return self


class Sliding(Full):
    """Attends to the latest positions, as Mistral does. It costs as much as `full`."""

    window: int = setting(
        "The number of positions that a query sees, including its own.", default=4096, gt=0
    )

    def build(self, site: Site) -> Attention:
        return FullAttention(self, site, self.window)


class Sigmoid(Full):
    """Weights every earlier position by the sigmoid of its score (Ramapuram et al., 2024)."""

    bias: float | None = setting(
        "A constant that is added to every score. If unset, it is minus the logarithm of the "
        "sequence length.",
        default=None,
    )

    def build(self, site: Site) -> Attention:
        return _SigmoidAttention(self, site)


class Local(Full):
    """Attends to the earlier positions in the same chunk, and to a few chunks before it."""

    chunk: int = setting("The number of positions in a chunk.", default=128, gt=0, le=2**20)
    chunks_before: int = setting(
        "The number of earlier chunks that a query also sees.", default=1, ge=0, le=64
    )

    def build(self, site: Site) -> Attention:
        return Windowed(self, site, self.chunk, self.chunks_before)


class Memory(NamedTuple):
    """A key-value cache as a ring buffer. A position is stored in row `position % rows`."""

    key: Array
    value: Array
    buckets: Any = None

    def with_token(self, token: "Memory", position: Array) -> "Memory":
        """Returns the cache with one token's key and value stored at `position`."""
        return jax.tree.map(lambda ring, x: ring.at[position % len(ring)].set(x), self, token)


class Windowed(Attention):
    """The layer that `Local` builds. Without a `chunk`, the sequence is one chunk."""

    def __init__(self, config: Full, site: Site, chunk: int | None, chunks_before: int) -> None:
        super().__init__(config, site)
        self.rate = site.dropout if config.dropout is None else config.dropout
        self.chunk = chunk
        self.chunks_before = chunks_before
        self.memory = config.memory
        self.forget = config.forget

    def mix(self, head: Head, rng: Array | None) -> Array:
        length = len(head.query)
        size = self.chunk or length
        query, key, value = (cut(x, size) for x in head[:3])
        distance = distances(size, self.chunks_before)
        visible = (distance >= 0) & (distance <= cut(jnp.arange(length), size)[..., None])
        keys, values = (with_chunks_before(x, self.chunks_before) for x in (key, value))
        mixed, _ = self.attend(query, keys, values, visible, HIDDEN, rng)
        return joined(mixed, length)

    def empty_memory(self, length: int, dtype: Any) -> Memory:
        reach = self.chunk * (self.chunks_before + 1) if self.chunk else length
        return self._ring(min(length, reach), dtype)

    def mix_next(self, memory: Memory, head: Head, position: Array) -> tuple[Array, Memory]:
        memory = memory.with_token(Memory(head.key, head.value), position)
        first = self._oldest_remembered(position)
        if self.chunk:
            first = jnp.maximum(first, (position // self.chunk - self.chunks_before) * self.chunk)
        ages = (position - jnp.arange(len(memory.key))) % len(memory.key)
        visible = ages <= position - first
        mixed, _ = self.attend(head.query[None], memory.key, memory.value, visible, HIDDEN, None)
        return mixed[0], memory

    def attend(
        self,
        query: Float[Array, "... queries depth"],
        key: Float[Array, "... keys depth"],
        value: Float[Array, "... keys width"],
        visible: Bool[Array, "... keys"],
        masked_score: Any,
        rng: Array | None,
        bias: Array | None = None,
    ) -> tuple[Float[Array, "... queries width"], Float[Array, "... queries"]]:
        """Returns the outputs, and the logarithm of each softmax's denominator.

        Keys that are not `visible` get `masked_score`. All chunks share one dropout mask.
        """
        query = query / math.sqrt(query.shape[-1])
        scores = jnp.einsum("...qd,...kd->...qk", query, key, preferred_element_type=jnp.float32)
        if bias is not None:
            scores += bias
        weights, peak, total = self.weigh(jnp.where(visible, scores, masked_score))
        if rng is not None and self.rate:
            weights *= self.dropout_mask(rng, scores.shape[-2:])
        mixed = jnp.matmul(weights.astype(value.dtype), value, preferred_element_type=jnp.float32)
        return mixed / total, (peak + jnp.log(total))[..., 0]

    def dropout_mask(self, rng: Array, shape: tuple[int, ...]) -> Array:
        """Returns the factors by which dropout multiplies the weights of one head."""
        return jax.random.bernoulli(rng, 1 - self.rate, shape) / (1 - self.rate)

    def weigh(self, scores: Array) -> tuple[Array, Array, Array]:
        """Returns the softmax's numerators, the peak that was subtracted, and the denominator."""
        peak = lax.stop_gradient(scores.max(-1, keepdims=True))
        weights = jnp.exp(scores - peak)
        return weights, peak, weights.sum(-1, keepdims=True)

    def _ring(self, rows: int, dtype: Any) -> Memory:
        rows = min(rows, self.memory or rows)
        keys = jnp.zeros((rows, self.key_width), dtype)
        values = jnp.zeros((rows, self.value_width), dtype)
        return Memory(keys, values)

    def _oldest_remembered(self, position: Array) -> Array:
        if self.memory is None:
            return jnp.zeros_like(position)
        return jnp.maximum((position - self.memory) // self.forget + 1, 0) * self.forget


class FullAttention(Windowed):
    """The layer that `Full` and `Sliding` build. It never stores all the scores of a long sequence.

    Its cache holds each group's keys and values once.
    """

    takes_groups = True

    def __init__(self, config: Full, site: Site, window: int | None = None) -> None:
        super().__init__(config, site, chunk=None, chunks_before=0)
        self.window = window

    def mix_all(self, heads: Head, mode: Mode) -> ByHead:
        if self.is_plain_softmax(mode) and heads.slope is None:
            query, key, value = (jnp.moveaxis(x, 0, 2) for x in heads[:3])
            batch, length = query.shape[:2]
            if kernels.take(query, key, value):
                positions = jnp.arange(length) if heads.positions is None else heads.positions[0]
                reach = jnp.broadcast_to(self._reach(positions), (batch, length)).astype(jnp.int32)
                return jnp.moveaxis(attend_by_kernel(query, key, value, reach), 2, 0)
            sees_all = heads.positions is None and (self.window or length) >= length
            if sees_all and key.shape == value.shape and can_fuse(query, key, is_causal=True):
                return jnp.moveaxis(attend_fused(query, key, value, is_causal=True), 2, 0)
        return super().mix_all(self.ungrouped(heads), mode)

    def is_plain_softmax(self, mode: Mode) -> bool:
        """Returns whether the weights are a softmax with no dropout, as fused kernels compute."""
        return not (mode.training and self.rate > 0)

    def _reach(self, positions: Array) -> Array:
        """Returns how many earlier tokens each query sees."""
        return positions if self.window is None else jnp.minimum(positions, self.window - 1)

    def mix(self, head: Head, rng: Array | None) -> Array:
        length = len(head.query)
        positions = jnp.arange(length) if head.positions is None else head.positions

        def attend_block(keys: int, rows: Array, query: Array, reach: Array) -> Array:
            distance = rows[:, None] - jnp.arange(keys)
            visible = (distance >= 0) & (distance <= reach[:, None])
            own_rng = (
                rng if rng is None or len(rows) == length else jax.random.fold_in(rng, rows[0])
            )
            bias = None if head.slope is None else -head.slope * distance
            key, value = head.key[:keys], head.value[:keys]
            return self.attend(query, key, value, visible, HIDDEN, own_rng, bias)[0]

        return in_causal_blocks(attend_block, head.query, self._reach(positions))

    def empty_memory(self, length: int, dtype: Any) -> Memory:
        return self._ring(min(length, self.window or length), dtype)

    def mix_prompt(self, memory: Memory, heads: Head, mode: Mode) -> tuple[ByHead, Any]:
        length = heads.key.shape[2]
        if length > memory.key.shape[1]:  # The cache forgets within the prompt.
            return super().mix_prompt(memory, heads, mode)
        filled = jax.tree.map(
            lambda ring, x: ring.at[:, :length].set(lax.collapse(x, 0, 2)),
            memory,
            Memory(*heads[1:3]),
        )
        return self.mix_all(heads, mode), filled

    def mix_all_next(self, memory: Any, heads: Head, position: Array) -> tuple[Array, Any]:
        def by_group(x: Array) -> Array:
            return x.reshape(self.kv_heads, -1, *x.shape[1:]).swapaxes(1, 2)

        query, slope = jax.tree.map(by_group, (heads.query, heads.slope))
        groups = heads._replace(query=query, slope=slope)
        mixed, memory = super().mix_all_next(memory, groups, position)
        return mixed.swapaxes(1, 2).reshape(*heads.query.shape[:2], -1), memory

    def mix_next(self, memory: Memory, head: Head, position: Array) -> tuple[Array, Memory]:
        """Takes the query of one head, or the queries of all heads that share this cache."""
        memory = memory.with_token(Memory(head.key, head.value), position)
        ages = (position - jnp.arange(len(memory.key))) % len(memory.key)
        visible = ages <= position - self._oldest_remembered(position)
        bias = None if head.slope is None else -head.slope[..., None] * ages
        queries = jnp.atleast_2d(head.query)
        mixed, _ = self.attend(queries, memory.key, memory.value, visible, HIDDEN, None, bias)
        return mixed.reshape(*head.query.shape[:-1], -1), memory


class _SigmoidAttention(FullAttention):
    def __init__(self, config: Sigmoid, site: Site) -> None:
        super().__init__(config, site)
        self.score_bias = -math.log(site.length) if config.bias is None else config.bias

    def is_plain_softmax(self, mode: Mode) -> bool:
        return False

    def weigh(self, scores: Array) -> tuple[Array, Array, Array]:
        ones = jnp.ones_like(scores[..., :1])
        return jax.nn.sigmoid(scores + self.score_bias), 0 * ones, ones


def with_chunks_before(chunks: Array, count: int) -> Array:
    """Prepends to each chunk the `count` before it. The first chunks wrap around to the last."""
    return jnp.concatenate([jnp.roll(chunks, n, 0) for n in range(count, -1, -1)], 1)


def distances(chunk: int, chunks_before: int) -> Array:
    """Returns how far each row of `with_chunks_before` lies behind each query of its chunk."""
    return jnp.arange(chunk)[:, None] - np.arange(-chunks_before * chunk, chunk)
