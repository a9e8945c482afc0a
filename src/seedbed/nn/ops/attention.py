"""Scaled dot-product attention."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from seedbed.nn.mode import Mode, dropout
from seedbed.nn.ops.platform import target_platform

Heads = Float[Array, "batch tokens heads depth"]
Queries = Float[Array, "batch queries heads depth"]
KeyMask = Bool[Array, "batch tokens"]


def attend(
    query: Queries,
    key: Heads,
    value: Heads,
    dropout_rate: float,
    mode: Mode,
    may_fuse: bool = True,
    key_mask: KeyMask | None = None,
) -> Queries:
    """Applies attention, with cuDNN's fused kernel where that is allowed and available.

    Only the keys for which `key_mask` is true are attended to.
    """
    has_dropout = mode.training and dropout_rate > 0
    if may_fuse and not has_dropout and key_mask is None and can_fuse(query):
        return attend_fused(query, key, value)
    return attend_reference(query, key, value, dropout_rate, mode, key_mask)


def attend_reference(
    query: Queries,
    key: Heads,
    value: Heads,
    dropout_rate: float,
    mode: Mode,
    key_mask: KeyMask | None = None,
) -> Queries:
    """Applies attention with two matmuls. The softmax is in float32 at every precision."""
    query = query / math.sqrt(query.shape[-1])
    query, key, value = (x.swapaxes(1, 2) for x in (query, key, value))
    scores = jnp.einsum("bhqd,bhkd->bhqk", query, key, preferred_element_type=jnp.float32)
    if key_mask is not None:
        scores = jnp.where(key_mask[:, None, None], scores, jnp.finfo(jnp.float32).min)
    weights = dropout(jax.nn.softmax(scores).astype(value.dtype), dropout_rate, mode)
    return (weights @ value).swapaxes(1, 2)


attend_fused = functools.partial(jax.nn.dot_product_attention, implementation="cudnn")


def can_fuse(heads: Heads) -> bool:
    """Returns whether cuDNN's kernel accepts heads of this shape and dtype.

    Its limits on GPUs, versions and shapes keep changing, so this traces it and sees if JAX
    objects.
    """
    if target_platform() != "gpu" or heads.dtype == jnp.float32:
        return False

    def total(x: Array) -> Array:
        return attend_fused(x, x, x).sum()

    try:
        jax.eval_shape(jax.grad(total), jax.ShapeDtypeStruct(heads.shape, heads.dtype))
    except (RuntimeError, ValueError):
        return False
    return True
