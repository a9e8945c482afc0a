"""What a train step changes, and the stable names under which it is saved."""

import collections
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from seedbed.checkpoints.pieces import DeviceTable
from seedbed.checkpoints.reading import StoredArray
from seedbed.devices.mesh import Layout
from seedbed.devices.tables import RowShards
from seedbed.errors import InputError, some_of
from seedbed.nn import Arrays
from seedbed.optim.loss_scale import LossScale

Tables = Mapping[str, int]
"""The true number of rows of each embedding table, by path."""

_NO_TABLES: Tables = {}


class TrainState(NamedTuple):
    """All the arrays that a train step reads and updates."""

    params: Arrays
    buffers: Arrays
    optimizer: Any = None
    ema: Arrays | None = None
    loss_scale: LossScale | None = None
    table_sums: Arrays | None = None
    """Sparse Adagrad's sums of squared gradients, or sparse Adam's average of them, by table."""
    table_means: Arrays | None = None
    """Sparse Adam's average of the gradients, by table."""
    table_updates: Any = None
    """The number of updates that sparse Adam has made."""

    @property
    def table_statistics(self) -> list[Any]:
        """The arrays that the tables' optimizer keeps, each as large as its table."""
        return jax.tree.leaves((self.table_sums, self.table_means))

    def averaged(self) -> "TrainState":
        """Returns only the weights, each replaced by its moving average if it has one."""
        return self.weights_with(self.ema or {})

    def weights_with(self, others: Arrays) -> "TrainState":
        """Returns only the weights, with those in `others` replaced."""
        params = {path: others.get(path, x) for path, x in self.params.items()}
        return TrainState(params, {path: others.get(path, x) for path, x in self.buffers.items()})


def with_shardings(shapes: TrainState, layout: Layout, tables: Tables = _NO_TABLES) -> TrainState:
    """Adds shardings. An array with a parameter's path and shape is sharded like the parameter."""

    def with_sharding(keys: Any, leaf: Any) -> jax.ShapeDtypeStruct:
        path = getattr(keys[-1], "key", None)
        matches_param = path in shapes.params and shapes.params[path].shape == leaf.shape
        if matches_param and path in tables:
            return RowShards(layout).padded(leaf)
        sharding = (
            layout.storage_sharding(str(path), leaf.shape) if matches_param else layout.replicated
        )
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding)

    return jax.tree.map_with_path(with_sharding, shapes)


def shardings_of(shapes: Any) -> Any:
    """Returns a tree with the sharding of each leaf."""
    return jax.tree.map(lambda leaf: leaf.sharding, shapes)


def named_arrays(state: TrainState) -> Arrays:
    """Returns the arrays by names such as `params/head/bias` and `optimizer/trace/head/bias`.

    Positions in an Optax chain are left out of the names, so that adding a stage renames nothing.
    """
    arrays: Arrays = {}
    seen: collections.Counter[str] = collections.Counter()
    for path, leaf in jax.tree.leaves_with_path(state):
        named = tuple(key for key in path if not isinstance(key, jax.tree_util.SequenceKey))
        name = jax.tree_util.keystr(named, simple=True, separator="/")
        seen[name] += 1
        arrays[name if seen[name] == 1 else f"{name}_{seen[name]}"] = leaf
    return arrays


def arrays_to_save(state: TrainState, layout: Layout, tables: Tables) -> Arrays:
    """Returns `named_arrays` for a checkpoint. They are still the state's own, on the devices."""
    rows = _true_rows(state, tables)
    shards = RowShards(layout)
    return {
        name: DeviceTable(x, rows[name], shards) if name in rows else x
        for name, x in named_arrays(state).items()
    }


def weights_in(arrays: Mapping[str, Any], averaged: bool) -> Arrays:
    """Returns a checkpoint's parameters and buffers by path, preferring averages if `averaged`."""
    kinds = ("params", "buffers", "ema") if averaged else ("params", "buffers")
    weights: Arrays = {}
    for kind in kinds:
        for name, array in arrays.items():
            if name.startswith(f"{kind}/"):
                weights[name.removeprefix(f"{kind}/")] = array
    return weights


def check_shapes(like: TrainState, arrays: Mapping[str, Any], tables: Tables = _NO_TABLES) -> None:
    """Raises an error unless `arrays` has every array of `like`, and no other weights."""
    wanted = {name: leaf.shape for name, leaf in named_arrays(like).items()}
    wanted |= {name: (rows, *wanted[name][1:]) for name, rows in _true_rows(like, tables).items()}
    misfits = [
        f"{name} should be {shape} but is {arrays[name].shape if name in arrays else 'absent'}"
        for name, shape in wanted.items()
        if name not in arrays or arrays[name].shape != shape
    ]
    parts = ("params/", "buffers/")
    misfits += [
        f"{name} has no place" for name in arrays if name.startswith(parts) and name not in wanted
    ]
    if misfits:
        raise InputError(
            f"The checkpoint does not fit the config: {some_of(misfits, 3, '; ')}. "
            "Undo the change to the model, the data or the optimizer, or start a new run with "
            "init.weights=RUN, which loads all that fits."
        )


def from_named_arrays(
    like: TrainState, arrays: Mapping[str, Any], layout: Layout, tables: Tables = _NO_TABLES
) -> TrainState:
    """Returns a state with the structure, shapes and shardings of `like`, on the devices."""
    check_shapes(like, arrays, tables)
    rows = _true_rows(like, tables)
    leaves = [
        placed(arrays[name], x.sharding, layout, is_table=name in rows)
        for name, x in named_arrays(like).items()
    ]
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def placed(array: Any, sharding: Any, layout: Layout, is_table: bool) -> jax.Array:
    """Puts an array onto the devices. Of a stored array, a host reads only its own shards."""
    if is_table:
        return RowShards(layout).place(array)
    source: Any = array if isinstance(array, StoredArray) else np.asarray(array)
    on_devices = jax.make_array_from_callback(source.shape, sharding, source.__getitem__)
    return on_devices.block_until_ready()  # Otherwise the host's copies would queue up.


def _true_rows(state: TrainState, tables: Tables) -> dict[str, int]:
    """Returns the unpadded number of rows of each table, and of each array that mirrors one."""
    paths = (getattr(keys[-1], "key", "") for keys, _ in jax.tree.leaves_with_path(state))
    return {
        name: tables[path]
        for (name, x), path in zip(named_arrays(state).items(), paths, strict=True)
        if path in tables and x.shape == state.params[path].shape
    }
