"""BatchEnsemble (Wen et al., 2020): members that share each kernel, and scale it in their own way.

A batch has one row for each example and member. An example's rows are adjacent, so that they stay
on its device.
"""

from typing import Literal, Protocol, runtime_checkable

import jax.numpy as jnp
import numpy as np
import pydantic
from flax import nnx
from jax import Array
from jaxtyping import Float

from seedbed.config import Config, setting
from seedbed.nn.conv import Conv
from seedbed.nn.dense import Dense
from seedbed.nn.initializers import Shape, parameter
from seedbed.nn.mode import Mode

SCALES = ("input_scale", "output_scale")
"""The names of a layer's weights that only an ensemble has."""


class BatchEnsembleConfig(Config):
    """Trains several members in one model. Each has its own biases and rank-one kernel factors."""

    members: int = setting("The number of members.", default=4, ge=2, le=64)
    blocks: tuple[pydantic.NonNegativeInt, ...] | None = setting(
        "The blocks of a ViT whose MLPs differ by member, counted from 0. Those before the first "
        "run once for all members. If unset, it is every second block, up to the last.",
        default=None,
        min_length=1,
    )
    attention: bool = setting(
        "Whether the attention of those blocks differs by member too.", default=False
    )
    representation: bool = setting(
        "Whether a ViT's representation layer, if it has one, differs by member.", default=True
    )
    head: bool = setting(
        "Whether the head differs by member. A Gaussian-process head never does.", default=True
    )
    init: Literal["normal", "signs"] = setting(
        "How the members' factors start: drawn from a normal around 1, or at 1 or -1 at random.",
        default="normal",
    )
    deviation: float = setting("The standard deviation of that normal.", default=0.5, ge=0)

    def inert_settings(self) -> dict[str, str]:
        return {"deviation": "init is signs"} if self.init == "signs" else {}

    def initial_scales(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        """Draws the factors that the members start with."""
        if self.init == "signs":
            return rng.choice(np.array([-1, 1], np.float32), shape)
        return 1 + self.deviation * rng.standard_normal(shape, np.float32)


@runtime_checkable
class HasMembers(Protocol):
    """A backbone that can become a BatchEnsemble."""

    def split_into_members(self, config: BatchEnsembleConfig) -> None:
        """Replaces its layers. From then on it returns one row for each image and member."""


def repeated(x: Float[Array, "batch ..."], mode: Mode, members: int) -> tuple[Array, Mode]:
    """Returns one copy of each example for each member, and a mode with a key for each copy."""
    return jnp.repeat(x, members, 0), mode.repeated(members)


def split_layers(module: nnx.Module, config: BatchEnsembleConfig, *names: str) -> None:
    """Replaces the module's dense layers or convolutions of these names with their ensembles."""
    for name in names:
        layer = getattr(module, name)
        kind = EnsembleConv if isinstance(layer, Conv) else EnsembleDense
        setattr(module, name, kind(layer, config))


class EnsembleDense(nnx.Module):
    """A dense layer for each member, at little more than the cost in weights of one."""

    def __init__(self, layer: Dense, config: BatchEnsembleConfig) -> None:
        assert layer.bias is not None
        self.kernel = layer.kernel
        self.input_scale, self.output_scale = _scales(layer, config)
        shape = self.output_scale.get_value().shape
        self.bias = parameter(shape, layer.bias.get_metadata()["initializer"])

    def __call__(self, x: Float[Array, "rows ... inputs"]) -> Float[Array, "rows ... outputs"]:
        rows = (x * _by_row(self.input_scale, x)).reshape(-1, x.shape[-1])
        y = (rows @ self.kernel[...].astype(x.dtype)).reshape(*x.shape[:-1], -1)
        return y * _by_row(self.output_scale, y) + _by_row(self.bias, y)


class EnsembleConv(Conv):
    """A convolution without a bias for each member."""

    def __init__(self, layer: Conv, config: BatchEnsembleConfig) -> None:
        assert layer.bias is None
        self.kernel, self.bias = layer.kernel, None
        self.strides, self.padding = layer.strides, layer.padding
        self.input_scale, self.output_scale = _scales(layer, config)

    def __call__(self, x: Float[Array, "rows *space inputs"]) -> Float[Array, "rows ... outputs"]:
        y = super().__call__(x * _by_row(self.input_scale, x))
        return y * _by_row(self.output_scale, y)


def _scales(layer: Dense | Conv, config: BatchEnsembleConfig) -> list[nnx.Param[Array]]:
    sides = layer.kernel.get_value().shape[-2:]
    return [parameter((config.members, side), config.initial_scales) for side in sides]


def _by_row(by_member: nnx.Variable[Array], x: Array) -> Array:
    """Lays the members' vectors out so that they broadcast against the rows of `x`."""
    values = by_member[...].astype(x.dtype)
    rows = jnp.tile(values, (len(x) // len(values), 1))
    return rows.reshape(len(x), *[1] * (x.ndim - 2), -1)
