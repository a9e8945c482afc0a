"""Depthwise convolution of images. Channels come last, and kernels are (rows, columns, channels).

On a CPU, XLA's grouped convolution and its gradients are tens of times slower than the same
arithmetic written as sums of shifted slices, which compile to loops that are vectorised over the
channels.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from seedbed import kernels
from seedbed.nn.ops.bilinear import Bilinear, apply_bilinear
from seedbed.nn.ops.counting import scaled_flops, summed_products
from seedbed.nn.ops.platform import target_platform
from seedbed.nn.ops.windows import Pads, output_space, shifted_slices

_MAX_KERNEL_WINDOW = 7


def convolve_depthwise(x: Array, kernel: Array, stride: int, pads: Pads) -> Array:
    """Convolves each channel with its own kernel, in the form that is fastest on the platform."""
    if target_platform() != "cpu":
        return depthwise_reference(x, kernel, stride, pads)
    kernel, pads = _without_idle_taps(x, kernel, stride, pads)
    wide, kernel = x.astype(jnp.float32), kernel.astype(jnp.float32)
    has_kernel = kernels.take(wide) and max(kernel.shape[:2]) <= _MAX_KERNEL_WINDOW
    form = depthwise_by_kernel if has_kernel else depthwise_as_slices
    return form(wide, kernel, stride, pads).astype(x.dtype)


def depthwise_by_kernel(x: Array, kernel: Array, stride: int, pads: Pads) -> Array:
    """Convolves with the CPU kernel."""
    space = output_space(x.shape[1:3], kernel.shape[:2], (stride, stride), pads)
    options = (stride, pads[0][0], pads[1][0])
    flops = 2 * len(x) * math.prod(space) * kernel.size
    plan = Bilinear("depthwise", (len(x), *space, x.shape[-1]), options, flops)
    return apply_bilinear(plan, x, kernel)


def depthwise_reference(x: Array, kernel: Array, stride: int, pads: Pads) -> Array:
    """Convolves with XLA's own grouped convolution."""
    return lax.conv_general_dilated(
        x,
        kernel[:, :, None],
        (stride, stride),
        pads,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[-1],
    )


def _without_idle_taps(x: Array, kernel: Array, stride: int, pads: Pads) -> tuple[Array, Pads]:
    """Cuts off the kernel's edges that meet only padding, as a 7x7 kernel's do on a 3x3 map."""
    kept, smaller_pads = [], []
    for size, window, (before, after) in zip(x.shape[1:3], kernel.shape[:2], pads, strict=True):
        last_start = (before + size + after - window) // stride * stride
        first, stop = max(before - last_start, 0), min(before + size, window)
        kept.append(slice(first, stop))
        smaller_pads.append((before - first, after - (window - stop)))
    return kernel[tuple(kept)], tuple(smaller_pads)


def _sum_of_slices(x: Array, kernel: Array, stride: int, pads: Pads) -> Array:
    slices = shifted_slices(x, kernel.shape[:2], (stride, stride), pads)
    taps = jnp.unstack(kernel.reshape(len(slices), 1, 1, 1, -1))
    with summed_products():
        return functools.reduce(lax.add, map(lax.mul, slices, taps))


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def depthwise_as_slices(x: Array, kernel: Array, stride: int, pads: Pads) -> Array:
    """Convolves by adding one shifted slice of the input for each tap of the kernel."""
    return _convolve(x, kernel, stride, pads)


# The jit lets a model's many layers of one shape share a trace.
_convolve = jax.jit(_sum_of_slices, static_argnums=(2, 3))


def _forward(x: Array, kernel: Array, stride: int, pads: Pads) -> tuple[Array, tuple[Array, Array]]:
    return _convolve(x, kernel, stride, pads), (x, kernel)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _backward(
    stride: int, pads: Pads, inputs: tuple[Array, Array], dy: Array
) -> tuple[Array, Array]:
    x, kernel = inputs
    return (
        _input_gradient(x.shape, kernel, dy, stride, pads),
        _kernel_gradient(x, kernel.shape, dy, stride, pads),
    )


depthwise_as_slices.defvjp(_forward, _backward)


def _input_gradient(
    shape: tuple[int, ...], kernel: Array, dy: Array, stride: int, pads: Pads
) -> Array:
    """Convolves `dy`, spread out by the stride, with the flipped kernel."""
    spreading = []
    for axis, (before, _) in enumerate(pads):
        window, spread_size = kernel.shape[axis], (dy.shape[axis + 1] - 1) * stride + 1
        spreading.append((window - 1 - before, shape[axis + 1] + before - spread_size, stride - 1))
    spread = lax.pad(dy, jnp.zeros((), dy.dtype), [(0, 0, 0), *spreading, (0, 0, 0)])
    with scaled_flops(stride**-2):  # The other products are with zeros.
        return _sum_of_slices(spread, kernel[::-1, ::-1], 1, ((0, 0), (0, 0)))


def _kernel_gradient(x: Array, shape: tuple[int, ...], dy: Array, stride: int, pads: Pads) -> Array:
    """Accumulates the products of one row of `dy` at a time, in sums that stay in the cache.

    A reduction for each tap would read both arrays once per tap, and is ten times slower.
    """
    rows, columns, channels = shape
    batch, height, width, _ = dy.shape
    x = jnp.pad(x, ((0, 0), *pads, (0, 0)))
    span = (width - 1) * stride + 1

    def add_row(number: Array, sums: list[Array]) -> list[Array]:
        example, row = lax.div(number, height), lax.rem(number, height)
        band = lax.dynamic_slice(x, (example, row * stride, 0, 0), (1, rows, *x.shape[2:]))[0]
        dy_row = lax.dynamic_slice(dy, (example, row, 0, 0), (1, 1, width, channels))[0]
        with summed_products():
            return [
                total + lax.slice_in_dim(band, column, column + span, stride, axis=1) * dy_row
                for column, total in enumerate(sums)
            ]

    zeros = [jnp.zeros((rows, width, channels), x.dtype)] * columns
    return jnp.stack(lax.fori_loop(0, batch * height, add_row, zeros), axis=1).sum(2)
