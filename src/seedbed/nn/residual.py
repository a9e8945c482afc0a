"""Runs a deep stack of residual layers as one compiled loop, plainly or reversibly."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from seedbed.nn.gathering import all_but_weights, gathered, has_deferred
from seedbed.nn.mode import Mode

Streams = tuple[Array, ...]
Branch = Callable[[Any, Array, Mode, Any], tuple[Array, Any]]
"""`(params, x, mode, choices) -> (y, choices)`. Choices are discrete decisions, such as hashes.

When `choices` is None, the branch makes them. Otherwise it must reuse the ones that it is given.
"""


_unrolling = jax.make_user_context(False)


def unrolling() -> contextlib.AbstractContextManager[None]:
    """Asks the stacks traced in this block to call each layer as itself, for a debugger to see."""
    return _unrolling(True)


def is_unrolling() -> bool:
    """Returns whether a stack should call its layers one by one, as it should without `jit` too."""
    return _unrolling.value or jax.config.values["jax_disable_jit"]


def added(streams: Streams, y: Array) -> Streams:
    """Adds a branch's output to the first stream, and moves that stream to the end.

    The next branch reads the last stream.
    """
    return (*streams[1:], streams[0] + y)


def residual(
    branches: Sequence[Branch], params: Sequence[Any], streams: Streams, mode: Mode
) -> tuple[Streams, list[Any]]:
    """Runs the branches in order, once for each row of their stacked `params`.

    It returns the final streams, and the choices of every branch.
    """

    def repeat(streams: Streams, inputs: Any) -> tuple[Streams, list[Any]]:
        number, layer_params = inputs
        choices = []
        for branch, weights in zip(branches, layer_params, strict=True):
            y, chosen = branch(*gathered(weights, streams[-1]), mode.at(number), None)
            streams = added(streams, y)
            choices.append(chosen)
        return streams, choices

    body = repeat
    if mode.remat or has_deferred(params):
        body = jax.checkpoint(repeat, policy=None if mode.remat else all_but_weights)
    return lax.scan(body, streams, (_layer_indices(params), params))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def reversible(
    branches: Sequence[Branch], params: Sequence[Any], streams: Streams, mode: Mode
) -> Streams:
    """Computes `residual` on two streams, without storing each layer's input.

    The backward pass reconstructs a layer's input from its output.
    """
    return residual(branches, params, streams, mode)[0]


def _forward(branches: Sequence[Branch], params: Any, streams: Streams, mode: Mode) -> Any:
    # A rebuilt input differs by rounding, which could flip a choice. So the choices are kept.
    streams, choices = residual(branches, params, streams, mode)
    return streams, (params, streams, mode, choices)


def _backward(branches: Sequence[Branch], saved: Any, gradients: Streams) -> Any:
    params, outputs, mode, choices = saved

    def undo(state: Any, inputs: Any) -> Any:
        (read, written), (d_read, d_written) = state
        number, layer_params, chosen = inputs
        d_layer_params: list[Any] = []
        for branch, weights, choice in reversed(
            list(zip(branches, layer_params, chosen, strict=True))
        ):
            replay = functools.partial(_replayed, branch, mode.at(number), choice)
            y, pull_back = jax.vjp(replay, weights, read)
            d_weights, d_x = pull_back(d_written.astype(y.dtype))
            read, written = written - y, read
            d_read, d_written = d_written, d_read + d_x
            d_layer_params.insert(0, d_weights)
        return ((read, written), (d_read, d_written)), d_layer_params

    inputs = (_layer_indices(params), params, choices)
    (_, d_streams), d_params = lax.scan(undo, (outputs, gradients), inputs, reverse=True)
    return d_params, d_streams, None


reversible.defvjp(_forward, _backward)


def _replayed(branch: Branch, mode: Mode, choices: Any, params: Any, x: Array) -> Array:
    return branch(*gathered(params, x), mode, choices)[0]


def _layer_indices(params: Any) -> Array:
    return jnp.arange(len(jax.tree.leaves(params)[0]))
