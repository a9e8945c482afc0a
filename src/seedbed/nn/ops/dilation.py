"""Dilated convolution of images, by way of the fast forms of the ordinary one."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array


def dilated(convolve: Callable[[Array], Array], x: Array, rate: int) -> Array:
    """Applies a convolution that keeps the size of `x`, with its taps `rate` pixels apart.

    Such taps only ever meet pixels of one of `rate**2` interleaved grids, so each grid is convolved
    as an image of its own.
    """
    if rate == 1:
        return convolve(x)
    batch, height, width, _ = x.shape
    rows, columns = -(-height // rate), -(-width // rate)
    x = jnp.pad(x, ((0, 0), (0, -height % rate), (0, -width % rate), (0, 0)))
    grids = x.reshape(batch, rows, rate, columns, rate, -1).transpose(0, 2, 4, 1, 3, 5)
    y = convolve(grids.reshape(batch * rate**2, rows, columns, -1))
    y = y.reshape(batch, rate, rate, rows, columns, -1).transpose(0, 3, 1, 4, 2, 5)
    return y.reshape(batch, rows * rate, columns * rate, -1)[:, :height, :width]
