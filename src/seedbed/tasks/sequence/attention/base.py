"""The projections and the loop over heads and examples, which all kinds of attention share."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array, lax
from jaxtyping import Float

from seedbed.config import Choice, setting
from seedbed.nn import Dense, Mode, VarianceScaling, dropout, parameter
from seedbed.nn.initializers import GLOROT
from seedbed.tasks.sequence.positionwise import Sequences

MAX_WIDTH = 2**17

ByHead = Float[Array, "heads batch length depth"]


class Site(NamedTuple):
    """The sizes and dropout rates that an attention layer takes from the model around it."""

    width: int
    heads: int
    length: int
    dropout: float = 0
    head_dropout: float = 0
    """The dropout rate of each head's part of the output, with one mask for all positions."""


class Head(NamedTuple):
    """The inputs of one head for one example. In decoding, they have no position axis."""

    query: Array
    key: Array
    value: Array
    buckets: Any = None


class AttentionConfig(Choice):
    """The base class of attention configs. A subclass defines `build`."""

    types: ClassVar[Mapping[str, str]] = {
        "lsh": "seedbed.tasks.sequence.attention.lsh:Lsh",
        "local": "seedbed.tasks.sequence.attention.softmax:Local",
        "full": "seedbed.tasks.sequence.attention.softmax:Full",
        "favor": "seedbed.tasks.sequence.attention.favor:Favor",
    }

    key_width: int | None = setting(
        "The width of each head's queries and keys. If unset, it is the model's width divided by "
        "the number of heads.",
        default=None,
        gt=0,
        le=MAX_WIDTH,
    )
    value_width: int | None = setting(
        "The width of each head's values. If unset, it is `key_width`.",
        default=None,
        gt=0,
        le=MAX_WIDTH,
    )
    projections: Literal["per_head", "dense"] = setting(
        "`per_head` uses a kernel per head without biases, as in Trax's Reformer. `dense` uses "
        "ordinary dense layers.",
        default="per_head",
    )
    parallel_heads: int | None = setting(
        "The number of heads that are computed at once. Fewer need less memory. If unset, all are.",
        default=None,
        gt=0,
    )

    @abc.abstractmethod
    def build(self, site: Site) -> "Attention":
        """Returns one attention layer."""

    @property
    def is_causal(self) -> bool:
        """Whether the output at a position is independent of all later positions."""
        return True


