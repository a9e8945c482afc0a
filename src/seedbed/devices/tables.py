"""Embedding tables, sharded by row over all devices. No operation reads a whole table."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, PartitionSpec, SingleDeviceSharding
from jaxtyping import Float, Int

from seedbed import kernels
from seedbed.chunked import Chunked, chunks_of, rows_per_chunk
from seedbed.devices import runtime
from seedbed.devices.exchange import AXES, NO_ROW, Round, Route, all_to_all, distinct
from seedbed.devices.mesh import Layout

_BY_ROW = PartitionSpec(AXES)

Tables = TypeVar("Tables")
"""A table, or a tree of tables with the same rows."""


class RowGradient(NamedTuple):
    """A table's gradient, given for some rows and zero in all others."""

    ids: Int[Array, " n"]
    values: Float[Array, "n width"]


class RowShards:
    """Reads and writes the rows of tables that are sharded over all devices.

    Among N devices, row `r` lives on device `r % N`. In blocks, the much-used rows of small columns
    would all be on one device. So on several devices a table's array is not in row order, and only
    this class may index it. Rows of zeros pad it to a multiple of N * N, and are never read.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._count = len(layout.devices)
        self._at_once = not layout.exchanges_in_loops
        self.sharding = layout.sharding(AXES)

    def padded(self, like: Any) -> jax.ShapeDtypeStruct:
        """Returns the shape and sharding that a table like this one has on the devices."""
        rows = like.shape[0] + -like.shape[0] % self._count**2
        return jax.ShapeDtypeStruct((rows, *like.shape[1:]), like.dtype, sharding=self.sharding)

    def take(self, table: Float[Array, "rows width"], ids: Int[Array, "..."]) -> Array:
        """Returns the table's rows at `ids`. Each device receives only those of its own ids."""
        if self._count == 1:
            return take_rows(table, ids)
        fetch = functools.partial(_fetched, at_once=self._at_once)
        rows = _on_each(fetch, self._layout.mesh)(table, self._filled(ids.ravel(), NO_ROW))
        return rows[: ids.size].reshape(*ids.shape, *table.shape[1:])

    def summed(self, table: Float[Array, "rows width"], rows: RowGradient) -> RowGradient:
        """Sums the values of repeated ids, and fills the spare slots with `NO_ROW` and zeros.

        Gradient norms, clipping and Adagrad need each id to appear once.
        """
        if self._count > 1:
            rows = RowGradient(self._filled(rows.ids, NO_ROW), self._filled(rows.values, 0))
            sum_rows = functools.partial(_summed, len(table) // self._count, at_once=self._at_once)
            return _on_each(sum_rows, self._layout.mesh)(rows)
        if kernels.take(rows.values):
            return RowGradient(*kernels.call("sum_by_id", rows, list(rows), [NO_ROW]))
        ordered = lax.sort(rows.ids, is_stable=False)  # Far faster on a CPU than an argsort.
        slots = jnp.searchsorted(ordered, rows.ids)
        is_first = jnp.diff(ordered, prepend=-1) != 0
        totals = jnp.zeros_like(rows.values).at[slots].add(rows.values)
        return RowGradient(jnp.where(is_first, ordered, NO_ROW), totals)

    def updated(
        self, update: Callable[[Tables, RowGradient], Tables], tables: Tables, rows: RowGradient
    ) -> Tables:
        """Applies `update` to rows that come from `summed`, on the devices that own them.

        `update` sees one device's shards and ids within those. It works in place on donated tables.
        """
        if self._count == 1:
            return update(tables, rows)
        update_shards = functools.partial(_updated, update, at_once=self._at_once)
        return _on_each(update_shards, self._layout.mesh)(tables, rows)

    def dense(self, table: Float[Array, "rows width"], rows: RowGradient) -> Array:
        """Returns a gradient as an array like its table. Ids may repeat."""

        def add(shard: Array, rows: RowGradient) -> Array:
            return shard.at[rows.ids].add(rows.values, mode="drop")

        if self._count > 1:
            rows = self.summed(table, rows)
        return self.updated(add, jnp.zeros_like(table), rows)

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
        in_order = jax.make_array_from_single_device_arrays(like.shape, self.sharding, shards)
        return _spread(in_order, self._layout.mesh) if self._count > 1 else in_order

    def own_rows(self, table: Array) -> Iterator[tuple[int, np.ndarray]]:
        """Yields this host's share of the padded table in order, as chunks with their first row.

        Every host must read all of its chunks, before the next step.
        """
        shard_rows = len(table) // self._count
        size = _rows_per_swap(table, self._count)
        for start in range(0, shard_rows, size):
            count = min(size, shard_rows - start)
            chunk = _chunk_in_order(table, start, count, self._layout.mesh)
            chunk.copy_to_host_async()
            for shard in chunk.addressable_shards:
                owner = (shard.index[0].start or 0) // count
                yield owner * shard_rows + start, np.asarray(shard.data)

    def _filled(self, x: Array, fill: int) -> Array:
        """Pads the first axis to a multiple of the number of devices."""
        padding = [(0, -len(x) % self._count), *[(0, 0)] * (x.ndim - 1)]
        return jnp.pad(x, padding, constant_values=fill)


def take_rows(array: Array, ids: Array) -> Array:
    """Returns the rows of an array that is on one device, with zeros for `NO_ROW`."""
    return array.at[ids].get(mode="fill", fill_value=0)


def _on_each(function: Any, mesh: Mesh) -> Any:
    """Maps `function` over the shards, since the compiler might gather the whole table."""
    return jax.shard_map(function, mesh=mesh, in_specs=_BY_ROW, out_specs=_BY_ROW, check_vma=False)


def _fetched(shard: Array, ids: Array, at_once: bool) -> Array:
    """Returns the rows at this device's `ids`. It asks their owners for each distinct one."""
    route = Route(_swapped(ids, len(shard)), len(shard), at_once)

    def fetch(found: Array, this_round: Round) -> Array:
        answers = all_to_all(take_rows(shard, _within_shard(this_round.received, len(shard))))
        return _with_rows(found, this_round.sent, answers)

    nothing = jnp.zeros((len(ids), *shard.shape[1:]), shard.dtype)
    if at_once:
        return fetch(nothing, route.next_round(route.start)[0])[route.inverse]
    return route.finish(route.start, fetch, nothing)[route.inverse]


def _summed(shard_rows: int, rows: RowGradient, at_once: bool) -> RowGradient:
    """Returns this device's part of a gradient in which no id repeats on any device.

    The sums of the first round stay with their owners. An owner cannot set room aside for any
    number of further rounds, so each of their sums goes back to one device that sent the row.
    """
    route = Route(_swapped(rows.ids, shard_rows), shard_rows, at_once)
    own_sums = jnp.zeros_like(rows.values).at[route.inverse].add(rows.values)

    def sum_at_owners(this_round: Round) -> RowGradient:
        positions = this_round.received.ravel()
        values = all_to_all(take_rows(own_sums, this_round.sent)).reshape(len(positions), -1)
        _, firsts, inverse = distinct(positions)
        slots = firsts[inverse]
        ids = jnp.where(slots == jnp.arange(len(slots)), _swapped(positions, shard_rows), NO_ROW)
        return RowGradient(ids, jnp.zeros_like(values).at[slots].add(values))

    def sum_and_return(returned: RowGradient, this_round: Round) -> RowGradient:
        def send_back(into: Array, sums: Array) -> Array:
            by_sender = sums.reshape(*this_round.sent.shape, *sums.shape[1:])
            return _with_rows(into, this_round.sent, all_to_all(by_sender))

        return jax.tree.map(send_back, returned, sum_at_owners(this_round))

    first_round, progress = route.next_round(route.start)
    if at_once:
        return sum_at_owners(first_round)
    nothing = RowGradient(jnp.full_like(rows.ids, NO_ROW), jnp.zeros_like(rows.values))
    returned = route.finish(progress, sum_and_return, nothing)
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), sum_at_owners(first_round), returned)


