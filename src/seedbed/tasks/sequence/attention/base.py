"""The projections and the loop over heads and examples, which all kinds of attention share."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array, lax
from jaxtyping import Float, Int

from seedbed.config import Choice, setting
from seedbed.nn import Dense, Mode, RmsNorm, VarianceScaling, dropout, parameter
from seedbed.nn.ops.matmul import matmul
from seedbed.tasks.sequence.layers import Layers
from seedbed.tasks.sequence.positionwise import PackedPositions, Sequences
from seedbed.tasks.sequence.relative import Alibi, Rotary

MAX_WIDTH = 2**17

ByHead = Float[Array, "heads batch length depth"]
QkNorm = Literal["before_rotary", "after_rotary"]


class Site(NamedTuple):
    """The sizes and conventions that an attention layer takes from the model around it."""

    width: int
    heads: int
    length: int
    dropout: float = 0
    head_dropout: float = 0
    """The dropout rate of each head's part of the output, with one mask for all positions."""
    kv_heads: int | None = None
    qk_norm: QkNorm | None = None
    relative: Rotary | Alibi | None = None
    layers: Layers = Layers()


class Head(NamedTuple):
    """The inputs of one head for one example. In decoding, they have no position axis."""

    query: Array
    key: Array
    value: Array
    buckets: Any = None
    positions: Any = None
    """In a packed sequence, the position of each token within its document."""
    slope: Any = None
    """With ALiBi, the amount by which a score falls for each position of distance."""


