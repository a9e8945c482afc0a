"""Convolution in any number of dimensions, lowered in the way that suits the platform."""

import functools
import itertools
import math
from typing import Literal

import jax.numpy as jnp
from flax import nnx
from jax import Array, lax
from jaxtyping import Float

from seedbed.nn.counting import counted
from seedbed.nn.initializers import Constant, Initializer, parameter
from seedbed.nn.lowering import tuned_for_a_cpu
from seedbed.nn.winograd import convolve_in_tiles

Padding = Literal["symmetric", "same"]
"""`symmetric` pads window // 2 on both sides; `same` puts an odd pixel at the far end."""

Sizes = tuple[int, ...]
Pads = tuple[tuple[int, int], ...]


class Conv(nnx.Module):
    def __init__(
        self,
        inputs: int,
        outputs: int,
        window: Sizes,
        *,
        init: Initializer,
        stride: int | Sizes = 1,
        padding: Padding = "symmetric",
        bias: bool = False,
        initial_bias: float = 0,
    ) -> None:
        self.kernel = parameter((*window, inputs, outputs), init)
        self.bias = parameter((outputs,), Constant(initial_bias)) if bias else None
        self.strides = (stride,) * len(window) if isinstance(stride, int) else stride
        self.padding = padding

    def __call__(self, x: Float[Array, "batch *space inputs"]) -> Float[Array, "batch ... outputs"]:
        kernel = self.kernel[...].astype(x.dtype)
        pads = pads_for(self.padding, x.shape[1:-1], kernel.shape[:-2], self.strides)
        y = convolve(x, kernel, self.strides, pads)
        return y if self.bias is None else y + self.bias[...].astype(x.dtype)


def pads_for(padding: Padding, space: Sizes, window: Sizes, strides: Sizes) -> Pads:
    if padding == "same":
        return tuple(lax.padtype_to_pads(space, window, strides, "SAME"))
    return tuple((size // 2, size // 2) for size in window)


def convolve(x: Array, kernel: Array, strides: Sizes, pads: Pads) -> Array:
    """The one place that chooses a lowering. Channels come last; kernels are (..., in, out)."""
    if not tuned_for_a_cpu():
        return convolve_natively(x, kernel, strides, pads)
    # On a CPU, XLA finds a kernel's gradient at a quarter of the speed of a matrix product.
    if side := _tile_side(x, kernel, strides, pads):
        frames = x.reshape(-1, *x.shape[-3:])
        y = convolve_in_tiles(frames, kernel.reshape(kernel.shape[-4:]), side)
        return y.reshape(*x.shape[:-1], -1)
    return convolve_as_matmul(x, kernel, strides, pads)


def convolve_natively(x: Array, kernel: Array, strides: Sizes, pads: Pads) -> Array:
    space = "DHW"[-len(strides) :]
    layout = (f"N{space}C", f"{space}IO", f"N{space}C")
    return lax.conv_general_dilated(x, kernel, strides, pads, dimension_numbers=layout)


def convolve_as_matmul(x: Array, kernel: Array, strides: Sizes, pads: Pads) -> Array:
    """Matrix products on the input's shifted slices: one in all, or one for each."""
    window, area = kernel.shape[:-2], math.prod(kernel.shape[-4:-2])
    if len(window) > 1 and x.shape[-1] <= 3 and 1 < area <= 49:
        x = _pixel_patches(x, window[-2:], strides[-2:], pads[-2:])
        window, strides = (*window[:-2], 1, 1), (*strides[:-2], 1, 1)
        pads = (*pads[:-2], (0, 0), (0, 0))
    slices, outputs = shifted_slices(x, window, strides, pads), kernel.shape[-1]
    if x.shape[-1] <= 2 * outputs or x.dtype != jnp.float32:  # Else their products are thinner.
        slices = [jnp.concatenate(slices, axis=-1)]
    parts = jnp.split(kernel.reshape(-1, outputs), len(slices))
    products = (a.reshape(-1, len(b)) @ b for a, b in zip(slices, parts, strict=True))
    return functools.reduce(jnp.add, products).reshape(*slices[0].shape[:-1], outputs)


def shifted_slices(
    x: Array, window: Sizes, strides: Sizes, pads: Pads, fill: float = 0
) -> list[Array]:
    """For each place in the window, what it sees of `x` at every output position."""
    x = jnp.pad(x, ((0, 0), *pads, (0, 0)), constant_values=fill)
    spans = [size - width + 1 for size, width in zip(x.shape[1:-1], window, strict=True)]
    return [
        lax.slice(
            x,
            (0, *corner, 0),
            (x.shape[0], *map(sum, zip(corner, spans, strict=True)), x.shape[-1]),
            (1, *strides, 1),
        )
        for corner in itertools.product(*map(range, window))
    ]


def _pixel_patches(x: Array, window: Sizes, strides: Sizes, pads: Pads) -> Array:
    """Slices of three channels are too thin to copy fast. An identity kernel picks them faster."""
    identity = jnp.eye(math.prod(window) * x.shape[-1], dtype=x.dtype)
    identity = identity.reshape(*window, x.shape[-1], -1)
    with counted(0):
        patches = convolve_natively(x.reshape(-1, *x.shape[-3:]), identity, strides, pads)
    return patches.reshape(*x.shape[:-3], *patches.shape[1:])


def _tile_side(x: Array, kernel: Array, strides: Sizes, pads: Pads) -> int | None:
    """The fastest for Winograd's method, if it applies and pays for its transforms."""
    flat = len(strides) - 2
    shape = (kernel.shape[:-2], set(strides), pads)
    if shape != ((1,) * flat + (3, 3), {1}, ((0, 0),) * flat + ((1, 1), (1, 1))):
        return None
    pixels = math.prod(x.shape[:-1])
    if x.dtype != jnp.float32 or min(kernel.shape[-2:]) < 16 or pixels < 256:
        return None
    return 4 if pixels >= 1024 and min(x.shape[-3:-1]) > 2 else 2
