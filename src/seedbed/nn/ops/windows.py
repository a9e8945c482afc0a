"""The geometry of sliding windows, which convolution and pooling share."""

import itertools
from typing import Literal

import jax.numpy as jnp
from jax import Array, lax

Padding = Literal["symmetric", "same"]
"""`symmetric` pads window // 2 on both sides; `same` puts an odd pixel at the far end."""

Sizes = tuple[int, ...]
Pads = tuple[tuple[int, int], ...]


def pads_for(padding: Padding, space: Sizes, window: Sizes, strides: Sizes) -> Pads:
    """Returns how much to pad before and after each spatial axis."""
    if padding == "same":
        return tuple(lax.padtype_to_pads(space, window, strides, "SAME"))
    return tuple((size // 2, size // 2) for size in window)


def output_space(space: Sizes, window: Sizes, strides: Sizes, pads: Pads) -> Sizes:
    """Returns the number of windows that fit along each spatial axis."""
    axes = zip(space, window, strides, pads, strict=True)
    return tuple((size + sum(pad) - width) // stride + 1 for size, width, stride, pad in axes)


def shifted_slices(
    x: Array, window: Sizes, strides: Sizes, pads: Pads, fill: float = 0
) -> list[Array]:
    """Returns one slice of `x` per offset in the window: its input at every output position."""
    x = jnp.pad(x, ((0, 0), *pads, (0, 0)), constant_values=fill)
    batch, *space, channels = x.shape
    spans = [size - width + 1 for size, width in zip(space, window, strict=True)]
    slices = []
    for offset in itertools.product(*map(range, window)):
        limits = [start + span for start, span in zip(offset, spans, strict=True)]
        slices.append(lax.slice(x, (0, *offset, 0), (batch, *limits, channels), (1, *strides, 1)))
    return slices