class AttentionConfig(Choice):
    """The base class of attention configs. A subclass defines `build`."""

    types: ClassVar[Mapping[str, str]] = {
        "lsh": "seedbed.tasks.sequence.attention.lsh:Lsh",
        "local": "seedbed.tasks.sequence.attention.softmax:Local",
        "full": "seedbed.tasks.sequence.attention.softmax:Full",
        "sliding": "seedbed.tasks.sequence.attention.softmax:Sliding",
        "sigmoid": "seedbed.tasks.sequence.attention.softmax:Sigmoid",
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

    @property
    def can_pack(self) -> bool:
        """Whether `mix` follows `Head.positions`, so that packed documents stay apart."""
        return False

    @property
    def takes_slopes(self) -> bool:
        """Whether `mix` follows `Head.slope`, which `alibi` positions need."""
        return False


class Attention(nnx.Module):
    """A multi-head self-attention layer. A subclass defines one head's work on one example."""

    shares_keys = False
    """Whether the keys are derived from the queries."""

    takes_groups = False
    """Whether `mix_all` and `mix_all_next` take the `kv_heads`, without a copy per query head."""

    def __init__(self, config: AttentionConfig, site: Site) -> None:
        self.site = site
        self.parallel_heads = config.parallel_heads
        self.key_width = config.key_width or site.width // site.heads
        self.value_width = config.value_width or self.key_width
        layer = _PerHeadProjection if config.projections == "per_head" else _DenseProjection
        self.kv_heads = site.kv_heads or site.heads
        shared = site._replace(heads=self.kv_heads)
        self.query = layer(site, self.key_width)
        self.key = None if self.shares_keys else layer(shared, self.key_width)
        self.value = layer(shared, self.value_width)
        self.out = layer(site, self.value_width, is_output=True)
        if site.qk_norm:
            self.query_norm = RmsNorm(self.key_width, site.layers.norm_epsilon)
            if not self.shares_keys:
                self.key_norm = RmsNorm(self.key_width, site.layers.norm_epsilon)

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

    def __call__(
        self, x: Sequences, mode: Mode, buckets: Any = None, packed: PackedPositions | None = None
    ) -> tuple[Sequences, Any]:
        """Returns the output and the buckets. Passing `buckets` back in skips the hashing."""
        if packed is None:
            heads = self._heads(x, mode, buckets, jnp.arange(x.shape[1])[None])
        else:
            heads = self._heads(x, mode, buckets, packed)
            heads = heads._replace(positions=jnp.broadcast_to(packed, heads.query.shape[:3]))
        mixed = self.mix_all(heads, mode)
        return self.out.merge(mixed.astype(x.dtype), mode.fork("out")), heads.buckets

    def mix_all(self, heads: Head, mode: Mode) -> ByHead:
        """Applies `mix` to every head of every example."""
        rngs = self.dropout_keys(mode) if mode.training else None

        def one_head(inputs: Any) -> Array:
            return jax.vmap(self.mix)(*inputs)

        if (self.parallel_heads or self.site.heads) < self.site.heads:
            size = None if self.parallel_heads == 1 else self.parallel_heads
            return lax.map(jax.checkpoint(one_head), (heads, rngs), batch_size=size)
        return jax.vmap(one_head)((heads, rngs))

    def dropout_keys(self, mode: Mode) -> Array:
        """Returns a random key for each head and example."""
        split = jax.vmap(lambda key: jax.random.split(key, self.site.heads), out_axes=1)
        return split(mode.fork("weights").keys())

    def mix_all_next(self, memory: Any, heads: Head, position: Array) -> tuple[Array, Any]:
        """Applies `mix_next` to every head of every example."""
        mix = jax.vmap(lambda cache, head: self.mix_next(cache, head, position))
        mixed, memory = mix(memory, jax.tree.map(lambda x: lax.collapse(x, 0, 2), heads))
        return mixed.reshape(*heads.query.shape[:2], *mixed.shape[1:]), memory

    def mix_prompt(self, memory: Any, heads: Head, mode: Mode) -> tuple[ByHead, Any]:
        """Returns the outputs of the first positions, and the cache after them."""

        def feed(memory: Any, position: Array) -> tuple[Any, Array]:
            mixed, memory = self.mix_all_next(memory, _at(heads, position), position)
            return memory, mixed

        memory, mixed = lax.scan(feed, memory, jnp.arange(heads.query.shape[2]))
        return jnp.moveaxis(mixed, 0, 2), memory

    def start(self, batch: int, length: int, dtype: Any) -> Any:
        """Returns the empty cache of all heads and examples.

        They share one axis, because with an axis of size 1 a CPU copies the cache for every token.
        """
        heads = self.kv_heads if self.takes_groups else self.site.heads

        def for_all(x: Array) -> Array:
            return jnp.broadcast_to(x, (heads * batch, *x.shape))

        return jax.tree.map(for_all, self.empty_memory(length, dtype))

    def prefill(self, memory: Any, x: Sequences, mode: Mode) -> tuple[Sequences, Any]:
        """Decodes the first tokens of each sequence at once, and fills the empty cache."""
        heads = self._heads(x, mode, None, jnp.arange(x.shape[1])[None])
        mixed, memory = self.mix_prompt(memory, heads, mode)
        return self.out.merge(mixed.astype(x.dtype), mode), memory

    def step(self, memory: Any, x: Sequences, position: Array, mode: Mode) -> tuple[Sequences, Any]:
        """Decodes one token of each sequence, and returns its output and the updated cache."""
        heads = self._heads(x, mode, None, jnp.reshape(position, (1, 1)))
        mixed, memory = self.mix_all_next(memory, _at(heads, 0), position)
        return self.out.merge(mixed[:, :, None].astype(x.dtype), mode), memory

    def ungrouped(self, heads: Head) -> Head:
        """Gives each query head its own copy of its group's keys and values."""
        key, value = (jnp.repeat(x, self.site.heads // len(x), axis=0) for x in heads[1:3])
        return heads._replace(key=key, value=value)

    def _heads(
        self, x: Sequences, mode: Mode, buckets: Any, positions: Int[Array, "#batch length"]
    ) -> Head:
        query = key = self._encoded("query", x, positions)
        if self.key is not None:
            key = self._encoded("key", x, positions)
        if buckets is None:
            buckets = self.hashed(query, mode.fork("hash"))
        heads = Head(query, key, self.value.split(x), buckets)
        if isinstance(self.site.relative, Alibi):
            slopes = self.site.relative.slopes(self.site.heads)
            heads = heads._replace(slope=jnp.broadcast_to(slopes[:, None], query.shape[:2]))
        if self.takes_groups or self.kv_heads == self.site.heads:
            return heads
        return self.ungrouped(heads)

    def _encoded(self, name: Literal["query", "key"], x: Sequences, positions: Array) -> ByHead:
        """Projects queries or keys, and applies their norm and their rotary positions."""
        y = getattr(self, name).split(x)
        if self.site.qk_norm == "before_rotary":
            y = getattr(self, f"{name}_norm")(y)
        if isinstance(self.site.relative, Rotary):
            y = self.site.relative.rotated(y, positions)
        if self.site.qk_norm == "after_rotary":
            y = getattr(self, f"{name}_norm")(y)
        return y


def _at(heads: Head, position: Array | int) -> Head:
    """Returns the heads' inputs at one position. The slopes have no position axis."""
    row = jax.tree.map(lambda each: each[:, :, position], heads._replace(slope=None))
    return row._replace(slope=heads.slope)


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
        rows = matmul(x.reshape(-1, width), self.kernel[...].swapaxes(0, 1).reshape(width, -1))
        return jnp.moveaxis(rows.reshape(*x.shape[:2], heads, depth), 2, 0)

    def merge(self, x: ByHead, mode: Mode) -> Sequences:
        kernel = self.kernel[...]
        heads, depth, width = kernel.shape
        if not (mode.training and self.rate):
            rows = jnp.moveaxis(x, 0, 2).reshape(-1, heads * depth)
            return matmul(rows, kernel.reshape(-1, width)).reshape(*x.shape[1:3], width)
        kept = dropout(jnp.ones((x.shape[1], heads, 1, width), x.dtype), self.rate, mode)
        return jnp.einsum("hbnd,bhdw->bnw", x, kernel * kept)


class _DenseProjection(Dense):
    """A dense projection whose features are divided among the heads."""

    def __init__(self, site: Site, depth: int, is_output: bool = False) -> None:
        self.heads = site.heads
        inner, layers = site.heads * depth, site.layers
        if is_output:
            has_bias = "out" in layers.biases
            super().__init__(inner, site.width, layers.residual_init, has_bias=has_bias)
        else:
            super().__init__(site.width, inner, layers.init, has_bias="qkv" in layers.biases)

    def split(self, x: Sequences) -> ByHead:
        return jnp.moveaxis(self(x).reshape(*x.shape[:2], self.heads, -1), 2, 0)

    def merge(self, x: ByHead, mode: Mode) -> Sequences:
        return self(jnp.moveaxis(x, 0, 2).reshape(*x.shape[1:3], -1))
