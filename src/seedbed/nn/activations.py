"""Activation functions by name."""

from collections.abc import Callable
from typing import Literal

import jax
from jax import Array

Activation = Literal["relu", "swish", "gelu"]

_FUNCTIONS: dict[Activation, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "swish": jax.nn.swish,
    "gelu": jax.nn.gelu,
}


def activate(name: Activation, x: Array) -> Array:
    return _FUNCTIONS[name](x)
