"""The product of two matrices, with an optional bias."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from seedbed import kernels


def matmul(
    x: Float[Array, "rows inputs"],
    weights: Float[Array, "_ _"],
    bias: Float[Array, " outputs"] | None = None,
    is_transposed: bool = False,
) -> Float[Array, "rows outputs"]:
    """Returns `x @ weights + bias`. If `is_transposed`, the weights have a row for each output."""
    if kernels.take(x, weights):
        return _by_kernel(x, weights, bias, is_transposed)
    y = jnp.einsum("nw,vw->nv", x, weights) if is_transposed else x @ weights
    return y if bias is None else y + bias


def _product(
    left: Array, right: Array, transposes: tuple[bool, bool], bias: Array | None = None
) -> Array:
    rows, columns = left.shape[transposes[0]], right.shape[not transposes[1]]
    assert left.size // rows == right.size // columns, (left.shape, right.shape)
    flops = 2 * left.size * columns
    return kernels.call("matmul", [left, right, bias], [(rows, columns)], transposes, flops)[0]


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def _by_kernel(x: Array, weights: Array, bias: Array | None, is_transposed: bool) -> Array:
    return _product(x, weights, (False, is_transposed), bias)


def _forward(x: Array, weights: Array, bias: Array | None, is_transposed: bool) -> Any:
    return _product(x, weights, (False, is_transposed), bias), (x, weights, bias)


def _backward(is_transposed: bool, inputs: Any, dy: Array) -> Any:
    x, weights, bias = inputs
    left, right = (dy, x) if is_transposed else (x, dy)
    return (
        _product(dy, weights, (False, not is_transposed)),
        _product(left, right, (True, False)),
        None if bias is None else kernels.call("sum_rows", [dy], [bias])[0],
    )


_by_kernel.defvjp(_forward, _backward)
