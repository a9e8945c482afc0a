"""The blocks of a language model: attention, then a feed-forward layer."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from seedbed.nn import Activation, Dense, LayerNorm, Mode, activate
from seedbed.nn.residual import Streams, added, residual, reversible
from seedbed.tasks.sequence.attention import AttentionConfig, Site
from seedbed.tasks.sequence.positionwise import GLOROT, Positions, Sequences, dropped, in_chunks


class BlockPlan(NamedTuple):
    site: Site
    mlp_width: int
    mlp_chunk: int | None
    activation: Activation
    norm_epsilon: float
    reformer_dropout: bool
    """One mask for all positions, before the activation, and on each head's output."""

    def drop(self, x: Sequences, mode: Mode, positions: Positions) -> Sequences:
        return dropped(x, self.site.dropout, mode, None if self.reformer_dropout else positions)


class Stack(nnx.Module):
    """Its streams stay in float32, so that subtraction can rebuild them."""

    def __init__(
        self, kinds: Sequence[AttentionConfig], depth: int, plan: BlockPlan, is_reversible: bool
    ) -> None:
        self.depth, self.period, self.rematerialises = depth, len(kinds), not is_reversible
        for number in range(depth):
            setattr(self, f"block{number}", _Block(kinds[number % len(kinds)], plan))

    def __call__(self, streams: Streams, mode: Mode) -> Streams:
        """One loop runs all the repeats of the list of kinds."""
        by_name: dict[str, list[Any]] = {}
        for _, name, half in self._halves():
            by_name.setdefault(name, []).append(nnx.split(half))
        branches = [functools.partial(_run, x[0][0], name) for name, x in by_name.items()]
        params = [
            jax.tree.map(lambda *layers: jnp.stack(layers), *(state for _, state in repeats))
            for repeats in by_name.values()
        ]
        if self.rematerialises:
            return residual(branches, params, streams, mode)[0]
        return reversible(tuple(branches), params, streams, mode)

    def start(self, batch: int, length: int, mode: Mode) -> list[Any]:
        return [half.start(batch, length, mode) for _, _, half in self._halves()]

    def step(
        self, memories: list[Any], streams: Streams, position: Array, mode: Mode
    ) -> tuple[Streams, list[Any]]:
        updated = []
        for (repeat, name, half), memory in zip(self._halves(), memories, strict=True):
            y, memory = half.step(memory, streams[-1], position, mode.at(repeat).fork(name))
            streams = added(streams, y)
            updated.append(memory)
        return streams, updated

    def _halves(self) -> Iterator[tuple[int, str, Any]]:
        for number in range(self.depth):
            block, (repeat, kind) = getattr(self, f"block{number}"), divmod(number, self.period)
            yield repeat, f"attention{kind}", block.attention
            yield repeat, f"mlp{kind}", block.mlp


def _run(graph: Any, name: str, state: Any, x: Array, mode: Mode, buckets: Any) -> Any:
    return nnx.merge(graph, state)(x, mode.fork(name), buckets)


class _Block(nnx.Module):
    def __init__(self, kind: AttentionConfig, plan: BlockPlan) -> None:
        self.attention, self.mlp = _AttentionHalf(kind, plan), _FeedForward(plan)


class _AttentionHalf(nnx.Module):
    def __init__(self, kind: AttentionConfig, plan: BlockPlan) -> None:
        self.plan, site = plan, plan.site
        self.norm = LayerNorm(site.width, plan.norm_epsilon)
        self.heads = kind.build(site._replace(head_dropout=site.dropout * plan.reformer_dropout))

    def __call__(self, x: Sequences, mode: Mode, buckets: Any) -> tuple[Sequences, Any]:
        y, buckets = self.heads(self.norm(x).astype(mode.dtype), mode, buckets)
        if not self.plan.reformer_dropout:
            y = self.plan.drop(y, mode.fork("branch"), jnp.arange(x.shape[1]))
        return y, buckets

    def start(self, batch: int, length: int, mode: Mode) -> Any:
        return self.heads.start(batch, length, mode.dtype)

    def step(self, memory: Any, x: Sequences, position: Array, mode: Mode) -> tuple[Sequences, Any]:
        return self.heads.step(memory, self.norm(x).astype(mode.dtype), position, mode)


class _FeedForward(nnx.Module):
    def __init__(self, plan: BlockPlan) -> None:
        self.plan, width = plan, plan.site.width
        self.norm = LayerNorm(width, plan.norm_epsilon)
        self.hidden = Dense(width, plan.mlp_width, GLOROT)
        self.out = Dense(plan.mlp_width, width, GLOROT)

    def __call__(self, x: Sequences, mode: Mode, buckets: None = None) -> tuple[Sequences, None]:
        plan, inner = self.plan, mode.fork("hidden")

        def transform(positions: Positions, x: Sequences) -> Sequences:
            x = self.hidden(self.norm(x).astype(mode.dtype))
            if plan.reformer_dropout:
                x = activate(plan.activation, plan.drop(x, inner, positions))
            else:
                x = plan.drop(activate(plan.activation, x), inner, positions)
            return plan.drop(self.out(x), mode.fork("branch"), positions)

        return in_chunks(transform, plan.mlp_chunk, x), None

    def start(self, batch: int, length: int, mode: Mode) -> None:
        return None

    def step(self, memory: None, x: Sequences, at: Array, mode: Mode) -> tuple[Sequences, None]:
        return self(x, mode)
