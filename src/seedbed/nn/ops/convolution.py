"""Convolution in one to three dimensions. Channels come last, and kernels are (..., in, out)."""

import functools
import math

import jax.numpy as jnp
from jax import Array, lax

from seedbed import kernels
from seedbed.nn.ops.bilinear import Bilinear, apply_bilinear
from seedbed.nn.ops.counting import scaled_flops
from seedbed.nn.ops.matmul import matmul
from seedbed.nn.ops.platform import target_platform
from seedbed.nn.ops.tracing import traced_once
from seedbed.nn.ops.windows import Pads, Sizes, output_space, shifted_slices
from seedbed.nn.ops.winograd import convolve_in_tiles, tiles_by_kernel

_FLOATS_IN_THE_CACHE = 2**20
_MIN_PATCHES = 512  # With fewer at a time, packing the kernel for each matmul costs too much.


@traced_once(2, 3)
def convolve(x: Array, kernel: Array, strides: Sizes, pads: Pads) -> Array:
    """Convolves `x` with `kernel`, in the form that is fastest on the target platform."""
    if target_platform() != "cpu":
        return convolve_reference(x, kernel, strides, pads)
    # On a CPU, XLA computes a kernel's gradient at a quarter of the speed of a matmul.
    if side := _winograd_tile_side(x, kernel, strides, pads):
        frames = x.reshape(-1, *x.shape[-3:])
        in_tiles = tiles_by_kernel if kernels.take(x) else convolve_in_tiles
        y = in_tiles(frames, kernel.reshape(kernel.shape[-4:]), side)
        return y.reshape(*x.shape[:-1], -1)
    if kernels.take(x, kernel):
        return convolve_by_kernel(x, kernel, strides, pads)
    return convolve_as_matmul(x, kernel, strides, pads)


def convolve_reference(x: Array, kernel: Array, strides: Sizes, pads: Pads) -> Array:
    """Convolves with XLA's own convolution."""
    space = "DHW"[-len(strides) :]
    layout = (f"N{space}C", f"{space}IO", f"N{space}C")
    return lax.conv_general_dilated(x, kernel, strides, pads, dimension_numbers=layout)


def convolve_as_matmul(x: Array, kernel: Array, strides: Sizes, pads: Pads) -> Array:
    """Convolves by multiplying the input's shifted slices, in one matmul or in one per slice."""
    window = kernel.shape[:-2]
    area = math.prod(kernel.shape[-4:-2])
    outputs = kernel.shape[-1]
    if len(window) > 1 and x.shape[-1] <= 3 and 1 < area <= 49:
        x = _pixel_patches(x, window[-2:], strides[-2:], pads[-2:])
        window = (*window[:-2], 1, 1)
        strides = (*strides[:-2], 1, 1)
        pads = (*pads[:-2], (0, 0), (0, 0))
    slices = shifted_slices(x, window, strides, pads)
    # With far more inputs than outputs, adding the slices' products beats copying the slices.
    if x.shape[-1] <= 2 * outputs or x.dtype != jnp.float32:
        slices = [jnp.concatenate(slices, axis=-1)]
    parts = jnp.split(kernel.reshape(-1, outputs), len(slices))
    products = (a.reshape(-1, len(b)) @ b for a, b in zip(slices, parts, strict=True))
    return functools.reduce(jnp.add, products).reshape(*slices[0].shape[:-1], outputs)


def convolve_by_kernel(x: Array, kernel: Array, strides: Sizes, pads: Pads) -> Array:
    """Convolves with the CPU kernel, which copies out only a few lines of patches at a time."""
    *window, inputs, outputs = kernel.shape
    space = output_space(x.shape[1:-1], tuple(window), strides, pads)
    if set(window) | set(strides) == {1} and space == x.shape[1:-1]:
        y = matmul(x.reshape(-1, inputs), kernel.reshape(inputs, outputs))
        return y.reshape(len(x), *space, outputs)
    ones = (1,) * (3 - len(strides))  # The kernel is for three dimensions.
    values, lines = kernel.size // outputs, len(x) * math.prod(space[:-1])
    patches = max(_FLOATS_IN_THE_CACHE // values, _MIN_PATCHES)
    groups = math.ceil(lines * space[-1] / patches)
    plan = Bilinear(
        "convolve",
        output=(len(x), *ones, *space, outputs),
        options=(*ones, *strides, *[0] * len(ones), *(before for before, _ in pads)),
        flops=2 * lines * space[-1] * kernel.size,
        rooms=((math.ceil(lines / groups), space[-1], values),),
    )
    volume = x.reshape(len(x), *ones, *x.shape[1:])
    y = apply_bilinear(plan, volume, kernel.reshape(*ones, *kernel.shape))
    return y.reshape(len(x), *space, outputs)


def _pixel_patches(x: Array, window: Sizes, strides: Sizes, pads: Pads) -> Array:
    """Extracts patches with an identity kernel, since slices of three channels copy slowly."""
    identity = jnp.eye(math.prod(window) * x.shape[-1], dtype=x.dtype)
    identity = identity.reshape(*window, x.shape[-1], -1)
    with scaled_flops(0):
        patches = convolve_reference(x.reshape(-1, *x.shape[-3:]), identity, strides, pads)
    return patches.reshape(*x.shape[:-3], *patches.shape[1:])


def _winograd_tile_side(x: Array, kernel: Array, strides: Sizes, pads: Pads) -> int | None:
    """Returns the fastest tile size, or None if Winograd's method does not apply or pay off."""
    leading_axes = len(strides) - 2
    is_padded_3x3 = (
        kernel.shape[:-2] == (1,) * leading_axes + (3, 3)
        and set(strides) == {1}
        and pads == ((0, 0),) * leading_axes + ((1, 1), (1, 1))
    )
    if not is_padded_3x3:
        return None
    pixels = math.prod(x.shape[:-1])
    # With fewer pixels, transforming the kernel takes longer than the tiles save.
    for_small_tiles, for_large_tiles = (128, 768) if kernels.take(x) else (256, 1024)
    if x.dtype != jnp.float32 or min(kernel.shape[-2:]) < 16 or pixels < for_small_tiles:
        return None
    return 4 if pixels >= for_large_tiles and min(x.shape[-3:-1]) > 2 else 2
