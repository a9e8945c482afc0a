"""Pooling over windows, in any number of dimensions, and its opposite for images."""

import functools
from typing import TypeVar

import jax.numpy as jnp
from jax import Array, lax

from seedbed.nn.conv import Padding, Sizes, pads_for, shifted_slices
from seedbed.nn.lowering import tuned_for_a_cpu

T = TypeVar("T")


def max_pool(x: Array, window: Sizes, strides: Sizes, padding: Padding) -> Array:
    """Of equal values, the first gets the gradient."""
    pads = pads_for(padding, x.shape[1:-1], window, strides)
    if not tuned_for_a_cpu():
        all_pads = ((0, 0), *pads, (0, 0))
        return lax.reduce_window(x, -jnp.inf, lax.max, (1, *window, 1), (1, *strides, 1), all_pads)
    # One axis at a time. XLA's own gradient is a scatter, which takes five times as long.
    for axis in reversed(range(len(window))):
        width, step = (_only(axis, sizes, 1) for sizes in (window, strides))
        slices = shifted_slices(x, width, step, _only(axis, pads, (0, 0)), -jnp.inf)
        x = functools.reduce(lambda a, b: jnp.where((b > a) | jnp.isnan(b), b, a), slices)
    return x


def _only(axis: int, values: tuple[T, ...], elsewhere: T) -> tuple[T, ...]:
    return tuple(value if place == axis else elsewhere for place, value in enumerate(values))


def average_pool(x: Array, window: Sizes, strides: Sizes, padding: Padding) -> Array:
    """Padding does not count towards a window's mean."""
    pads = ((0, 0), *pads_for(padding, x.shape[1:-1], window, strides), (0, 0))

    def total(values: Array) -> Array:
        return lax.reduce_window(values, 0.0, lax.add, (1, *window, 1), (1, *strides, 1), pads)

    return total(x) / total(jnp.ones((1, *x.shape[1:-1], 1), x.dtype))


def upsample(x: Array, factor: int, size: Sizes) -> Array:
    """Repeats each pixel, and cuts off what halving an odd size had rounded up."""
    batch, height, width, channels = x.shape
    shape = (batch, height, factor, width, factor, channels)
    repeated = jnp.broadcast_to(x[:, :, None, :, None], shape)
    return repeated.reshape(batch, height * factor, -1, channels)[:, : size[0], : size[1]]
