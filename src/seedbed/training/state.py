"""What a train step changes, and the stable names under which it is saved."""

import collections
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax

from seedbed.errors import InputError, some_of
from seedbed.nn import Arrays


class TrainState(NamedTuple):
    params: Arrays
    buffers: Arrays
    optimizer: Any


def named_arrays(state: TrainState) -> Arrays:
    """Names such as `params/head/bias` and `optimizer/trace/head/bias`.

    A place in an Optax chain is no part of a name, so that adding a stage renames nothing.
    """
    arrays: Arrays = {}
    seen: collections.Counter[str] = collections.Counter()
    for path, leaf in jax.tree.leaves_with_path(state):
        named = tuple(key for key in path if not isinstance(key, jax.tree_util.SequenceKey))
        name = jax.tree_util.keystr(named, simple=True, separator="/")
        seen[name] += 1
        arrays[name if seen[name] == 1 else f"{name}_{seen[name]}"] = leaf
    return arrays


def from_named_arrays(like: TrainState, arrays: Mapping[str, Any]) -> TrainState:
    """A state of the same structure and shapes as `like`, on the device."""
    wanted = named_arrays(like)
    misfits = [
        f"{name} should be {leaf.shape} but is {arrays[name].shape if name in arrays else 'absent'}"
        for name, leaf in wanted.items()
        if name not in arrays or arrays[name].shape != leaf.shape
    ]
    parts = ("params/", "buffers/")
    misfits += [f"{n} has no place" for n in arrays if n.startswith(parts) and n not in wanted]
    if misfits:
        raise InputError(
            f"The checkpoint does not fit the config: {some_of(misfits, 3, '; ')}. "
            "Undo the change to the model or the optimizer, or train into a new folder."
        )
    leaves = jax.device_put([arrays[name] for name in wanted])
    return jax.tree.unflatten(jax.tree.structure(like), leaves)
