"""Multi-head self-attention, fused where the platform can."""

import functools
import math

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Float

from seedbed.nn.dense import Dense
from seedbed.nn.initializers import Initializer
from seedbed.nn.mode import Mode, dropout

Heads = Float[Array, "batch tokens heads depth"]


class SelfAttention(nnx.Module):
    def __init__(
        self,
        width: int,
        heads: int,
        *,
        init: Initializer,
        out_init: Initializer,
        dropout_rate: float = 0,
        fused: bool = True,
    ) -> None:
        self.query, self.key, self.value = (Dense(width, width, init) for _ in range(3))
        self.out = Dense(width, width, out_init)
        self.heads, self.dropout_rate, self.fused = heads, dropout_rate, fused

    def __call__(
        self, x: Float[Array, "batch tokens width"], mode: Mode
    ) -> Float[Array, "batch tokens width"]:
        layers, by_head = (self.query, self.key, self.value), (*x.shape[:2], self.heads, -1)
        query, key, value = (layer(x).reshape(by_head) for layer in layers)
        drops = mode.training and self.dropout_rate > 0
        if self.fused and not drops and can_fuse(query):
            mixed = attend_fused(query, key, value)
        else:
            mixed = attend(query, key, value, self.dropout_rate, mode)
        return self.out(mixed.reshape(x.shape))


def attend(query: Heads, key: Heads, value: Heads, dropout_rate: float, mode: Mode) -> Heads:
    """The softmax is in float32, whatever the precision around it."""
    query = query / math.sqrt(query.shape[-1])
    query, key, value = (x.swapaxes(1, 2) for x in (query, key, value))
    scores = jnp.einsum("bhqd,bhkd->bhqk", query, key, preferred_element_type=jnp.float32)
    weights = dropout(jax.nn.softmax(scores).astype(value.dtype), dropout_rate, mode)
    return (weights @ value).swapaxes(1, 2)


attend_fused = functools.partial(jax.nn.dot_product_attention, implementation="cudnn")


def can_fuse(heads: Heads) -> bool:
    """cuDNN's limits on chips, versions and shapes keep moving, so JAX is asked for them."""
    if jax.default_backend() != "gpu" or heads.dtype == jnp.float32:
        return False

    def total(x: Array) -> Array:
        return attend_fused(x, x, x).sum()

    try:
        jax.eval_shape(jax.grad(total), jax.ShapeDtypeStruct(heads.shape, heads.dtype))
    except (RuntimeError, ValueError):
        return False
    return True
