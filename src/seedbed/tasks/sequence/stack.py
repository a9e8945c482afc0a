"""The blocks of a language model: attention, then a feed-forward layer."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from seedbed import kernels
from seedbed.nn import Activation, Mode, activate
from seedbed.nn.residual import Streams, added, is_unrolling, residual, reversible
from seedbed.tasks.sequence.attention import AttentionConfig, Site
from seedbed.tasks.sequence.positionwise import (
    PackedPositions,
    Positions,
    Sequences,
    dropped,
    in_chunks,
)

_MAX_UNROLLED_DEPTH = 24


class BlockPlan(NamedTuple):
    """The settings that all blocks of a stack share."""

    site: Site
    mlp_width: int
    mlp_chunk: int | None
    activation: Activation
    reformer_dropout: bool
    """Whether dropout is the Reformer's, which shares one mask among all positions.

    It is then applied before the activation, and to each head's output.
    """
    is_gated: bool = False
    has_post_norms: bool = False
    drops_hidden: bool = True
    """Whether dropout also applies between the feed-forward layers."""

    def drop(self, x: Sequences, mode: Mode, positions: Positions) -> Sequences:
        """Applies the blocks' dropout."""
        return dropped(x, self.site.dropout, mode, None if self.reformer_dropout else positions)


class Stack(nnx.Module):
    """A stack of blocks. Its streams stay in float32, so that subtraction can rebuild them."""

    gathers_weights = True

    def __init__(
        self, kinds: Sequence[AttentionConfig], depth: int, plan: BlockPlan, is_reversible: bool
    ) -> None:
        self.depth = depth
        self.period = len(kinds)
        self.rematerialises = not is_reversible
        for number in range(depth):
            setattr(self, f"block{number}", _Block(kinds[number % len(kinds)], plan))

    def __call__(
        self, streams: Streams, mode: Mode, packed: PackedPositions | None = None
    ) -> Streams:
        """Runs the blocks in one compiled loop, with an iteration per cycle of attention kinds."""
        if is_unrolling() or self._is_faster_unrolled(mode):
            for repeat, name, sublayer in self._sublayers():
                y, _ = sublayer(streams[-1], mode.at(repeat).fork(name), None, packed)
                streams = added(streams, y)
            return streams
        by_name: dict[str, list[Any]] = {}
        for _, name, sublayer in self._sublayers():
            by_name.setdefault(name, []).append(nnx.split(sublayer))
        branches = []
        for name, repeats in by_name.items():
            graph, _ = repeats[0]
            branches.append(functools.partial(_run, graph, name, packed))
        params = [_stacked([state for _, state in repeats]) for repeats in by_name.values()]
        if self.rematerialises:
            return residual(branches, params, streams, mode)[0]
        return reversible(tuple(branches), params, streams, mode)

    def start(self, batch: int, length: int, mode: Mode) -> list[Any]:
        """Returns the empty decoding cache of each sublayer."""
        return [sublayer.start(batch, length, mode) for _, _, sublayer in self._sublayers()]

    def step(
        self, memories: list[Any], streams: Streams, position: Array | None, mode: Mode
    ) -> tuple[Streams, list[Any]]:
        """Decodes one position, and returns the streams and the updated caches.

        Without a `position`, the streams hold a whole prompt, and the caches are still empty.
        """
        updated = []
        for (repeat, name, sublayer), memory in zip(self._sublayers(), memories, strict=True):
            y, memory = sublayer.step(memory, streams[-1], position, mode.at(repeat).fork(name))
            streams = added(streams, y)
            updated.append(memory)
        return streams, updated

    def _is_faster_unrolled(self, mode: Mode) -> bool:
        """A loop copies every weight and gradient, and layers of CPU kernels compile quickly."""
        stores_activations = self.rematerialises and not mode.remat
        is_shallow = self.depth <= _MAX_UNROLLED_DEPTH
        return stores_activations and is_shallow and kernels.take(jnp.zeros((), mode.dtype))

    def _sublayers(self) -> Iterator[tuple[int, str, Any]]:
        """Yields the cycle number, the name and the module of each sublayer."""
        for number in range(self.depth):
            block = getattr(self, f"block{number}")
            repeat, kind = divmod(number, self.period)
            yield repeat, f"attention{kind}", block.attention
            yield repeat, f"mlp{kind}", block.mlp


