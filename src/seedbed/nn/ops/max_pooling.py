"""The maximum over sliding windows. Among equal values, the first gets the gradient."""

import functools
from typing import TypeVar

import jax.numpy as jnp
from jax import Array, lax

from seedbed.nn.ops.platform import target_platform
from seedbed.nn.ops.windows import Pads, Sizes, shifted_slices

T = TypeVar("T")


def window_max(x: Array, window: Sizes, strides: Sizes, pads: Pads) -> Array:
    """Returns each window's maximum, in the form that is fastest on the target platform."""
    if target_platform() not in ("cpu", "gpu"):
        return window_max_reference(x, window, strides, pads)
    # XLA's own gradient is a scatter. On a CPU that takes five times as long, and on a GPU it is
    # deterministic only after sorting all the outputs.
    return window_max_by_axis(x, window, strides, pads)


def window_max_reference(x: Array, window: Sizes, strides: Sizes, pads: Pads) -> Array:
    """Returns each window's maximum with XLA's own windowed reduction."""
    all_pads = ((0, 0), *pads, (0, 0))
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, *window, 1), (1, *strides, 1), all_pads)


def window_max_by_axis(x: Array, window: Sizes, strides: Sizes, pads: Pads) -> Array:
    """Returns each window's maximum by comparing shifted slices, one axis at a time."""
    for axis in reversed(range(len(window))):
        slices = shifted_slices(
            x,
            _only_on(axis, window, 1),
            _only_on(axis, strides, 1),
            _only_on(axis, pads, (0, 0)),
            fill=-jnp.inf,
        )
        x = functools.reduce(lambda a, b: jnp.where((b > a) | jnp.isnan(b), b, a), slices)
    return x


def _only_on(axis: int, values: tuple[T, ...], elsewhere: T) -> tuple[T, ...]:
    return tuple(value if index == axis else elsewhere for index, value in enumerate(values))