def _updated(update: Any, shards: Any, rows: RowGradient, at_once: bool) -> Any:
    """Updates the rows that are with their owner, as usually all are, and then sends the rest."""
    shard_rows = len(jax.tree.leaves(shards)[0])
    positions = _swapped(rows.ids, shard_rows)
    own = _within_shard(positions, shard_rows)
    shards = update(shards, RowGradient(own, rows.values))
    if at_once:
        return shards

    others = jnp.where(own == NO_ROW, positions, NO_ROW)
    route = Route(others, shard_rows)

    def deliver(shards: Any, this_round: Round) -> Any:
        ids = _within_shard(this_round.received, shard_rows).ravel()
        values = all_to_all(rows.values[take_rows(route.firsts, this_round.sent)])
        return update(shards, RowGradient(ids, values.reshape(len(ids), -1)))

    has_more = lax.pmin(others.min(), AXES) != NO_ROW
    return route.finish(route.start._replace(has_more=has_more), deliver, shards)


def _swapped(ids: Array, shard_rows: int) -> Array:
    """Turns ids into positions in the sharded array, or positions into ids.

    It swaps the number of the shard with the remainder by the number of devices.
    """
    devices = lax.axis_size(AXES)
    shard, remainder = ids // shard_rows, ids % devices
    swapped = remainder * shard_rows + (ids % shard_rows - remainder) + shard
    return jnp.where((ids >= 0) & (shard < devices), swapped, NO_ROW)


