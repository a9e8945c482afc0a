"""3 x 3 convolution with a quarter of the multiplications (Lavin and Gray, 2016).

Tiles and kernels are polynomials. Evaluated at a few points, they multiply point by point, which is
one matrix product over the channels for each point. In float32 the error is some 4e-6 of the
largest output.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from seedbed.nn.counting import counted

# By a tile's side. Infinity is one more point. A half beside a two rounds less than two twos.
_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 0.5, -2)}


@functools.partial(jax.jit, static_argnums=2)  # Layers of one shape are traced once.
def convolve_in_tiles(
    x: Float[Array, "batch h w inputs"], kernel: Float[Array, "3 3 inputs outputs"], side: int
) -> Float[Array, "batch h w outputs"]:
    """With stride 1 and one pixel of padding, in tiles of `side` x `side` outputs."""
    batch, height, width, _ = x.shape
    of_input, of_kernel, to_output = _transforms(side)
    tiles = _overlapping_tiles(x, side)
    rows, columns = tiles.shape[3:5]
    tiles = _mixed(of_input, tiles).reshape(len(of_input), -1, x.shape[-1])
    kernel = _mixed(of_kernel, kernel).reshape(len(of_kernel), *kernel.shape[2:])
    with counted(9 * height * width / (len(of_input) * rows * columns)):
        products = tiles @ kernel
    y = _mixed(to_output, products).reshape(side, side, batch, rows, columns, -1)
    y = y.transpose(2, 3, 0, 4, 1, 5).reshape(batch, rows * side, columns * side, -1)
    return y[:, :height, :width]


def _transforms(side: int) -> list[np.ndarray]:
    def values(terms: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS[side], terms, increasing=True), np.eye(terms)[-1]])

    along_one_axis = (np.linalg.inv(values(side + 2)).T, values(3), values(side).T)
    return [np.kron(each, each).astype(np.float32) for each in along_one_axis]


def _mixed(transform: np.ndarray, x: Array) -> Array:
    def product(matrix: np.ndarray, summed: int, x: Array) -> Array:
        with counted(0):
            return lax.dot_general(matrix, x, (((summed,), (0,)), ((), ())))

    mixed = jax.custom_jvp(lambda x: product(transform, 1, x))
    # XLA's fast product wants its left operand by rows, so the gradient gets a transposed copy.
    mixed.defjvps(lambda dx, *_: product(transform.T, 0, dx))
    return mixed(x.reshape(transform.shape[1], -1))


def _overlapping_tiles(x: Array, side: int) -> Float[Array, "y x batch rows columns channels"]:
    """A sum of padded parts: unlike a gather, it has a gradient that needs no scatter."""
    batch, height, width, channels = x.shape
    rows, columns = -(-height // side), -(-width // side)
    below, right = (rows + 1) * side - height - 1, (columns + 1) * side - width - 1
    x = jnp.pad(x, ((0, 0), (1, below), (1, right), (0, 0)))
    blocks = x.reshape(batch, rows + 1, side, columns + 1, side, channels).transpose(
        2, 4, 0, 1, 3, 5
    )

    def part(down: int, across: int) -> Array:
        """What each tile takes of its own block, or of the next one."""
        taken = [(side, 0, 0) if later else (0, 2, 0) for later in (down, across)]
        piece = blocks[: 2 if down else side, : 2 if across else side]
        piece = piece[:, :, :, down : down + rows, across : across + columns]
        return lax.pad(piece, np.zeros((), x.dtype), [*taken, *[(0, 0, 0)] * 4])

    return functools.reduce(jnp.add, itertools.starmap(part, np.ndindex(2, 2)))
