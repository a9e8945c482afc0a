"""Memory that the trainer shares with its workers.

It is an anonymous file: it has no name to leave behind, the kernel frees it with its last user,
and the size of /dev/shm does not limit it.
"""

import collections
import ctypes
import mmap
import os
import weakref
from typing import NamedTuple

import numpy as np

from seedbed.data.source import Batch

_CLOSE_ON_EXEC = 1  # MFD_CLOEXEC, from Linux's memfd.h.


class Column(NamedTuple):
    """The place of one of a batch's entries within a slot."""

    offset: int
    row_shape: tuple[int, ...]
    dtype: np.dtype
    row_bytes: int


class Slots:
    """Gives each batch a slot, which is reused only once nothing refers to that batch.

    A device may read a batch long after the loop has passed it on, and on the CPU may even use its
    memory as it is. Slots are added as they are needed, so a caller may hold any number of batches.
    """

    def __init__(self, descriptor: int, sample: Batch, rows: int) -> None:
        """Lays out batches of `rows` rows, with the entries of `sample`."""
        self._descriptor = descriptor
        self._rows = rows
        self._maps: list[mmap.mmap] = []
        self._free: collections.deque[int] = collections.deque()
        self.columns: dict[str, Column] = {}
        self._slot_bytes = 0
        for name, entry in sample.items():
            row_bytes = entry[:1].nbytes
            self.columns[name] = Column(self._slot_bytes, entry.shape[1:], entry.dtype, row_bytes)
            self._slot_bytes += in_whole_pages(rows * row_bytes)

    def take(self) -> int:
        """Returns a slot that workers may fill."""
        if self._free:
            return self._free.pop()
        start = len(self._maps) * self._slot_bytes
        os.ftruncate(self._descriptor, start + self._slot_bytes)
        self._maps.append(mmap.mmap(self._descriptor, self._slot_bytes, offset=start))
        return len(self._maps) - 1

    def places(self, slot: int, row: int) -> dict[str, tuple[int, int]]:
        """Returns where a row of each entry goes in the shared file, and its size in bytes."""
        start = slot * self._slot_bytes
        return {
            name: (start + column.offset + row * column.row_bytes, column.row_bytes)
            for name, column in self.columns.items()
        }

    def batch_in(self, slot: int) -> Batch:
        """Returns a filled slot's arrays, without a copy. The last of them to go frees the slot."""
        whole = np.frombuffer(self._maps[slot], np.uint8)  # Every view has this as its base.
        weakref.finalize(whole, self._free.append, slot)
        return {
            name: np.ndarray((self._rows, *column.row_shape), column.dtype, whole, column.offset)
            for name, column in self.columns.items()
        }


def anonymous_file(name: str) -> int:
    """Returns the descriptor of a new file in memory."""
    # Python has `os.memfd_create` only if it was built against a recent C library, unlike conda's.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def write_at(descriptor: int, content: bytes | memoryview | np.ndarray, offset: int) -> None:
    """Writes contiguous bytes into a file at an offset."""
    rest = np.frombuffer(content, np.uint8)
    while len(rest):
        written = os.pwrite(descriptor, rest.data, offset)
        rest, offset = rest[written:], offset + written


def in_whole_pages(size: int) -> int:
    """Rounds a size up to a multiple of the page size, at which a map and any array may start."""
    return -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