class Attention(nnx.Module):
    """A multi-head self-attention layer. A subclass defines one head's work on one example."""

    shares_keys = False
    """Whether the keys are derived from the queries."""

    def __init__(self, config: AttentionConfig, site: Site) -> None:
        self.site = site
        self.parallel_heads = config.parallel_heads
        self.key_width = config.key_width or site.width // site.heads
        self.value_width = config.value_width or self.key_width
        layer = _PerHeadProjection if config.projections == "per_head" else _DenseProjection
        self.query = layer(site, self.key_width)
        self.key = None if self.shares_keys else layer(site, self.key_width)
        self.value = layer(site, self.value_width)
        self.out = layer(site, self.value_width, is_output=True)

    @abc.abstractmethod
    def mix(self, head: Head, rng: Array | None) -> Float[Array, "length depth"]:
        """Returns one head's output. `rng` is for dropout, and is None outside training."""

    @abc.abstractmethod
    def empty_memory(self, length: int, dtype: Any) -> Any:
        """Returns the empty cache of one head and one example, for decoding `length` tokens."""

    @abc.abstractmethod
    def mix_next(self, memory: Any, head: Head, position: Array) -> tuple[Array, Any]:
        """Returns the row of `mix` at `position`, and the updated cache."""

    def hashed(self, query: ByHead, mode: Mode) -> Array | None:
        """Returns the hash bucket of each query, or None if this kind of attention has none."""
        return None

    def __call__(self, x: Sequences, mode: Mode, buckets: Any = None) -> tuple[Sequences, Any]:
        """Returns the output and the buckets. Passing `buckets` back in skips the hashing."""
        heads = self._heads(x, mode, buckets)
        mixed = self.mix_all(heads, mode)
        return self.out.merge(mixed.astype(x.dtype), mode.fork("out")), heads.buckets

    def mix_all(self, heads: Head, mode: Mode) -> ByHead:
        """Applies `mix` to every head of every example."""
        rngs = None
        if mode.training:
            split = jax.vmap(lambda key: jax.random.split(key, self.site.heads), out_axes=1)
            rngs = split(mode.fork("weights").keys())

        def one_head(inputs: Any) -> Array:
            return jax.vmap(self.mix)(*inputs)

        if (self.parallel_heads or self.site.heads) < self.site.heads:
            size = None if self.parallel_heads == 1 else self.parallel_heads
            return lax.map(jax.checkpoint(one_head), (heads, rngs), batch_size=size)
        return jax.vmap(one_head)((heads, rngs))

    def start(self, batch: int, length: int, dtype: Any) -> Any:
        """Returns the empty cache of all heads and examples."""

        def for_all(x: Array) -> Array:
            return jnp.broadcast_to(x, (self.site.heads, batch, *x.shape))

        return jax.tree.map(for_all, self.empty_memory(length, dtype))

    def step(self, memory: Any, x: Sequences, position: Array, mode: Mode) -> tuple[Sequences, Any]:
        """Decodes one token of each sequence, and returns its output and the updated cache."""
        heads = jax.tree.map(lambda each: each[:, :, 0], self._heads(x, mode, None))
        mix = jax.vmap(jax.vmap(lambda cache, head: self.mix_next(cache, head, position)))
        mixed, memory = mix(memory, heads)
        return self.out.merge(mixed[:, :, None].astype(x.dtype), mode), memory

    def _heads(self, x: Sequences, mode: Mode, buckets: Any) -> Head:
        query = self.query.split(x)
        key = query if self.key is None else self.key.split(x)
        if buckets is None:
            buckets = self.hashed(query, mode.fork("hash"))
        return Head(query, key, self.value.split(x), buckets)


class _PerHeadProjection(nnx.Module):
    """A projection with one kernel per head and no bias."""

    def __init__(self, site: Site, depth: int, is_output: bool = False) -> None:
        variance = 2 / (site.width + site.heads * depth)  # Glorot's variance over all heads.
        shape = (depth, site.width) if is_output else (site.width, depth)
        init = VarianceScaling(scale=variance, fan="none", distribution="uniform")
        self.kernel = parameter((site.heads, *shape), init)
        self.rate = site.head_dropout

    def split(self, x: Sequences) -> ByHead:
        heads, width, depth = self.kernel.shape
        rows = x.reshape(-1, width) @ self.kernel[...].swapaxes(0, 1).reshape(width, -1)
        return jnp.moveaxis(rows.reshape(*x.shape[:2], heads, depth), 2, 0)

    def merge(self, x: ByHead, mode: Mode) -> Sequences:
        kernel = self.kernel[...]
        heads, depth, width = kernel.shape
        if not (mode.training and self.rate):
            rows = jnp.moveaxis(x, 0, 2).reshape(-1, heads * depth) @ kernel.reshape(-1, width)
            return rows.reshape(*x.shape[1:3], width)
        kept = dropout(jnp.ones((x.shape[1], heads, 1, width), x.dtype), self.rate, mode)
        return jnp.einsum("hbnd,bhdw->bnw", x, kernel * kept)


class _DenseProjection(Dense):
    """A dense projection whose features are divided among the heads."""

    def __init__(self, site: Site, depth: int, is_output: bool = False) -> None:
        self.heads = site.heads
        inner = site.heads * depth
        if is_output:
            super().__init__(inner, site.width, init=GLOROT)
        else:
            super().__init__(site.width, inner, init=GLOROT)

    def split(self, x: Sequences) -> ByHead:
        return jnp.moveaxis(self(x).reshape(*x.shape[:2], self.heads, -1), 2, 0)

    def merge(self, x: ByHead, mode: Mode) -> Sequences:
        return self(jnp.moveaxis(x, 0, 2).reshape(*x.shape[1:3], -1))
