"""What a train step changes, and the stable names under which it is saved."""

import collections
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax

from seedbed.devices.mesh import Layout
from seedbed.devices.tables import RowShards
from seedbed.errors import InputError, some_of
from seedbed.nn import Arrays
from seedbed.optim.loss_scale import LossScale

Tables = Mapping[str, int]
"""The true number of rows of each embedding table, by path."""

_NO_TABLES: Tables = {}


class TrainState(NamedTuple):
    params: Arrays
    buffers: Arrays
    optimizer: Any = None
    ema: Arrays | None = None
    loss_scale: LossScale | None = None
    table_sums: Arrays | None = None
    """Sparse Adagrad's."""

    def averaged(self) -> "TrainState":
        """The weights alone, with their average in place of each that has one."""
        return self.weights_with(self.ema or {})

    def weights_with(self, others: Arrays) -> "TrainState":
        params = {path: others.get(path, x) for path, x in self.params.items()}
        return TrainState(params, {path: others.get(path, x) for path, x in self.buffers.items()})


def laid_out(shapes: TrainState, layout: Layout, tables: Tables = _NO_TABLES) -> TrainState:
    """Gives each shape its sharding. What has a parameter's path and shape lies as that does."""

    def with_sharding(keys: Any, leaf: Any) -> jax.ShapeDtypeStruct:
        path = getattr(keys[-1], "key", None)
        follows = path in shapes.params and shapes.params[path].shape == leaf.shape
        if follows and path in tables:
            return RowShards(layout).padded(leaf)
        sharding = layout.at_rest(str(path), leaf.shape) if follows else layout.replicated
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding)

    return jax.tree.map_with_path(with_sharding, shapes)


def shardings_of(shapes: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.sharding, shapes)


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


def gathered(state: TrainState, layout: Layout, tables: Tables) -> Arrays:
    """`named_arrays` off the devices, for the lead. Every host must call it."""
    rows, shards = _true_rows(state, tables), RowShards(layout)
    return {
        name: shards.gather(x, rows[name]) if name in rows else layout.gather(x)
        for name, x in named_arrays(state).items()
    }


def weights_in(arrays: Mapping[str, Any], averaged: bool) -> Arrays:
    """A checkpoint's parameters and buffers by path; if `averaged`, any average in their place."""
    kinds = ("params", "buffers", "ema") if averaged else ("params", "buffers")
    return {
        name.removeprefix(f"{kind}/"): x
        for kind in kinds
        for name, x in arrays.items()
        if name.startswith(f"{kind}/")
    }


def refuse_a_misfit(
    like: TrainState, arrays: Mapping[str, Any], tables: Tables = _NO_TABLES
) -> None:
    wanted = {name: leaf.shape for name, leaf in named_arrays(like).items()}
    wanted |= {name: (rows, *wanted[name][1:]) for name, rows in _true_rows(like, tables).items()}
    misfits = [
        f"{name} should be {shape} but is {arrays[name].shape if name in arrays else 'absent'}"
        for name, shape in wanted.items()
        if name not in arrays or arrays[name].shape != shape
    ]
    parts = ("params/", "buffers/")
    misfits += [f"{n} has no place" for n in arrays if n.startswith(parts) and n not in wanted]
    if misfits:
        raise InputError(
            f"The checkpoint does not fit the config: {some_of(misfits, 3, '; ')}. "
            "Undo the change to the model, the data or the optimizer, or start a new run with "
            "init.weights=RUN, which loads all that fits."
        )


def from_named_arrays(
    like: TrainState, arrays: Mapping[str, Any], layout: Layout, tables: Tables = _NO_TABLES
) -> TrainState:
    """A state with the structure, shapes and shardings of `like`, on the devices."""
    refuse_a_misfit(like, arrays, tables)
    rows, shards = _true_rows(like, tables), RowShards(layout)
    leaves = [
        shards.place(arrays[name]) if name in rows else layout.place(arrays[name], x.sharding)
        for name, x in named_arrays(like).items()
    ]
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def _true_rows(state: TrainState, tables: Tables) -> dict[str, int]:
    """By name, for the tables and for all that has their path and shape."""
    paths = (getattr(keys[-1], "key", "") for keys, _ in jax.tree.leaves_with_path(state))
    return {
        name: tables[path]
        for (name, x), path in zip(named_arrays(state).items(), paths, strict=True)
        if path in tables and x.shape == state.params[path].shape
    }
