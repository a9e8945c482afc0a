"""Embedding tables, sharded by row over all devices. No operation reads a whole table."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import PartitionSpec, SingleDeviceSharding
from jaxtyping import Float, Int

from seedbed.chunked import Chunked, chunks_of, rows_per_chunk
from seedbed.devices import runtime
from seedbed.devices.mesh import Layout

NO_ROW = 2**31 - 1
"""An id that reads as zeros, and to which nothing is added."""

_AXES = ("data", "model")
_BY_ROW = PartitionSpec(_AXES)
_WHOLE = PartitionSpec()


class RowShards:
    """Reads and writes the rows of tables that are sharded over all devices.

    Rows of zeros pad a table to a multiple of the device count. They are never read or saved.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._count = len(layout.devices)
        self.sharding = layout.sharding(_AXES)

    def padded(self, like: Any) -> jax.ShapeDtypeStruct:
        """Returns the shape and sharding that a table like this one has on the devices."""
        rows = -(-like.shape[0] // self._count) * self._count
        return jax.ShapeDtypeStruct((rows, *like.shape[1:]), like.dtype, sharding=self.sharding)

    def take(self, table: Float[Array, "rows width"], ids: Int[Array, "..."]) -> Array:
        """Returns the table's rows at `ids`."""
        if self._count == 1:
            return _take(table, ids)

        def from_each(shard: Array, ids: Array) -> Array:
            return lax.psum(_take(shard, _local_ids(shard, ids)), _AXES)

        return self._on_each(from_each, 1, _WHOLE)(table, ids)

    def add(
        self,
        table: Float[Array, "rows width"],
        ids: Int[Array, " n"],
        values: Float[Array, "n width"],
    ) -> Array:
        """Adds `values` to the rows at `ids`. This happens in place if the table is donated."""

        def to_each(shard: Array, ids: Array, values: Array) -> Array:
            return shard.at[_local_ids(shard, ids)].add(values, mode="drop")

        if self._count == 1:
            return table.at[ids].add(values, mode="drop")
        return self._on_each(to_each, 2, _BY_ROW)(table, ids, values)

    def place(self, table: Chunked | np.ndarray) -> Array:
        """Puts a table onto the devices. A host reads only its own rows, one chunk at a time."""
        like = self.padded(table)
        shards = []
        for device, index in self.sharding.addressable_devices_indices_map(like.shape).items():
            assert index is not None
            start, stop, _ = index[0].indices(like.shape[0])
            with runtime.outside_the_heap():
                shape = (stop - start, *like.shape[1:])
                shard = _zeros(shape, like.dtype, SingleDeviceSharding(device))
            for rows in chunks_of(table, start, min(stop, table.shape[0])):
                shard = _written(shard, np.asarray(table[rows]), rows.start - start)
                shard.block_until_ready()  # Otherwise chunks would queue up on the host.
            shards.append(shard)
        return jax.make_array_from_single_device_arrays(like.shape, self.sharding, shards)

    def gather(self, table: Array, rows: int) -> Chunked | np.ndarray:
        """Returns the first `rows` rows for the host, in lazily read chunks if they are many.

        Every host must read the same chunks in the same order, before the next step.
        """
        size = min(rows_per_chunk(table), rows)

        def read(start: int, stop: int) -> np.ndarray:
            ids = np.arange(start, start + max(size, stop - start), dtype=np.int32)
            return np.asarray(self._take_everywhere(table, ids))[: stop - start]

        return Chunked((rows, *table.shape[1:]), table.dtype, read).whole_if_small()

    @functools.cached_property
    def _take_everywhere(self) -> Any:
        return jax.jit(self.take, out_shardings=self._layout.replicated)

    def _on_each(self, function: Any, others: int, result: PartitionSpec) -> Any:
        """Maps `function` over the shards, since the compiler might gather the whole table."""
        inputs = (_BY_ROW, *[_WHOLE] * others)
        return jax.shard_map(function, mesh=self._layout.mesh, in_specs=inputs, out_specs=result)


def _take(table: Array, ids: Array) -> Array:
    return table.at[ids].get(mode="fill", fill_value=0)


def _local_ids(shard: Array, ids: Array) -> Array:
    local = ids - lax.axis_index(_AXES) * len(shard)
    return jnp.where(local < 0, NO_ROW, local)


def _zeros(shape: tuple[int, ...], dtype: Any, sharding: SingleDeviceSharding) -> Array:
    return jax.jit(jnp.zeros, static_argnums=(0, 1), out_shardings=sharding)(shape, dtype)


@functools.partial(jax.jit, donate_argnums=0)
def _written(shard: Array, rows: Array, start: Array) -> Array:
    return lax.dynamic_update_slice_in_dim(shard, rows, start, 0)
