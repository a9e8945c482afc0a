"""Tables too large to copy whole, which pass between devices and files a chunk at a time."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

CHUNK_BYTES = 2**25


@dataclasses.dataclass(frozen=True)
class Chunked:
    """A table that is read a range of rows at a time, and is never whole in memory."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[int, int], np.ndarray]
    """Returns the rows from a start index up to a stop index."""

    @property
    def nbytes(self) -> int:
        """The size that the whole table would have."""
        return math.prod(self.shape) * self.dtype.itemsize

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.read(*rows.indices(self.shape[0])[:2])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        whole = np.empty(self.shape, dtype or self.dtype)
        for rows in chunks_of(self):
            whole[rows] = self[rows]
        return whole

    def astype(self, dtype: Any) -> "Chunked":
        """Returns a table that converts each chunk as it is read."""
        return Chunked(self.shape, np.dtype(dtype), lambda *span: self.read(*span).astype(dtype))

    def whole_if_small(self) -> "Chunked | np.ndarray":
        """Returns the table as an ordinary array if it fits in one chunk."""
        return np.asarray(self) if self.nbytes <= CHUNK_BYTES else self


def rows_per_chunk(table: Any) -> int:
    """Returns how many of the table's rows fit in one chunk."""
    return max(CHUNK_BYTES // (math.prod(table.shape[1:]) * table.dtype.itemsize), 1)


def chunks_of(table: Any, start: int = 0, stop: int | None = None) -> Iterator[slice]:
    """Yields slices that cover the rows from `start` to `stop`, a chunk at a time."""
    size, stop = rows_per_chunk(table), table.shape[0] if stop is None else stop
    return (slice(first, min(first + size, stop)) for first in range(start, stop, size))


def from_blocks(
    shape: tuple[int, ...],
    dtype: Any,
    block_rows: int,
    blocks: Callable[[range], Iterator[np.ndarray]],
) -> Chunked:
    """Builds a table from blocks of equal size, which `blocks` yields by their numbers."""

    def read(start: int, stop: int) -> np.ndarray:
        numbers = range(start // block_rows, -(-stop // block_rows))
        skipped = numbers.start * block_rows
        return np.concatenate([*blocks(numbers)])[start - skipped : stop - skipped]

    return Chunked(shape, np.dtype(dtype), read)
