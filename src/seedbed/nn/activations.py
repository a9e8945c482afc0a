"""Activation functions by name."""

from collections.abc import Callable
from typing import Literal

import jax
from jax import Array

Activation = Literal[
    "relu", "swish", "gelu", "exact_gelu", "mish", "leaky_relu", "relu6", "hard_swish"
]

_FUNCTIONS: dict[Activation, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "swish": jax.nn.swish,
    "gelu": jax.nn.gelu,
    "exact_gelu": lambda x: jax.nn.gelu(x, approximate=False),
    "mish": jax.nn.mish,
    "leaky_relu": lambda x: jax.nn.leaky_relu(x, 0.1),
    "relu6": jax.nn.relu6,
    "hard_swish": jax.nn.hard_swish,
}


def activate(name: Activation, x: Array) -> Array:
    return _FUNCTIONS[name](x)
