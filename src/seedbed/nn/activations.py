"""Activation functions by name."""

import functools
from collections.abc import Callable
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
from jax import Array, lax

from seedbed import kernels
from seedbed.nn.ops.standard import standard

Activation = Literal[
    "relu", "swish", "gelu", "exact_gelu", "mish", "leaky_relu", "relu6", "hard_swish"
]


def _exact_gelu(x: Array) -> Array:
    """Computes GELU with erf. JAX's own version uses erfc, which takes twice as long."""
    wide = x.astype(jnp.float32)
    return (wide * (0.5 + 0.5 * lax.erf(wide * 0.5**0.5))).astype(x.dtype)


@jax.custom_jvp
def _mish(x: Array) -> Array:
    return x * _mish_gate(x)[0]


@_mish.defjvp
def _mish_jvp(inputs: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (tangent,) = inputs, tangents
    gate, slope = _mish_gate(x)
    return x * gate, tangent * (gate + x * slope)


def _mish_gate(x: Array) -> tuple[Array, Array]:
    """Returns tanh(softplus(x)) and its slope from one exponential. From 20 on they are 1 and 0."""
    power = jnp.exp(jnp.minimum(x.astype(jnp.float32), 20))
    numerator = power * (power + 2)
    inverse = 1 / (numerator + 2)
    slope = jnp.where(x < 20, 4 * power * (power + 1) * inverse * inverse, 0)
    return (numerator * inverse).astype(x.dtype), slope.astype(x.dtype)


hard_sigmoid = standard("hard_sigmoid", jax.nn.hard_sigmoid)
_leaky_relu = standard("leaky_relu", jax.nn.leaky_relu)

_FUNCTIONS: dict[Activation, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "swish": jax.nn.swish,
    "gelu": jax.nn.gelu,
    "exact_gelu": standard("exact_gelu", _exact_gelu),
    "mish": standard("mish", _mish),
    "leaky_relu": lambda x: _leaky_relu(x, 0.1),
    "relu6": jax.nn.relu6,
    "hard_swish": standard("hard_swish", jax.nn.hard_swish),
}


# XLA fuses the other functions into their neighbours, which saves more than a kernel would.
_WITH_AN_EXPONENTIAL = ("swish", "gelu", "exact_gelu", "mish")


def activate(name: Activation, x: Array) -> Array:
    """Applies the activation function called `name` to `x`."""
    if name in _WITH_AN_EXPONENTIAL and kernels.take(x):
        return _by_kernel(kernel_number(name), x)
    return _FUNCTIONS[name](x)


def kernel_number(name: Activation | None) -> int:
    """Returns the number by which the CPU kernels know an activation, or the lack of one."""
    return (None, *get_args(Activation)).index(name)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _by_kernel(number: int, x: Array) -> Array:
    return _kernel_forward(number, x)[0]


def _kernel_forward(number: int, x: Array) -> Any:
    return kernels.call("activate", [x], [x], [number])[0], x


def _kernel_backward(number: int, x: Array, dy: Array) -> Any:
    return tuple(kernels.call("activate_gradient", [x, dy], [x], [number]))


_by_kernel.defvjp(_kernel_forward, _kernel_backward)
