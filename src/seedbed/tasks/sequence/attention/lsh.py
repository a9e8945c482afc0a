"""Attention among positions that have the same hash (Kitaev, Kaiser and Levskaya, 2020)."""

import functools
import math
from typing import Annotated, Any, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from jax import Array, lax
from jaxtyping import Float, UInt

from seedbed import kernels
from seedbed.config import setting
from seedbed.nn import Mode
from seedbed.nn.ops.normalisation import layer_norm_by_kernel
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
# A query is its own key, so it would attend mostly to itself. With this score, it does so only if
# it can see nothing else.
_SELF_SCORE = -1e5
# By Trax's rule a query may also find its key in a neighbouring bucket, and by the causal rule it
# may not. More hashes make up for that. The paper evaluates with this many too.
_EVAL_ROUNDS = 8
_KEY_EPSILON = 1e-6

_Even = Annotated[int, pydantic.Field(gt=0, le=2**16, multiple_of=2)]


class Rule(NamedTuple):
    """How one forward pass chooses the keys that a query sees."""

    is_causal: bool
    rounds: int
    chunks_before: int


class Lsh(Local):
    """Sorts the positions by a random hash of their queries, and attends within that order."""

    rounds: int = setting(
        "The number of independent hashes, whose results are combined.", default=2, gt=0, le=64
    )
    eval_rounds: int | None = setting(
        "The number of hashes in evaluation and sampling. If unset, it is `rounds`, and at least "
        "8 with `causal: evaluation`.",
        default=None,
        gt=0,
        le=64,
    )
    buckets: _Even | Annotated[tuple[_Even, ...], pydantic.Field(min_length=1)] | None = setting(
        "The number of buckets, as an even number or a list of even factors. If unset, there are "
        "two per chunk.",
        default=None,
    )
    causal: bool | Literal["evaluation"] = setting(
        "With true, a query sees the latest `chunk * chunks_before` earlier positions in its "
        "bucket. With false, it sees the earlier positions in its chunks, as in Trax. Later "
        "tokens move the borders of those chunks, so the scores are then not likelihoods. "
        "`evaluation` trains by Trax's rule, which learns better, and scores and samples by the "
        "causal one.",
        default="evaluation",
    )

    def build(self, site: Site) -> Attention:
        return LshAttention(self, site)

    @property
    def is_causal(self) -> bool:
        return self.rule(training=False).is_causal

    def rule(self, training: bool) -> Rule:
        """Returns the rule of training, or that of evaluation and sampling."""
        if training:
            return Rule(self.causal is True, self.rounds, self.chunks_before)
        if self.causal != "evaluation":
            return Rule(self.causal is True, self.eval_rounds or self.rounds, self.chunks_before)
        rounds = self.eval_rounds or max(self.rounds, _EVAL_ROUNDS)
        return Rule(True, rounds, max(self.chunks_before, 1))

    def factors(self, length: int) -> tuple[int, ...]:
        """Returns the factors of the number of buckets. The cost of hashing is their sum."""
        if self.buckets is not None:
            return (self.buckets,) if isinstance(self.buckets, int) else self.buckets
        count = 2 * max(length // self.chunk, 1)
        if count <= 128:
            return (count,)
        first = 2 ** math.ceil(math.log2(count) / 2)
        return first, 2 * (count // (2 * first))

    @pydantic.model_validator(mode="after")
    def _can_attend(self) -> Self:
        if self.causal is True and not self.chunks_before:
            raise ValueError("causal LSH needs chunks_before of 1 or more. Halve chunk instead.")
        if math.prod(self.factors(1)) > MAX_BUCKETS:
            raise ValueError(f"the number of buckets exceeds the limit of {MAX_BUCKETS:,}.")
        return self


class LshAttention(Windowed):
    """The layer that `Lsh` builds."""

    shares_keys = True

    def __init__(self, config: Lsh, site: Site) -> None:
        super().__init__(config, site, config.chunk, config.chunks_before)
        self.config = config
        self.factors = config.factors(site.length)
        self.bucket_type = np.min_scalar_type(math.prod(self.factors) - 1)

    def rotations(self, mode: Mode) -> Float[Array, "batch heads depth rounds directions"]:
        """Returns the random rotations that hash the queries.

        Outside training, all examples share one draw, so that the model defines a single
        distribution.
        """
        rounds = self.config.rule(mode.training).rounds
        shape = (self.site.heads, self.key_width, rounds, sum(self.factors) // 2)
        keys = (mode if mode.training else mode.shared()).keys()
        return jax.vmap(lambda key: jax.random.normal(key, shape))(keys)

    def hashed(self, query: ByHead, mode: Mode) -> UInt[Array, "heads batch length rounds"]:
        query = lax.stop_gradient(query).astype(jnp.float32)
        rotated = jnp.einsum("hbnd,bhdrk->hbnrk", query, self.rotations(mode))
        parts = jnp.split(rotated, np.cumsum(self.factors[:-1], dtype=int) // 2, -1)
        digits = map(_signed_argmax, parts)
        buckets = sum(digit * math.prod(self.factors[:n]) for n, digit in enumerate(digits))
        return jnp.asarray(buckets, self.bucket_type)

    def mix_all(self, heads: Head, mode: Mode) -> ByHead:
        length, rounds = heads.buckets.shape[2:]
        size = self.config.chunk
        if length * rounds % size or not kernels.take(*heads[:3]):
            return super().mix_all(heads, mode)
        rule = self.config.rule(mode.training)
        kept = None
        if mode.training and self.rate:
            mask = functools.partial(
                self.dropout_mask, shape=(size, size * (rule.chunks_before + 1))
            )
            kept = jax.vmap(jax.vmap(mask))(self.dropout_keys(mode).T)
        query, value = (jnp.moveaxis(x, 0, 2) for x in (heads.query, heads.value))
        key = layer_norm_by_kernel(query, jnp.ones(self.key_width), None, _KEY_EPSILON)
        buckets = heads.buckets.swapaxes(0, 1).astype(jnp.int32)
        options = (size, rule.chunks_before, rule.is_causal, _SELF_SCORE, HIDDEN)
        return jnp.moveaxis(_attend_by_kernel(options, query, key, value, buckets, kept), 2, 0)

    def mix(self, head: Head, rng: Array | None) -> Array:
        length, rounds = head.buckets.shape
        size = self.config.chunk
        rule = self.config.rule(training=rng is not None)
        before = rule.chunks_before
        # The rounds are laid end to end, each in the order of (bucket, position).
        buckets = head.buckets.T.astype(jnp.int32)
        buckets = (buckets + math.prod(self.factors) * jnp.arange(rounds)[:, None]).ravel()
        order = jnp.argsort(buckets, stable=True)
        ranks = jnp.arange(len(order))
        inverse = jnp.zeros_like(order).at[order].set(ranks, unique_indices=True)

        query, value = (
            cut(_permuted(jnp.concatenate([x] * rounds), order, inverse), size)
            for x in (head.query, head.value)
        )
        if rule.is_causal:
            # Later tokens shift a bucket as a whole, so distances within it stay as they are.
            distance = distances(size, before)
            sorted_buckets = cut(buckets[order], size, fill=-1)
            is_near = (
                (distance > 0)
                & (distance <= size * before)
                & (distance <= cut(ranks, size)[..., None])
            )
            visible = is_near & (
                sorted_buckets[..., None] == with_chunks_before(sorted_buckets, before)[:, None]
            )
        else:
            positions = cut(order % length, size, fill=length)
            distance = positions[..., None] - with_chunks_before(positions, before)[:, None]
            visible = distance > 0
        keys, values = (with_chunks_before(x, before) for x in (_normalised(query), value))
        masked_score = jnp.where(distance == 0, _SELF_SCORE, HIDDEN)
        mixed, log_totals = (
            _permuted(joined(x, len(order)), inverse, order).reshape(rounds, length, -1)
            for x in self.attend(query, keys, values, visible, masked_score, rng)
        )
        # The rounds are added one by one, because a CPU reduces slowly over so short an axis.
        return functools.reduce(jnp.add, jax.nn.softmax(log_totals, 0) * mixed)

    def empty_memory(self, length: int, dtype: Any) -> Memory:
        ring = self._ring(length, dtype)
        rounds = self.config.rule(training=False).rounds
        buckets = jnp.zeros((len(ring.key), rounds), self.bucket_type)
        return ring._replace(buckets=buckets)

    def mix_next(self, memory: Memory, head: Head, position: Array) -> tuple[Array, Memory]:
        """Decodes by the causal rule, because Trax's depends on tokens that are not yet drawn."""
        memory = memory.with_token(
            Memory(_normalised(head.query), head.value, head.buckets), position
        )
        size = len(memory.key)
        ages = jnp.arange(size)
        is_kept = ages <= position - self._oldest_remembered(position)
        in_bucket = (memory.buckets[(position - ages) % size] == head.buckets).T & is_kept
        # The count includes the token itself, which comes first.
        count = min(self.config.chunk * max(self.chunks_before, 1) + 1, size)
        chosen = jax.vmap(lambda row: jnp.nonzero(row, size=count, fill_value=-1)[0])(
            in_bucket
        ).ravel()
        keys, values = (x[(position - chosen) % size] for x in memory[:2])
        # Weighting the rounds by their denominators equals one softmax over all of their keys.
        masked_score = jnp.where(chosen == 0, _SELF_SCORE, HIDDEN)
        mixed, _ = self.attend(head.query[None], keys, values, chosen > 0, masked_score, None)
        return mixed[0], memory


def _normalised(x: Array) -> Array:
    """Scales each vector to a root mean square of 1."""
    wide = x.astype(jnp.float32)
    gain = lax.rsqrt(jnp.square(wide).mean(-1, keepdims=True) + _KEY_EPSILON)
    return (wide * gain).astype(x.dtype)


def _signed_argmax(x: Array) -> Array:
    """Returns the place of the largest value among those of `x` and then those of `-x`."""
    if kernels.take(x):
        return kernels.call("signed_argmax", [x], [jax.ShapeDtypeStruct(x.shape[:-1], jnp.int32)])[
            0
        ]
    return jnp.concatenate([x, -x], -1).argmax(-1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend_by_kernel(options: tuple[float, ...], *inputs: Any) -> Array:
    """Sorts, cuts and attends in the CPU kernel, whose source describes the arguments."""
    return _kernel_forward(options, *inputs)[0]


def _kernel_flops(options: Any, query: Array, key: Array, value: Array, buckets: Array) -> int:
    return 2 * buckets.size * options[0] * (options[1] + 1) * (key.shape[3] + value.shape[3])


def _kernel_forward(options: Any, *inputs: Any) -> Any:
    outputs = [inputs[2], (*inputs[2].shape[:3], 2)]
    flops = _kernel_flops(options, *inputs[:4])
    mixed, totals = kernels.call("attend_hashed", inputs, outputs, options, flops)
    return mixed, (*inputs, mixed, totals)


def _kernel_backward(options: Any, saved: Any, dy: Array) -> Any:
    flops = 2 * _kernel_flops(options, *saved[:4])
    gradients = kernels.call("attend_hashed_gradient", [*saved, dy], saved[:3], options, flops)
    return (*gradients, None, None)


_attend_by_kernel.defvjp(_kernel_forward, _kernel_backward)


@jax.custom_vjp
def _permuted(x: Array, order: Array, inverse: Array) -> Array:
    """Returns `x[order]`, with a gradient that is another gather instead of a slow scatter."""
    return x.at[order].get(mode="promise_in_bounds", wrap_negative_indices=False)


_permuted.defvjp(
    lambda x, order, inverse: (_permuted(x, order, inverse), (inverse, order)),
    lambda kept, gradient: (_permuted(gradient, *kept), None, None),
)
