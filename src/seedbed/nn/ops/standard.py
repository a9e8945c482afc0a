"""Marks the functions that exchange formats have an operator for.

Tracing breaks a function into primitives. Inside `portable`, a marked one stays a named call, which
an export can replace by the operator that runtimes have a fast kernel for.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from seedbed.nn.ops.platform import target_platform

Function = Callable[..., Array]

_PREFIX = "standard_"


def standard(name: str, function: Function) -> Function:
    """Returns `function`, marked as the operator `name`. Its arguments are arrays or numbers."""

    def named(*arguments: Array) -> Array:
        return function(*arguments)

    named.__name__ = _PREFIX + name
    marked = jax.jit(named)

    def call(*arguments: Array) -> Array:
        return (marked if target_platform() == "any" else function)(*arguments)

    return call


def standard_with_leading_batch(name: str, function: Function) -> Function:
    """Is like `standard`, but `vmap` adds its axis in front of every argument and the result."""
    marked = jax.custom_batching.custom_vmap(standard(name, function))

    @marked.def_vmap
    def batched(size: int, is_batched: list[bool], *arguments: Array) -> tuple[Array, bool]:
        repeat = functools.partial(jax.lax.broadcast, sizes=(size,))
        pairs = zip(arguments, is_batched, strict=True)
        batches = [x if has_axis else repeat(jnp.asarray(x)) for x, has_axis in pairs]
        return standard_with_leading_batch(name, jax.vmap(function))(*batches), True

    return marked


def standard_name(call: str) -> str:
    """Returns the operator that a traced call of this name was marked as, or an empty string."""
    return call.removeprefix(_PREFIX) if call.startswith(_PREFIX) else ""
