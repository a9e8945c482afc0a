"""Weight initialisers. They use NumPy, because JAX compiles a sampler for every shape."""

import dataclasses
import math
from typing import Any, Literal, Protocol

import jax
import numpy as np
from flax import nnx

from seedbed.config import Config, setting

Shape = tuple[int, ...]

TRUNCATED_NORMAL_STD = 0.87962566103423978  # That of a unit normal truncated at +-2.


class Initializer(Protocol):
    """A function that draws an array of the given shape from a NumPy generator."""

    def __call__(self, rng: np.random.Generator, shape: Shape) -> np.ndarray: ...


@dataclasses.dataclass(frozen=True)
class Constant:
    """Fills an array with one value."""

    value: float

    def __call__(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return np.full(shape, self.value, np.float32)


class VarianceScaling(Config):
    """Draws zero-mean values of variance `scale / fan`, for a kernel of shape (..., in, out)."""

    scale: float = setting(
        "The variance multiplied by the fan: 2 gives He initialisation, and 1 gives LeCun.",
        default=2.0,
        ge=0,
    )
    fan: Literal["in", "out", "average", "none"] = setting(
        "Which fan divides the scale. With none, the scale is the variance.", default="out"
    )
    distribution: Literal["normal", "truncated_normal", "uniform"] = setting(
        "The distribution to draw from. A truncated normal is cut at two standard deviations and "
        "widened to keep the variance.",
        default="normal",
    )

    def __call__(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        *window, inputs, outputs = shape
        channels = {"in": inputs, "out": outputs, "average": (inputs + outputs) / 2}
        fan = 1 if self.fan == "none" else channels[self.fan] * math.prod(window)
        return math.sqrt(self.scale / fan) * self._unit_variance(rng, shape)

    def _unit_variance(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        if self.distribution == "uniform":
            return (2 * rng.random(shape, np.float32) - 1) * math.sqrt(3)
        values = rng.standard_normal(shape, np.float32)
        if self.distribution == "normal":
            return values
        outside = np.abs(values) > 2
        while outside.any():
            values[outside] = rng.standard_normal(int(outside.sum()), np.float32)
            outside = np.abs(values) > 2
        return values / TRUNCATED_NORMAL_STD


GLOROT = VarianceScaling(scale=1, fan="average", distribution="uniform")
LECUN = VarianceScaling(scale=1, fan="in", distribution="truncated_normal")


def normal(deviation: float) -> VarianceScaling:
    """Returns an initialiser that draws from a normal with this standard deviation."""
    return VarianceScaling(scale=deviation**2, fan="none")


def truncated(deviation: float) -> VarianceScaling:
    """Returns Keras's truncated normal: cut at two deviations, and not widened to compensate."""
    scale = (deviation * TRUNCATED_NORMAL_STD) ** 2
    return VarianceScaling(scale=scale, fan="none", distribution="truncated_normal")


def parameter(
    shape: Shape,
    initializer: Initializer,
    kind: type[Any] = nnx.Param,
    full_precision: bool = False,
) -> Any:
    """Declares a float32 variable, whose value `Blueprint` draws from the seed and its path.

    The model receives a parameter in the precision of the pass, unless `full_precision` is set.
    """
    value = jax.ShapeDtypeStruct(shape, np.float32)
    return kind(value, initializer=initializer, full_precision=full_precision)


def table(rows: int, width: int, initializer: Initializer) -> Any:
    """Declares an embedding table, of which the model sees only the rows in `Task.lookups`.

    The table is sharded by row over all devices, and is initialised and saved one chunk at a time.
    The initializer is therefore called on blocks of rows, and must not depend on their number.
    """
    value = jax.ShapeDtypeStruct((rows, width), np.float32)
    return nnx.Param(value, initializer=initializer, is_table=True)
