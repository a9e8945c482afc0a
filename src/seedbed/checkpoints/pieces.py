"""Divides a checkpoint's arrays among the hosts, and copies a host's share from its devices."""

import collections
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from seedbed import chunked
from seedbed.checkpoints import regions
from seedbed.checkpoints.regions import Index, Region
from seedbed.devices.hosts import Hosts
from seedbed.devices.tables import RowShards

_CHUNKS_IN_A_PART = 2


@dataclasses.dataclass(frozen=True)
class DeviceTable:
    """An embedding table on the devices, of which only the first `rows` rows are saved."""

    array: jax.Array
    rows: int
    shards: RowShards
    is_table = True

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape without the padding."""
        return (self.rows, *self.array.shape[1:])

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        return self.array.dtype


class Piece(NamedTuple):
    """A region of one array, in host memory that the devices do not use."""

    name: str
    region: Region
    values: np.ndarray
    is_whole: bool


class Part(NamedTuple):
    """The pieces that are written together. Their size bounds the memory that writing takes."""

    pieces: list[Piece]
    is_everything: bool
    """Whether it holds all of a checkpoint's arrays, each in one piece."""

    @property
    def nbytes(self) -> int:
        """The size of its values."""
        return sum(piece.values.nbytes for piece in self.pieces)


def own_parts(arrays: Mapping[str, Any], hosts: Hosts) -> Iterator[Part]:
    """Yields what this host must write, and copies each part only when it is reached.

    Every element is in exactly one host's parts. The devices exchange the rows of tables, so every
    host must read all of its parts before the next step.
    """
    pieces: list[Piece] = []
    size = 0
    is_everything = hosts.count == 1
    for piece in _own_pieces(arrays, hosts):
        if pieces and size + piece.values.nbytes > _part_bytes():
            yield Part(pieces, is_everything=False)
            pieces, size, is_everything = [], 0, False
        pieces.append(piece)
        size += piece.values.nbytes
        is_everything &= piece.is_whole
    if pieces:
        yield Part(pieces, is_everything)


def _part_bytes() -> int:
    return _CHUNKS_IN_A_PART * chunked.CHUNK_BYTES


def _own_pieces(arrays: Mapping[str, Any], hosts: Hosts) -> Iterator[Piece]:
    loads: collections.Counter[int] = collections.Counter()
    for name, array in arrays.items():
        copies: Iterable[tuple[Region, np.ndarray]] = ()
        if isinstance(array, DeviceTable):
            copies = _from_table(array)
        elif isinstance(array, jax.Array):
            own = _assign(array, loads).get(hosts.index, ())
            copies = ((region, _from_devices(array, region)) for region in own)
        elif hosts.is_lead:
            copies = _from_host(array)
        for region, values in copies:
            yield Piece(name, region, values, region == regions.whole(array.shape))


def _assign(array: jax.Array, loads: collections.Counter[int]) -> dict[int, list[Region]]:
    """Chooses a writer for each chunk among the hosts that hold it, and adds to their `loads`.

    A host fills one part before the next host is chosen, so a small model stays in few files.
    """
    chosen = collections.defaultdict(list)
    for holders, region in _holders(array.sharding, array.shape):
        for chunk in regions.in_chunks(region, array.dtype):
            writer = min(holders, key=lambda host: loads[host] // _part_bytes())
            loads[writer] += regions.size_of(chunk) * array.dtype.itemsize
            chosen[writer].append(chunk)
    return chosen


@functools.lru_cache(maxsize=4096)
def _holders(sharding: Any, shape: tuple[int, ...]) -> list[tuple[tuple[int, ...], Region]]:
    """Tiles an array with regions, each with the hosts whose devices hold all of it."""
    hosts_by_shard = collections.defaultdict(set)
    for device, index in sharding.devices_indices_map(shape).items():
        hosts_by_shard[regions.region_of(index, shape)].add(device.process_index)
    shards_by_hosts = collections.defaultdict(list)
    for shard, hosts in sorted(hosts_by_shard.items()):
        shards_by_hosts[tuple(sorted(hosts))].append(shard)
    return [
        (hosts, region)
        for hosts, shards in shards_by_hosts.items()
        for region in regions.merged(shards)
    ]


def _from_devices(array: jax.Array, region: Region) -> np.ndarray:
    shards = {regions.region_of(x.index, array.shape): x.data for x in array.addressable_shards}
    buffers = list(shards.values())

    def copy(number: int, index: Index) -> np.ndarray:
        buffer = buffers[number]
        wanted = regions.region_of(index, buffer.shape)
        if regions.shape_of(wanted) == buffer.shape:
            # On a CPU, `asarray` would be a view of a buffer that the next step is given to reuse.
            return np.array(buffer)
        starts = [start for start, _ in wanted]
        return np.asarray(jax.lax.dynamic_slice(buffer, starts, regions.shape_of(wanted)))

    return regions.assemble(region, array.dtype, list(shards), copy)


def _from_table(table: DeviceTable) -> Iterator[tuple[Region, np.ndarray]]:
    for start, values in table.shards.own_rows(table.array):
        stop = min(start + len(values), table.rows)
        if start < stop:
            yield ((start, stop), *regions.whole(table.shape[1:])), values[: stop - start]


def _from_host(array: Any) -> Iterator[tuple[Region, np.ndarray]]:
    """Cuts up a NumPy array, or one that is read from files a range of rows at a time."""
    for region in regions.in_chunks(regions.whole(array.shape), array.dtype):
        yield region, np.asarray(array[slice(*region[0])] if region else array)