def _stacked(states: Sequence[Any]) -> Any:
    """Stacks the layers' weights. One loop runs them all, so all are gathered like the first."""
    by_weight = zip(*map(jax.tree.leaves, states), strict=True)
    return jax.tree.unflatten(jax.tree.structure(states[0]), map(jnp.stack, by_weight))


def _run(graph: Any, name: str, packed: Any, state: Any, x: Array, mode: Mode, buckets: Any) -> Any:
    return nnx.merge(graph, state)(x, mode.fork(name), buckets, packed)


class _Block(nnx.Module):
    def __init__(self, kind: AttentionConfig, plan: BlockPlan) -> None:
        self.attention = _AttentionSublayer(kind, plan)
        self.mlp = _FeedForward(plan)


class _Sublayer(nnx.Module):
    """A residual branch, with a norm before it and optionally one after it."""

    def __init__(self, plan: BlockPlan) -> None:
        self.plan = plan
        site = plan.site
        self.norm = site.layers.norm(site.width)
        self.post_norm = site.layers.norm(site.width) if plan.has_post_norms else None

    def entering(self, x: Sequences, mode: Mode) -> Sequences:
        return self.norm(x).astype(mode.dtype)

    def leaving(self, y: Sequences) -> Sequences:
        return y if self.post_norm is None else self.post_norm(y)


class _AttentionSublayer(_Sublayer):
    def __init__(self, kind: AttentionConfig, plan: BlockPlan) -> None:
        super().__init__(plan)
        head_dropout = plan.site.dropout if plan.reformer_dropout else 0.0
        self.heads = kind.build(plan.site._replace(head_dropout=head_dropout))

    def __call__(
        self, x: Sequences, mode: Mode, buckets: Any, packed: PackedPositions | None
    ) -> tuple[Sequences, Any]:
        options = {} if packed is None else {"packed": packed}  # Not every layer can pack.
        y, buckets = self.heads(self.entering(x, mode), mode, buckets, **options)
        y = self.leaving(y)
        if not self.plan.reformer_dropout:
            y = self.plan.drop(y, mode.fork("branch"), jnp.arange(x.shape[1]))
        return y, buckets

    def start(self, batch: int, length: int, mode: Mode) -> Any:
        return self.heads.start(batch, length, mode.dtype)

    def step(
        self, memory: Any, x: Sequences, position: Array | None, mode: Mode
    ) -> tuple[Sequences, Any]:
        if position is None:
            y, memory = self.heads.prefill(memory, self.entering(x, mode), mode)
        else:
            y, memory = self.heads.step(memory, self.entering(x, mode), position, mode)
        return self.leaving(y), memory


class _FeedForward(_Sublayer):
    def __init__(self, plan: BlockPlan) -> None:
        super().__init__(plan)
        width, layers = plan.site.width, plan.site.layers
        self.gate = layers.mlp(width, plan.mlp_width) if plan.is_gated else None
        self.hidden = layers.mlp(width, plan.mlp_width)
        self.out = layers.mlp(plan.mlp_width, width, is_output=True)

    def __call__(
        self, x: Sequences, mode: Mode, buckets: None = None, packed: Any = None
    ) -> tuple[Sequences, None]:
        def transform(positions: Positions, x: Sequences) -> Sequences:
            hidden = self._activated(self.entering(x, mode), mode.fork("hidden"), positions)
            return self.plan.drop(self.leaving(self.out(hidden)), mode.fork("branch"), positions)

        return in_chunks(transform, self.plan.mlp_chunk, x), None

    def start(self, batch: int, length: int, mode: Mode) -> None:
        return None

    def step(
        self, memory: None, x: Sequences, position: Array | None, mode: Mode
    ) -> tuple[Sequences, None]:
        return self(x, mode)

    def _activated(self, x: Sequences, mode: Mode, positions: Positions) -> Array:
        plan = self.plan
        if plan.reformer_dropout:
            return activate(plan.activation, plan.drop(self.hidden(x), mode, positions))
        if self.gate is None:
            hidden = activate(plan.activation, self.hidden(x))
        else:
            hidden = activate(plan.activation, self.gate(x)) * self.hidden(x)
        return plan.drop(hidden, mode, positions) if plan.drops_hidden else hidden
