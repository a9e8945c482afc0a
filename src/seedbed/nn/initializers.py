"""Initial values, drawn with NumPy because JAX compiles a sampler for every shape."""

import dataclasses
import math
from typing import Any, Literal, Protocol

import jax
import numpy as np
from flax import nnx

from seedbed.config import Config, setting

Shape = tuple[int, ...]

TRUNCATED_NORMAL_STD = 0.87962566103423978  # Of a unit normal cut at +-2.


class Initializer(Protocol):
    def __call__(self, rng: np.random.Generator, shape: Shape) -> np.ndarray: ...


@dataclasses.dataclass(frozen=True)
class Constant:
    value: float

    def __call__(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return np.full(shape, self.value, np.float32)


class VarianceScaling(Config):
    """Zero-mean values of variance `scale / fan`, for a kernel of shape (..., in, out)."""

    scale: float = setting("The variance times the fan: 2 is He, 1 is LeCun.", default=2.0, ge=0)
    fan: Literal["in", "out", "average", "none"] = setting(
        "Which fan divides the scale. With none, the scale is the variance.", default="out"
    )
    distribution: Literal["normal", "truncated_normal", "uniform"] = setting(
        "A truncated normal is cut at two deviations and widened to keep the variance.",
        default="normal",
    )

    def __call__(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        *window, inputs, outputs = shape
        channels = {"in": inputs, "out": outputs, "average": (inputs + outputs) / 2}
        fan = 1 if self.fan == "none" else channels[self.fan] * math.prod(window)
        return math.sqrt(self.scale / fan) * self._unit(rng, shape)

    def _unit(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        if self.distribution == "uniform":
            return (2 * rng.random(shape, np.float32) - 1) * math.sqrt(3)
        values = rng.standard_normal(shape, np.float32)
        if self.distribution == "normal":
            return values
        while (outside := np.abs(values) > 2).any():
            values[outside] = rng.standard_normal(int(outside.sum()), np.float32)
        return values / TRUNCATED_NORMAL_STD


GLOROT = VarianceScaling(scale=1, fan="average", distribution="uniform")
LECUN = VarianceScaling(scale=1, fan="in", distribution="truncated_normal")


def normal(deviation: float) -> VarianceScaling:
    return VarianceScaling(scale=deviation**2, fan="none")


def truncated(deviation: float) -> VarianceScaling:
    """Keras's: cut at two deviations, and not widened to make up for it."""
    scale = (deviation * TRUNCATED_NORMAL_STD) ** 2
    return VarianceScaling(scale=scale, fan="none", distribution="truncated_normal")


def parameter(
    shape: Shape,
    initializer: Initializer,
    kind: type[Any] = nnx.Param,
    full_precision: bool = False,
) -> Any:
    """Declares a float32 variable. `Blueprint` draws its value, from the seed and its name.

    The model gets a parameter in the precision of the pass, unless `full_precision` is set.
    """
    value = jax.ShapeDtypeStruct(shape, np.float32)
    return kind(value, initializer=initializer, full_precision=full_precision)


def table(rows: int, width: int, initializer: Initializer) -> Any:
    """Declares an embedding table, of which the model sees only what `Task.lookups` names.

    It is split by row over all devices, and drawn and saved a chunk at a time. So the
    initializer gets blocks of rows, and must not depend on their count.
    """
    value = jax.ShapeDtypeStruct((rows, width), np.float32)
    return nnx.Param(value, initializer=initializer, is_table=True)
