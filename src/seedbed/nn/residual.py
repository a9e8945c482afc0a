"""A deep stack of residual layers as one compiled loop, and its reversible form."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from seedbed.nn.mode import Mode

Streams = tuple[Array, ...]
Branch = Callable[[Any, Array, Mode, Any], tuple[Array, Any]]
"""`(params, x, mode, choices) -> (y, choices)`. Choices are discrete decisions, such as hashes.

Given None, a branch makes them. Given its earlier ones, it must keep to them.
"""


def added(streams: Streams, y: Array) -> Streams:
    """A branch reads the last stream and adds to the first, which then goes last."""
    return (*streams[1:], streams[0] + y)


def residual(
    branches: Sequence[Branch], params: Sequence[Any], streams: Streams, mode: Mode
) -> tuple[Streams, list[Any]]:
    """Runs the branches in turn, once for each row of their stacked `params`."""

    def repeat(streams: Streams, inputs: Any) -> tuple[Streams, list[Any]]:
        number, own = inputs
        choices = []
        for branch, weights in zip(branches, own, strict=True):
            y, chosen = branch(weights, streams[-1], mode.at(number), None)
            streams = added(streams, y)
            choices.append(chosen)
        return streams, choices

    body = jax.checkpoint(repeat) if mode.remat else repeat
    return lax.scan(body, streams, (_numbers(params), params))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def reversible(
    branches: Sequence[Branch], params: Sequence[Any], streams: Streams, mode: Mode
) -> Streams:
    """`residual` on two streams. Its gradient rebuilds each layer's input from its output."""
    return residual(branches, params, streams, mode)[0]


def _forward(branches: Sequence[Branch], params: Any, streams: Streams, mode: Mode) -> Any:
    # A rebuilt input differs by rounding, which could flip a choice. So the choices are kept.
    streams, choices = residual(branches, params, streams, mode)
    return streams, (params, streams, mode, choices)


def _backward(branches: Sequence[Branch], kept: Any, gradients: Streams) -> Any:
    params, outputs, mode, choices = kept

    def undo(state: Any, inputs: Any) -> Any:
        (read, written), (d_read, d_written) = state
        number, own, chosen = inputs
        d_own: list[Any] = []
        for branch, weights, choice in reversed(list(zip(branches, own, chosen, strict=True))):
            replay = functools.partial(_replayed, branch, mode.at(number), choice)
            y, pull_back = jax.vjp(replay, weights, read)
            d_weights, d_x = pull_back(d_written.astype(y.dtype))
            read, written = written - y, read
            d_read, d_written = d_written, d_read + d_x
            d_own.insert(0, d_weights)
        return ((read, written), (d_read, d_written)), d_own

    inputs = (_numbers(params), params, choices)
    (_, d_streams), d_params = lax.scan(undo, (outputs, gradients), inputs, reverse=True)
    return d_params, d_streams, None


reversible.defvjp(_forward, _backward)


def _replayed(branch: Branch, mode: Mode, choices: Any, params: Any, x: Array) -> Array:
    return branch(params, x, mode, choices)[0]


def _numbers(params: Any) -> Array:
    return jnp.arange(len(jax.tree.leaves(params)[0]))
