"""Helpers for operations that treat each position independently, and so can run in chunks."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from seedbed.nn import Mode, dropout

Sequences = Float[Array, "batch length width"]
Positions = Int[Array, " length"]
PackedPositions = Int[Array, "batch length"]
"""The position of each token within its own document."""


def positions_in_documents(segments: Int[Array, "batch length"]) -> PackedPositions:
    """Counts from 0 in each run of equal document ids."""
    places = jnp.arange(segments.shape[1])
    is_first = segments != jnp.roll(segments, 1, axis=1)
    return places - lax.cummax(jnp.where(is_first, places, 0), axis=1)


def cut(x: Array, size: int, axis: int = 0, fill: int = 0) -> Array:
    """Pads the end of `axis`, and splits it into the two axes (chunks, size)."""
    padding = [(0, -x.shape[axis] % size if n == axis else 0) for n in range(x.ndim)]
    padded = jnp.pad(x, padding, constant_values=fill)
    return padded.reshape(*x.shape[:axis], -1, size, *x.shape[axis + 1 :])


def joined(x: Array, length: int, axis: int = 0) -> Array:
    """Undoes `cut`."""
    whole = x.reshape(*x.shape[:axis], -1, *x.shape[axis + 2 :])
    return lax.slice_in_dim(whole, 0, length, axis=axis)


def in_chunks(function: Callable[..., Any], size: int | None, *arrays: Array) -> Any:
    """Computes `function(positions, *arrays)` one chunk at a time, to save memory."""
    length = arrays[0].shape[1]
    if size is None or size >= length:
        return function(jnp.arange(length), *arrays)
    chunks = (cut(jnp.arange(length), size), *(cut(x, size, 1).swapaxes(0, 1) for x in arrays))
    results = lax.map(jax.checkpoint(lambda chunk: function(*chunk)), chunks)
    return jax.tree.map(lambda y: joined(y.swapaxes(0, 1), length, 1), results)


def dropped(x: Sequences, rate: float, mode: Mode, positions: Positions | None) -> Sequences:
    """Applies dropout that is keyed by position, so that chunking does not change it.

    If `positions` is None, all positions share one mask.
    """
    if not mode.training or rate == 0:
        return x
    if positions is None:
        return x * dropout(jnp.ones_like(x[:, :1]), rate, mode)
    return jax.vmap(lambda row, at: dropout(row, rate, mode.at(at)), (1, 0), 1)(x, positions)
