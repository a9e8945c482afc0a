"""Attention among the positions that hash alike (Kitaev, Kaiser and Levskaya, 2020)."""

import functools
import math
from typing import Annotated, Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from jax import Array, lax
from jaxtyping import Float, UInt

from seedbed.config import setting
from seedbed.nn import Mode
from seedbed.tasks.sequence.attention.base import Attention, ByHead, Head, Site
from seedbed.tasks.sequence.attention.softmax import (
    HIDDEN,
    Local,
    Memory,
    Windowed,
    distances,
    with_chunks_before,
)
from seedbed.tasks.sequence.positionwise import cut, joined

MAX_BUCKETS = 2**24
_LAST_RESORT = -1e5  # A query is its own key, so it would otherwise attend mostly to itself.

_Even = Annotated[int, pydantic.Field(gt=0, le=2**16, multiple_of=2)]


class Lsh(Local):
    """Sorts the positions by a random hash of their queries, and attends within that order."""

    rounds: int = setting("Hashes, whose results are mixed.", default=2, gt=0, le=64)
    buckets: _Even | Annotated[tuple[_Even, ...], pydantic.Field(min_length=1)] | None = setting(
        "An even number, or a list of even factors. Unset: two for each chunk.", default=None
    )
    causal: bool = setting(
        "true: a query sees its `chunk * chunks_before` latest predecessors in its bucket. false: "
        "it sees the earlier positions in its chunks, as in Trax. Later tokens move those chunks' "
        "borders, so the scores are then no likelihoods.",
        default=True,
    )

    def build(self, site: Site) -> Attention:
        return LshAttention(self, site)

    @property
    def is_causal(self) -> bool:
        return self.causal

    def factors(self, length: int) -> tuple[int, ...]:
        """Hashing costs their sum, and gives their product of buckets."""
        if self.buckets is not None:
            return (self.buckets,) if isinstance(self.buckets, int) else self.buckets
        if (count := 2 * max(length // self.chunk, 1)) <= 128:
            return (count,)
        first = 2 ** math.ceil(math.log2(count) / 2)
        return first, 2 * (count // (2 * first))

    @pydantic.model_validator(mode="after")
    def _can_attend(self) -> Self:
        if self.causal and not self.chunks_before:
            raise ValueError("causal LSH needs chunks_before of 1 or more. Halve chunk instead.")
        if math.prod(self.factors(1)) > MAX_BUCKETS:
            raise ValueError(f"buckets come to more than the limit of {MAX_BUCKETS:,}.")
        return self


class LshAttention(Windowed):
    shares_keys = True

    def __init__(self, config: Lsh, site: Site) -> None:
        super().__init__(config, site, config.chunk, config.chunks_before)
        self.config, self.factors = config, config.factors(site.length)
        self.window = config.chunk * config.chunks_before
        self.bucket_type = np.min_scalar_type(math.prod(self.factors) - 1)

    def rotations(self, mode: Mode) -> Float[Array, "batch heads depth rounds directions"]:
        """Outside training, all examples share one draw: the model is then one distribution."""
        shape = (self.site.heads, self.key_width, self.config.rounds, sum(self.factors) // 2)
        keys = (mode if mode.training else mode.shared()).keys()
        return jax.vmap(lambda key: jax.random.normal(key, shape))(keys)

    def hashed(self, query: ByHead, mode: Mode) -> UInt[Array, "heads batch length rounds"]:
        query = lax.stop_gradient(query).astype(jnp.float32)
        turned = jnp.einsum("hbnd,bhdrk->hbnrk", query, self.rotations(mode))
        parts = jnp.split(turned, np.cumsum(self.factors[:-1], dtype=int) // 2, -1)
        digits = [jnp.concatenate([part, -part], -1).argmax(-1) for part in parts]
        buckets = sum(digit * math.prod(self.factors[:n]) for n, digit in enumerate(digits))
        return jnp.asarray(buckets, self.bucket_type)

    def mix(self, head: Head, rng: Array | None) -> Array:
        (length, rounds), size, before = head.buckets.shape, self.config.chunk, self.chunks_before
        # The rounds are laid end to end, each in the order of (bucket, position).
        buckets = head.buckets.T.astype(jnp.int32)
        buckets = (buckets + math.prod(self.factors) * jnp.arange(rounds)[:, None]).ravel()
        order = jnp.argsort(buckets, stable=True)
        ranks = jnp.arange(len(order))
        back_again = jnp.zeros_like(order).at[order].set(ranks, unique_indices=True)

        query, value = (
            cut(_permuted(jnp.concatenate([x] * rounds), order, back_again), size)
            for x in (head.query, head.value)
        )
        if self.config.causal:
            # Later tokens shift a bucket as a whole, so distances within it stay as they are.
            back, own = distances(size, before), cut(buckets[order], size, fill=-1)
            is_near = (back > 0) & (back <= self.window) & (back <= cut(ranks, size)[..., None])
            visible = is_near & (own[..., None] == with_chunks_before(own, before)[:, None])
        else:
            at = cut(order % length, size, fill=length)
            back = at[..., None] - with_chunks_before(at, before)[:, None]
            visible = back > 0
        keys, values = (with_chunks_before(x, before) for x in (_unit(query), value))
        otherwise = jnp.where(back == 0, _LAST_RESORT, HIDDEN)
        mixed, log_totals = (
            _permuted(joined(x, len(order)), back_again, order).reshape(rounds, length, -1)
            for x in self.attend(query, keys, values, visible, otherwise, rng)
        )
        # A CPU reduces slowly over so short an axis.
        return functools.reduce(jnp.add, jax.nn.softmax(log_totals, 0) * mixed)

    def empty_memory(self, length: int, dtype: Any) -> Memory:
        ring = self._ring(length, dtype)
        buckets = jnp.zeros((len(ring.key), self.config.rounds), self.bucket_type)
        return ring._replace(buckets=buckets)

    def mix_next(self, memory: Memory, head: Head, position: Array) -> tuple[Array, Memory]:
        """Always by the causal rule, since the other depends on tokens that are not yet drawn."""
        memory = memory.with_token(Memory(_unit(head.query), head.value, head.buckets), position)
        ages = jnp.arange(size := len(memory.key))
        is_kept = ages <= position - self._oldest_remembered(position)
        alike = (memory.buckets[(position - ages) % size] == head.buckets).T & is_kept
        # With the token itself, which is the first of them.
        count = min((self.window or self.config.chunk) + 1, size)
        chosen = jax.vmap(lambda row: jnp.nonzero(row, size=count, fill_value=-1)[0])(alike).ravel()
        keys, values = (x[(position - chosen) % size] for x in memory[:2])
        # Mixing rounds by their divisors is one softmax over the keys of all of them.
        otherwise = jnp.where(chosen == 0, _LAST_RESORT, HIDDEN)
        mixed, _ = self.attend(head.query[None], keys, values, chosen > 0, otherwise, None)
        return mixed[0], memory


def _unit(x: Array) -> Array:
    """Scaled to a root mean square of 1."""
    wide = x.astype(jnp.float32)
    return (wide * lax.rsqrt(jnp.square(wide).mean(-1, keepdims=True) + 1e-6)).astype(x.dtype)


@jax.custom_vjp
def _permuted(x: Array, order: Array, inverse: Array) -> Array:
    """`x[order]`, whose gradient is another gather and not a slow scatter."""
    return x.at[order].get(mode="promise_in_bounds", wrap_negative_indices=False)


_permuted.defvjp(
    lambda x, order, inverse: (_permuted(x, order, inverse), (inverse, order)),
    lambda kept, gradient: (_permuted(gradient, *kept), None, None),
)
