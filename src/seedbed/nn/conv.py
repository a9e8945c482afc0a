"""Convolution in any number of dimensions, lowered in the way that suits the platform."""

import itertools
from typing import Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array, lax
from jaxtyping import Float

from seedbed.nn.initializers import Constant, Initializer, parameter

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
    # XLA's CPU convolution runs a ResNet-50 step at about 0.6 of the speed of its matrix product.
    lowering = convolve_as_matmul if jax.default_backend() == "cpu" else convolve_natively
    return lowering(x, kernel, strides, pads)


def convolve_natively(x: Array, kernel: Array, strides: Sizes, pads: Pads) -> Array:
    space = "DHW"[-len(strides) :]
    layout = (f"N{space}C", f"{space}IO", f"N{space}C")
    return lax.conv_general_dilated(x, kernel, strides, pads, dimension_numbers=layout)


def convolve_as_matmul(x: Array, kernel: Array, strides: Sizes, pads: Pads) -> Array:
    """One matrix product, on the input's shifted slices laid side by side."""
    patches = jnp.concatenate(_shifted_slices(x, kernel.shape[:-2], strides, pads), axis=-1)
    rows = patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(-1, kernel.shape[-1])
    return rows.reshape(*patches.shape[:-1], kernel.shape[-1])


def _shifted_slices(x: Array, window: Sizes, strides: Sizes, pads: Pads) -> list[Array]:
    """For each place in the window, what it sees of `x` at every output position."""
    x = jnp.pad(x, ((0, 0), *pads, (0, 0)))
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
