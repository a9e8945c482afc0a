"""Calls kernels from traced code, where that has asked for them."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from seedbed.kernels import library

# This is part of the key of every cache in which JAX keeps a trace.
_are_used = jax.make_user_context(False)


def using(is_allowed: bool = True) -> contextlib.AbstractContextManager[None]:
    """Makes the operations traced in this block use their kernels, if this machine has them.

    The code must be for one CPU device, and may take only first derivatives in reverse mode.
    """
    return _are_used(is_allowed and library.description() is not None)


def take(*arrays: Any) -> bool:
    """Returns whether kernels are in use, and can take these arrays."""
    return _are_used.value and all(x.dtype == np.float32 and x.size for x in arrays)


def call(
    name: str,
    inputs: Iterable[Any],
    outputs: Sequence[Any],
    options: Iterable[float] = (),
    flops: int = 0,
    in_place: bool = False,
) -> Sequence[Array]:
    """Runs a kernel. An input of None is an optional one that is left out.

    A kernel trusts its shapes, so the caller must check that they agree.

    Each of `outputs` is the shape of a float32 array, or else has the shape and dtype of one.
    `flops` are those of the matmuls in the reference form. With `in_place`, the outputs start as
    the last inputs, and reuse their memory.
    """
    results = [
        jax.ShapeDtypeStruct(x, np.float32)
        if isinstance(x, tuple)
        else jax.ShapeDtypeStruct(x.shape, x.dtype)
        for x in outputs
    ]
    arrays = [np.zeros(0, np.float32) if x is None else x for x in inputs]
    first = len(arrays) - len(results)
    aliases = {first + number: number for number in range(len(results))} if in_place else {}
    kernel = jax.ffi.ffi_call(
        library.TARGET, results, vmap_method="sequential", input_output_aliases=aliases
    )
    with jax.named_scope(name):
        # A last 0 keeps the array from being empty, which XLA could not give a type.
        values = np.array([*options, 0], np.float64)
        return kernel(*arrays, kernel=name, options=values, flops=np.int64(flops))


def flops_of(equation: Any) -> int:
    """Returns the FLOPs that were stated for an equation of a jaxpr, if it calls a kernel."""
    if equation.params.get("target_name") != library.TARGET:
        return 0
    return int(dict(equation.params["attributes"])["flops"])
