"""The layers that combine the embeddings with the bottom MLP's output."""

import abc
import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jaxtyping import Float

from seedbed import kernels
from seedbed.config import Choice, setting
from seedbed.nn import Constant, VarianceScaling, parameter
from seedbed.nn.initializers import truncated
from seedbed.nn.ops.matmul import matmul

Vectors = Float[Array, "batch vectors width"]
Bottom = Float[Array, "batch bottom"]


class Interaction(Choice):
    """The base class of feature interactions."""

    types: ClassVar[Mapping[str, str]] = {
        "dot": "seedbed.tasks.ranking.interactions:Dot",
        "cross": "seedbed.tasks.ranking.interactions:Cross",
    }

    @abc.abstractmethod
    def build(self, vectors: int, width: int, bottom: int) -> Any:
        """Returns a module that takes `Vectors` and `Bottom`, and whose `outputs` is its width."""


class Dot(Interaction):
    """DLRM's dot products of all pairs of vectors (Naumov et al., 2019)."""

    self_interaction: bool = setting(
        "Whether to include each vector's product with itself.", default=False
    )
    full_matrix: bool = setting(
        "Whether to pass on the whole matrix, with zeros in place of the repeated products, as "
        "Model Garden does.",
        default=False,
    )

    def build(self, vectors: int, width: int, bottom: int) -> Any:
        count = vectors + 1 if bottom else vectors  # The bottom MLP's output is one more vector.
        return _Dot(self, count)


class _Dot(nnx.Module):
    def __init__(self, config: Dot, count: int) -> None:
        self._config = config
        self._count = count
        self.outputs = count**2 if config.full_matrix else int(self._kept().sum())

    def __call__(self, vectors: Vectors, bottom: Bottom) -> Float[Array, "batch outputs"]:
        x = jnp.concatenate([vectors, bottom[:, None]], axis=1) if bottom.shape[1] else vectors
        if self.outputs and kernels.take(x):
            options = (self._config.self_interaction, self._config.full_matrix)
            return _products_by_kernel(self.outputs, options, x)
        products = jnp.einsum("biw,bjw->bij", x, x).reshape(len(x), -1)
        if self._config.full_matrix:
            return jnp.where(self._kept(), products, 0)
        # This uses slices, because the gradient of a gather is a slow scatter.
        count = self._count
        diagonal = 1 if self._config.self_interaction else 0
        parts = [products[:, row * count : row * count + row + diagonal] for row in range(count)]
        return jnp.concatenate(parts, axis=1)

    def _kept(self) -> np.ndarray:
        """Returns a flat mask of the lower triangle, which holds each pair once."""
        return np.tri(self._count, k=0 if self._config.self_interaction else -1, dtype=bool).ravel()


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _products_by_kernel(outputs: int, options: tuple[bool, bool], x: Array) -> Array:
    return _kernel_forward(outputs, options, x)[0]


def _kernel_forward(outputs: int, options: tuple[bool, bool], x: Array) -> Any:
    flops = 2 * x.size * x.shape[1]
    return kernels.call("pair_products", [x], [(len(x), outputs)], options, flops)[0], x


def _kernel_backward(outputs: int, options: tuple[bool, bool], x: Array, dy: Array) -> Any:
    flops = 4 * x.size * x.shape[1]
    return tuple(kernels.call("pair_products_gradient", [x, dy], [x], options, flops))


_products_by_kernel.defvjp(_kernel_forward, _kernel_backward)


class Cross(Interaction):
    """DCN-v2's cross layers, x0 * (x W + b) + x (Wang et al., 2021)."""

    layers: int = setting("The number of cross layers.", default=1, gt=0, le=64)
    rank: int | None = setting(
        "If set, W is the product of two matrices of this rank. Otherwise it has full rank.",
        default=None,
        gt=0,
    )
    bias: bool = setting("Whether the layers have the bias b.", default=True)
    init: VarianceScaling = setting(
        "The initializer of W, or of its factors.", default=truncated(0.05)
    )

    def build(self, vectors: int, width: int, bottom: int) -> Any:
        return _Cross(self, vectors * width + bottom)


class _Cross(nnx.Module):
    def __init__(self, config: Cross, width: int) -> None:
        self.layers = nnx.List([_CrossLayer(config, width) for _ in range(config.layers)])
        self.outputs = width

    def __call__(self, vectors: Vectors, bottom: Bottom) -> Float[Array, "batch outputs"]:
        x = first = jnp.concatenate([vectors.reshape(len(vectors), -1), bottom], axis=1)
        for layer in self.layers:
            x = layer(first, x)
        return x


class _CrossLayer(nnx.Module):
    def __init__(self, config: Cross, width: int) -> None:
        rank = config.rank
        self.down_kernel = parameter((width, rank), config.init) if rank else None
        self.kernel = parameter((rank or width, width), config.init)
        self.bias = parameter((width,), Constant(0)) if config.bias else None

    def __call__(self, first: Array, x: Array) -> Array:
        projected = x if self.down_kernel is None else matmul(x, self.down_kernel[...])
        mixed = matmul(projected, self.kernel[...], None if self.bias is None else self.bias[...])
        return first * mixed + x
