"""The squared norms of tensors, for clipping, for the L2 loss and for the log."""

import jax.numpy as jnp
from jax import Array

from seedbed import kernels
from seedbed.nn import Arrays


def squared_norm(x: Array) -> Array:
    """Returns the sum of the squares of `x`. It cannot be differentiated."""
    if kernels.take(x):  # XLA would store the squares before it adds them.
        return kernels.call("sum_of_squares", [x], [()])[0]
    return jnp.square(x).sum()


def squares(arrays: Arrays) -> Array:
    """Returns each tensor's squared norm, in the order of the sorted paths."""
    return jnp.stack([squared_norm(arrays[path]) for path in sorted(arrays)])
