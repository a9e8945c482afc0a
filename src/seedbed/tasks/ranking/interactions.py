"""How the embeddings and the bottom MLP's output are combined."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jaxtyping import Float

from seedbed.config import Choice, setting
from seedbed.nn import Constant, VarianceScaling, parameter
from seedbed.nn.initializers import truncated

Vectors = Float[Array, "batch vectors width"]
Bottom = Float[Array, "batch bottom"]


class Interaction(Choice):
    types: ClassVar[Mapping[str, str]] = {
        "dot": "seedbed.tasks.ranking.interactions:Dot",
        "cross": "seedbed.tasks.ranking.interactions:Cross",
    }

    @abc.abstractmethod
    def build(self, vectors: int, width: int, bottom: int) -> Any:
        """A module that takes `Vectors` and `Bottom`, and states its number of `outputs`."""


class Dot(Interaction):
    """DLRM's products of all pairs (Naumov et al., 2019)."""

    self_interaction: bool = setting("Also each vector's product with itself.", default=False)
    full_matrix: bool = setting(
        "Pass on the whole matrix, with zeros in place of the repeats, as Model Garden does.",
        default=False,
    )

    def build(self, vectors: int, width: int, bottom: int) -> Any:
        return _Dot(self, vectors + bool(bottom))


class _Dot(nnx.Module):
    def __init__(self, config: Dot, count: int) -> None:
        self._config, self._count = config, count
        self.outputs = count**2 if config.full_matrix else int(self._kept().sum())

    def __call__(self, vectors: Vectors, bottom: Bottom) -> Float[Array, "batch outputs"]:
        x = jnp.concatenate([vectors, bottom[:, None]], axis=1) if bottom.shape[1] else vectors
        products = jnp.einsum("biw,bjw->bij", x, x).reshape(len(x), -1)
        if self._config.full_matrix:
            return jnp.where(self._kept(), products, 0)
        # Slices, since the gradient of a gather is a slow scatter.
        count, diagonal = self._count, self._config.self_interaction
        parts = [products[:, row * count : row * count + row + diagonal] for row in range(count)]
        return jnp.concatenate(parts, axis=1)

    def _kept(self) -> np.ndarray:
        return np.tri(self._count, k=0 if self._config.self_interaction else -1, dtype=bool).ravel()


class Cross(Interaction):
    """DCN-v2's cross layers, x0 * (x W + b) + x (Wang et al., 2021)."""

    layers: int = setting("How many are stacked.", default=1, gt=0, le=64)
    rank: int | None = setting("Factor W through this width. Unset: full.", default=None, gt=0)
    bias: bool = setting("Whether there is a b.", default=True)
    init: VarianceScaling = setting("Of W, or of its factors.", default=truncated(0.05))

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
        mixed = (x if self.down_kernel is None else x @ self.down_kernel[...]) @ self.kernel[...]
        return first * (mixed if self.bias is None else mixed + self.bias[...]) + x
