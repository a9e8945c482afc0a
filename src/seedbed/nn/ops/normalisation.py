"""The CPU kernels of batch and layer normalisation. `nn/norm.py` has the reference forms."""

import functools
from typing import Any

import jax
from jax import Array

from seedbed import kernels


@functools.partial(jax.custom_vjp, nondiff_argnums=(3, 4))
def batch_norm_by_kernel(
    x: Array, scale: Array, bias: Array, epsilon: float, activation: int
) -> tuple[Array, Array, Array]:
    """Returns `x` normalised and activated, and its mean and variance, which get no gradient."""
    return _batch_forward(x, scale, bias, epsilon, activation)[0]


def _batch_forward(x: Array, scale: Array, bias: Array, *options: Any) -> Any:
    assert x.shape[-1:] == scale.shape == bias.shape, (x.shape, scale.shape)
    y, mean, variance = kernels.call("batch_norm", [x, scale, bias], [x, scale, scale], options)
    return (y, mean, variance), (x, scale, bias, mean, variance)


def _batch_backward(epsilon: float, activation: int, saved: Any, gradients: Any) -> Any:
    inputs = [*saved, gradients[0]]
    return tuple(kernels.call("batch_norm_gradient", inputs, saved[:3], (epsilon, activation)))


batch_norm_by_kernel.defvjp(_batch_forward, _batch_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def layer_norm_by_kernel(x: Array, scale: Array, bias: Array | None, epsilon: float) -> Array:
    """Normalises the last axis. Without a bias, this is RMSNorm."""
    return _layer_forward(x, scale, bias, epsilon)[0]


def _layer_forward(x: Array, scale: Array, bias: Array | None, epsilon: float) -> Any:
    assert x.shape[-1:] == scale.shape, (x.shape, scale.shape)
    return kernels.call("layer_norm", [x, scale, bias], [x], [epsilon])[0], (x, scale, bias)


def _layer_backward(epsilon: float, saved: Any, dy: Array) -> Any:
    x, scale, bias = saved
    outputs = [x, scale, (0,) if bias is None else bias]
    dx, d_scale, d_bias = kernels.call("layer_norm_gradient", [x, scale, dy], outputs, [epsilon])
    return dx, d_scale, None if bias is None else d_bias


layer_norm_by_kernel.defvjp(_layer_forward, _layer_backward)
