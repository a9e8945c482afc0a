"""Scaled dot-product attention."""

import functools
import logging
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from seedbed import kernels
from seedbed.nn.mode import Mode, dropout
from seedbed.nn.ops.local import on_own_examples
from seedbed.nn.ops.platform import compute_capability, target_is_attached, target_platform

logger = logging.getLogger(__name__)

Heads = Float[Array, "batch tokens key_heads depth"]
Queries = Float[Array, "batch queries heads depth"]
KeyMask = Bool[Array, "batch tokens"]

_AMPERE = (8, 0)  # JAX does not check this, and a T4 or a V100 would fail later.
_BLOCK = 512
_BANDS = 4
_kernel = functools.partial(jax.nn.dot_product_attention, implementation="cudnn")


def attend(
    query: Queries,
    key: Heads,
    value: Heads,
    dropout_rate: float,
    mode: Mode,
    may_fuse: bool = True,
    key_mask: KeyMask | None = None,
) -> Queries:
    """Applies attention, with the CPU's kernel or, if it `may_fuse`, cuDNN's, where there is one.

    Only the keys for which `key_mask` is true are attended to.
    """
    has_dropout = mode.drops and dropout_rate > 0
    if not has_dropout and key_mask is None:
        if kernels.take(query, key, value):
            return attend_by_kernel(query, key, value, None)
        if may_fuse and can_fuse(query, key):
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


def attend_fused(query: Queries, key: Heads, value: Heads, is_causal: bool = False) -> Queries:
    """Applies attention with cuDNN's kernel, which never stores the attention weights.

    JAX refuses its gradient for an odd number of tokens, as a class token makes. So one is added,
    and the kernel is told not to attend to it. Keys and values may have fewer heads than the
    queries, and each then serves a group of neighbouring query heads.
    """
    queries, keys = query.shape[1], key.shape[1]

    def attend_own(key: Array, value: Array, query: Array) -> Array:
        heads = (query, key, value)
        lengths = jnp.full(len(query), keys, jnp.int32) if keys % 2 else None
        even = (jnp.pad(x, ((0, 0), (0, x.shape[1] % 2), (0, 0), (0, 0))) for x in heads)
        return _kernel(*even, key_value_seq_lengths=lengths, is_causal=is_causal)[:, :queries]

    # The first argument decides whether devices split the heads, and the keys have the fewest.
    return on_own_examples(attend_own, heads_axis=2)(key, value, query)


@jax.custom_vjp
def attend_by_kernel(query: Array, key: Array, value: Array, reach: Array | None) -> Array:
    """Applies attention with the CPU kernel, which never stores the attention weights.

    The shapes are those of `attend_fused`. `reach` makes it causal: for each example and token, it
    is the number of earlier keys that the query sees besides its own.
    """
    return _kernel_forward(query, key, value, reach)[0]


def _kernel_flops(query: Array, key: Array, value: Array) -> int:
    return 2 * math.prod(query.shape[:3]) * key.shape[1] * (key.shape[3] + value.shape[3])


def _kernel_forward(*inputs: Any) -> Any:
    output = (*inputs[0].shape[:3], inputs[2].shape[3])
    return kernels.call("attend", inputs, [output], flops=_kernel_flops(*inputs[:3]))[0], inputs


def _kernel_backward(inputs: Any, dy: Array) -> Any:
    flops = 2 * _kernel_flops(*inputs[:3])
    return (*kernels.call("attend_gradient", [*inputs, dy], inputs[:3], flops=flops), None)


attend_by_kernel.defvjp(_kernel_forward, _kernel_backward)


def in_causal_blocks(attend_block: Callable[..., Array], *by_query: Array) -> Array:
    """Computes one head's causal attention a block of queries at a time, in linear memory.

    `attend_block(keys, rows, *blocks)` attends from the positions `rows` to the first `keys`
    positions, given those rows of the arrays `by_query`. The backward pass computes each block
    again. A loop needs one shape, so the blocks form a few bands, each of which skips the keys
    that come after it.
    """
    length = len(by_query[0])
    arrays = (jnp.arange(length), *by_query)
    if length <= _BLOCK or target_platform() == "any":
        return attend_block(length, *arrays)

    @functools.partial(jax.checkpoint, static_argnums=0)
    def attend_own(keys: int, block: Any) -> Array:
        # Masks are the same in every layer. Unless they wait for the queries, JAX moves them out of
        # the loop over layers, and stores them for all blocks.
        return attend_block(keys, *lax.optimization_barrier(block))

    band = _BLOCK * math.ceil(length / (_BLOCK * _BANDS))
    results = []
    for start in range(0, length, band):
        stop = min(start + band, length)
        # Repeating the last row fills the last block with queries that see something.
        filled = [
            jnp.concatenate([x[start:stop], jnp.repeat(x[-1:], -stop % _BLOCK, axis=0)])
            for x in arrays
        ]
        blocks = [x.reshape(-1, _BLOCK, *x.shape[1:]) for x in filled]
        results.append(lax.collapse(lax.map(functools.partial(attend_own, stop), blocks), 0, 2))
    return jnp.concatenate(results)[:length]


def can_fuse(query: Queries, key: Heads, is_causal: bool = False) -> bool:
    """Returns whether cuDNN has a kernel for these shapes and this dtype on the target's chip."""
    has_kernel = (compute_capability() or (0, 0)) >= _AMPERE and query.dtype != jnp.float32
    if not (has_kernel and target_is_attached()):
        return False
    return _compiles(query.shape[1:], key.shape[1:], query.dtype, is_causal)


@functools.cache
def _compiles(query: tuple[int, ...], key: tuple[int, ...], dtype: Any, is_causal: bool) -> bool:
    """Compiles the kernel's gradient, since cuDNN's limits change with every version and chip.

    XLA asks cuDNN for a deterministic gradient in a deterministic step, and some chips lack that.
    """

    def total(query: Array, key: Array) -> Array:
        return attend_fused(query, key, key, is_causal).sum()

    shapes = (jax.ShapeDtypeStruct((1, *shape), dtype) for shape in (query, key))
    try:
        jax.jit(jax.grad(total, (0, 1))).lower(*shapes).compile({"xla_gpu_deterministic_ops": True})
    except (RuntimeError, ValueError) as error:
        logger.info("Attention is not fused: %s", str(error).partition("\n")[0])
        return False
    return True
