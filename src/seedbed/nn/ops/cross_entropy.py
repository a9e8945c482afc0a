"""The two terms of a softmax's cross-entropy."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Integer

from seedbed import kernels


def cross_entropy_terms(
    logits: Float[Array, "*rows classes"], targets: Integer[Array, "*rows"]
) -> tuple[Float[Array, "*rows"], Float[Array, "*rows"]]:
    """Returns the logarithm of the softmax's denominator, and the target's logit."""
    if kernels.take(logits):
        return _by_kernel(logits, targets.astype(jnp.int32))
    is_target = targets[..., None] == jnp.arange(logits.shape[-1])
    return jax.nn.logsumexp(logits, -1), jnp.where(is_target, logits, 0).sum(-1)


@jax.custom_vjp
def _by_kernel(logits: Array, targets: Array) -> tuple[Array, Array]:
    return _forward(logits, targets)[0]


def _forward(logits: Array, targets: Array) -> Any:
    terms = tuple(kernels.call("cross_entropy", [logits, targets], [targets.shape] * 2))
    return terms, (logits, targets, terms[0])


def _backward(saved: Any, gradients: Any) -> tuple[Array, None]:
    return kernels.call("cross_entropy_gradient", [*saved, *gradients], saved[:1])[0], None


_by_kernel.defvjp(_forward, _backward)
