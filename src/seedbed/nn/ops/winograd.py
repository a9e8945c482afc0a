"""3 x 3 convolution with a quarter of the multiplications (Lavin and Gray, 2016).

Tiles and kernels are polynomials. Evaluated at a few points, they multiply point by point, which is
one matmul over the channels for each point. In float32 the error is about 4e-6 of the
largest output.
"""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from seedbed.nn.ops.bilinear import Bilinear, apply_bilinear
from seedbed.nn.ops.counting import scaled_flops

# The interpolation points for each tile size, besides infinity. The pair (0.5, -2) gives less
# rounding error than (2, -2).
_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 0.5, -2)}
_FLOATS_IN_THE_CACHE = 2**20
_MIN_TILES = 256  # With fewer at a time, packing the kernel for each matmul costs too much.
_CACHE_LINE = 16


def convolve_in_tiles(
    x: Float[Array, "batch h w inputs"], kernel: Float[Array, "3 3 inputs outputs"], side: int
) -> Float[Array, "batch h w outputs"]:
    """Convolves with stride 1 and one pixel of padding, in tiles of `side` x `side` outputs."""
    batch, height, width, _ = x.shape
    inputs, outputs = kernel.shape[2:]
    input_transform, kernel_transform, output_transform = _transforms(side)
    tiles = _overlapping_tiles(x, side)
    rows, columns = tiles.shape[3:5]
    tiles = _transformed(input_transform, tiles).reshape(len(input_transform), -1, x.shape[-1])
    kernel = _transformed(kernel_transform, kernel)
    kernel = kernel.reshape(len(kernel_transform), inputs, outputs)
    with scaled_flops(9 * height * width / (len(input_transform) * rows * columns)):
        products = tiles @ kernel
    y = _transformed(output_transform, products).reshape(side, side, batch, rows, columns, -1)
    y = y.transpose(2, 3, 0, 4, 1, 5).reshape(batch, rows * side, columns * side, -1)
    return y[:, :height, :width]


def tiles_by_kernel(x: Array, kernel: Array, side: int) -> Array:
    """Computes `convolve_in_tiles` with the CPU kernel, which takes a group of tiles at a time."""
    batch, height, width, _ = x.shape
    inputs, outputs = kernel.shape[2:]
    points, tiles = (side + 2) ** 2, batch * math.ceil(height / side) * math.ceil(width / side)
    most = max(_FLOATS_IN_THE_CACHE // (points * (inputs + outputs)), _MIN_TILES)
    group = math.ceil(tiles / math.ceil(tiles / most))
    sizes = (inputs * outputs, *[group * max(inputs, outputs)] * 2)
    plan = Bilinear(
        "winograd",
        output=(batch, height, width, outputs),
        options=(side, group),
        flops=2 * batch * height * width * kernel.size,
        # Rows that were a power of two apart would evict each other from the cache.
        rooms=tuple((points, size + _CACHE_LINE) for size in sizes),
    )
    return apply_bilinear(plan, x, kernel)


def _transforms(side: int) -> list[np.ndarray]:
    """Returns the matrices that transform a flattened input tile, kernel and output tile."""

    def values(terms: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS[side], terms, increasing=True), np.eye(terms)[-1]])

    along_one_axis = (np.linalg.inv(values(side + 2)).T, values(3), values(side).T)
    return [np.kron(each, each).astype(np.float32) for each in along_one_axis]


def _transformed(transform: np.ndarray, x: Array) -> Array:
    def product(matrix: np.ndarray, summed: int, x: Array) -> Array:
        with scaled_flops(0):
            return lax.dot_general(matrix, x, (((summed,), (0,)), ((), ())))

    apply = jax.custom_jvp(lambda x: product(transform, 1, x))
    # XLA's fast matmul needs a row-major left operand, so the gradient gets a transposed copy.
    apply.defjvps(lambda dx, *_: product(transform.T, 0, dx))
    return apply(x.reshape(transform.shape[1], -1))


def _overlapping_tiles(x: Array, side: int) -> Float[Array, "y x batch rows columns channels"]:
    """Cuts `x` into tiles by summing padded parts, since a gather's gradient needs a scatter."""
    batch, height, width, channels = x.shape
    rows, columns = -(-height // side), -(-width // side)
    below, right = (rows + 1) * side - height - 1, (columns + 1) * side - width - 1
    x = jnp.pad(x, ((0, 0), (1, below), (1, right), (0, 0)))
    blocks = x.reshape(batch, rows + 1, side, columns + 1, side, channels).transpose(
        2, 4, 0, 1, 3, 5
    )

    def part(down: int, across: int) -> Array:
        """Returns what each tile takes from its own block, or from the next one down or across."""
        pads = [(side, 0, 0) if is_next else (0, 2, 0) for is_next in (down, across)]
        piece = blocks[: 2 if down else side, : 2 if across else side]
        piece = piece[:, :, :, down : down + rows, across : across + columns]
        return lax.pad(piece, np.zeros((), x.dtype), [*pads, *[(0, 0, 0)] * 4])

    return functools.reduce(jnp.add, itertools.starmap(part, np.ndindex(2, 2)))
