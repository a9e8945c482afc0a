"""Pooling in any number of dimensions, and upsampling for images. Channels come last."""

import jax.numpy as jnp
from jax import Array, lax

from seedbed.nn.ops.max_pooling import window_max
from seedbed.nn.ops.windows import Padding, Sizes, pads_for


def max_pool(x: Array, window: Sizes, strides: Sizes, padding: Padding) -> Array:
    """Returns the maximum of each window. Among equal values, the first gets the gradient."""
    pads = pads_for(padding, x.shape[1:-1], window, strides)
    return window_max(x, window, strides, pads)


def average_pool(x: Array, window: Sizes, strides: Sizes, padding: Padding) -> Array:
    """Returns the mean of each window, not counting the padding."""
    pads = ((0, 0), *pads_for(padding, x.shape[1:-1], window, strides), (0, 0))

    def total(values: Array) -> Array:
        return lax.reduce_window(values, 0.0, lax.add, (1, *window, 1), (1, *strides, 1), pads)

    return total(x) / total(jnp.ones((1, *x.shape[1:-1], 1), x.dtype))


def upsample(x: Array, factor: int, size: Sizes) -> Array:
    """Repeats each pixel `factor` times along both axes, and crops the result to `size`.

    The crop undoes the rounding up that halving an odd size causes.
    """
    batch, height, width, channels = x.shape
    shape = (batch, height, factor, width, factor, channels)
    repeated = jnp.broadcast_to(x[:, :, None, :, None], shape)
    return repeated.reshape(batch, height * factor, -1, channels)[:, : size[0], : size[1]]