def _within_shard(positions: Array, shard_rows: int) -> Array:
    """Returns the indices in this device's shard, with `NO_ROW` for the rows of other devices."""
    is_own = positions // shard_rows == lax.axis_index(AXES)
    return jnp.where(is_own, positions % shard_rows, NO_ROW)


def _with_rows(array: Array, indices: Array, rows: Array) -> Array:
    return array.at[indices].set(rows, mode="drop", unique_indices=True)


def _rows_per_swap(table: Array, devices: int) -> int:
    return max(rows_per_chunk(table) // devices, 1) * devices


def _swapped_chunk(shard: Array, start: Any, rows: int) -> Array:
    """Moves some rows of every shard to where `_swapped` says, and returns this device's."""
    chunk = lax.dynamic_slice_in_dim(shard, start, rows)
    by_device = chunk.reshape(-1, lax.axis_size(AXES), *chunk.shape[1:])
    return lax.all_to_all(by_device, AXES, 1, 1).reshape(chunk.shape)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _chunk_in_order(table: Array, start: Array, rows: int, mesh: Mesh) -> Array:
    return _on_each(lambda shard: _swapped_chunk(shard, start, rows), mesh)(table)


@functools.partial(jax.jit, static_argnums=1, donate_argnums=0)
def _spread(table: Array, mesh: Mesh) -> Array:
    """Moves the rows of a table that is in order to their owners, in place and chunk by chunk."""

    def swap(shard: Array, start: Any, rows: int) -> Array:
        return lax.dynamic_update_slice_in_dim(shard, _swapped_chunk(shard, start, rows), start, 0)

    def swap_all(shard: Array) -> Array:
        size = min(_rows_per_swap(shard, mesh.size), len(shard))
        chunks, rest = divmod(len(shard), size)
        shard = lax.fori_loop(0, chunks, lambda n, shard: swap(shard, n * size, size), shard)
        return swap(shard, chunks * size, rest) if rest else shard

    return _on_each(swap_all, mesh)(table)


def _zeros(shape: tuple[int, ...], dtype: Any, sharding: SingleDeviceSharding) -> Array:
    return jax.jit(jnp.zeros, static_argnums=(0, 1), out_shardings=sharding)(shape, dtype)


@functools.partial(jax.jit, donate_argnums=0)
def _written(shard: Array, rows: Array, start: Array) -> Array:
    return lax.dynamic_update_slice_in_dim(shard, rows, start, 0)
