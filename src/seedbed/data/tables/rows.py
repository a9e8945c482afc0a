"""A converted table: one file of fixed-size rows, and a JSON footer."""

import collections
import contextlib
import functools
import json
import os
import struct
import tempfile
import threading
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import filelock
import numpy as np

from seedbed.cache import cache_folder
from seedbed.data.records.cached import creating
from seedbed.data.source import Batch, Record, Source
from seedbed.data.tables.order import BLOCK_ROWS, WINDOW_BLOCKS, BlockShuffle, permuted
from seedbed.data.tables.schema import Schema
from seedbed.errors import DataError
from seedbed.seeding import generator, stable_hash

Locate = Callable[[int, bool], str]
"""Says where a row came from; if asked to be exact, by its line, which takes longer."""

SAMPLE_BLOCKS = 1024

_FOOTER_SIZE = struct.Struct("<Q")
_HELD_BLOCKS = 2 * WINDOW_BLOCKS
_STREAMED_ROWS = 2**16


class Rows(Source):
    """With a `cache_key`, `make` is called only if no earlier run has left its rows."""

    def __init__(
        self,
        schema: Schema,
        make: Callable[[], Iterable[np.ndarray]],
        locate: Locate,
        cache_key: str | None = None,
    ) -> None:
        self.schema, self.locate, self._dtype = schema, locate, schema.dtype
        self._file, self._footer = _stored(make, self._dtype, cache_key)
        weakref.finalize(self, self._file.close)
        self._is_cached, self._lock = cache_key is not None, threading.Lock()
        self._slots: collections.OrderedDict[int, int] = collections.OrderedDict()
        self._shuffle = BlockShuffle(len(self))

    def __len__(self) -> int:
        return int(self._footer["rows"])

    @property
    def largest_codes(self) -> list[tuple[int, int]]:
        """For each categorical column, with the origin of the row that has it."""
        return [(code, origin) for code, origin in self._footer["largest"]]

    def read(self, index: int) -> Record:
        return {name: column[0] for name, column in self.read_batch(np.array([index])).items()}

    def read_batch(self, indices: np.ndarray) -> Batch:
        rows = self._take(indices)
        return {name: np.ascontiguousarray(rows[name]) for name in ("numbers", "codes", "label")}

    def sample(self) -> np.ndarray:
        """All rows, or else blocks from all over the file."""
        blocks = -(-len(self) // BLOCK_ROWS)
        chosen = np.unique(np.arange(SAMPLE_BLOCKS) * blocks // SAMPLE_BLOCKS)
        indices = (chosen[:, None] * BLOCK_ROWS + np.arange(BLOCK_ROWS)).ravel()
        return self._take(indices[indices < len(self)])

    def stream(self) -> Iterator[tuple[int, np.ndarray]]:
        """All rows in order, a part at a time, each with its first index."""
        for first in range(0, len(self), _STREAMED_ROWS):
            with self._lock:
                self._file.seek(first * self._dtype.itemsize)
                content = self._file.read(
                    min(_STREAMED_ROWS, len(self) - first) * self._dtype.itemsize
                )
            yield first, np.frombuffer(content, self._dtype)

    def shuffled(self, seed: int, epoch: int, offsets: np.ndarray) -> np.ndarray:
        return self._shuffle(seed, epoch, offsets)

    def parted(self, share: float) -> tuple[Source, Source]:
        """Holds out the latest rows if there is a time, or else rows that no seed chooses."""
        count = min(max(round(share * len(self)), 1), len(self) - 1)
        start = self._start_of_the_latest(share) if self.schema.time else None

        def part(wanted: bool) -> Iterator[np.ndarray]:
            for first, rows in self.stream():
                if start is None:
                    places = np.arange(first, first + len(rows))
                    is_held = permuted(places, len(self), generator(0, "holdout")) < count
                else:
                    is_held = rows["time"][:, 0] >= start
                yield rows[is_held == wanted]

        def made(held: bool) -> Rows:
            key = f"{self._footer['key']} {share} {held}" if self._is_cached else None
            rows = Rows(self.schema, functools.partial(part, held), self.locate, key)
            rows._footer["largest"] = self._footer["largest"]  # Tables are sized for both parts.
            return rows

        return made(False), made(True)

    def place(self, index: int, exactly: bool = False) -> str:
        return self.locate(int(self._take(np.array([index]))["origin"][0]), exactly)

    def fingerprint(self) -> str:
        return f"{len(self)} rows {self._footer['crc32']:08x}"

    def _start_of_the_latest(self, share: float) -> float:
        """Rows of one time stay together, so the part is as near to `share` as that allows."""
        times = self.sample()["time"][:, 0]
        if np.isnan(times).any():
            raise DataError(f"A training file has no column {self.schema.time}. Add it.")
        distinct, counts = np.unique(times, return_counts=True)
        if len(distinct) == 1:
            raise DataError(
                f"Column {self.schema.time} has a single value, so no rows are the latest. "
                "Set task.columns.time=null to hold out at random."
            )
        later = 1 - counts.cumsum()[:-1] / len(times)
        return float(distinct[1:][np.abs(later - share).argmin()])

    def _take(self, indices: np.ndarray) -> np.ndarray:
        """Through a fixed number of blocks in memory. A mapped file would grow the process."""
        blocks, which = np.unique(indices // BLOCK_ROWS, return_inverse=True)
        if len(blocks) > len(self._held):
            is_early, rows = which < len(blocks) // 2, np.empty(len(indices), self._dtype)
            for half in (is_early, ~is_early):
                rows[half] = self._take(indices[half])
            return rows
        with self._lock:
            slots = np.array([self._slot_of(block) for block in blocks.tolist()], np.int64)
            places = slots[which] * BLOCK_ROWS + indices % BLOCK_ROWS
            as_bytes = self._held.reshape(-1, self._dtype.itemsize).take(places, axis=0)
        return as_bytes.view(self._dtype)[:, 0]

    @functools.cached_property
    def _held(self) -> np.ndarray:
        blocks = min(-(-len(self) // BLOCK_ROWS), _HELD_BLOCKS)
        return np.empty((blocks, BLOCK_ROWS * self._dtype.itemsize), np.uint8)

    def _slot_of(self, block: int) -> int:
        if block not in self._slots:
            is_full = len(self._slots) == len(self._held)
            slot = self._slots.popitem(last=False)[1] if is_full else len(self._slots)
            self._file.seek(block * self._held.shape[1])
            self._file.readinto(self._held[slot])  # type: ignore[attr-defined]
            self._slots[block] = slot
        self._slots.move_to_end(block)
        return self._slots[block]


def _stored(
    make: Callable[[], Iterable[np.ndarray]], dtype: np.dtype[Any], key: str | None
) -> tuple[IO[bytes], dict[str, Any]]:
    """A cache that is damaged, or cannot be written, costs only time."""
    if key is not None:
        with contextlib.suppress(OSError):
            path = cache_folder("tables") / f"{stable_hash(key):032x}"
            with filelock.FileLock(path.with_suffix(".lock")):  # Processes convert it once.
                with contextlib.suppress(FileNotFoundError, ValueError):
                    return _checked(path.open("rb"), dtype)
                with creating(path) as target:
                    _write(target, make(), path.name)
                return _checked(path.open("rb"), dtype)
    file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        _write(file, make(), "")
    except BaseException:
        file.close()
        raise
    return _checked(file, dtype)


def _write(file: IO[bytes], batches: Iterable[np.ndarray], key: str) -> None:
    count, checksum, largest = 0, 0, None
    for rows in filter(len, batches):
        content = rows.tobytes()
        file.write(content)
        count, checksum = count + len(rows), zlib.crc32(content, checksum)
        found = np.stack([rows["codes"].max(0), rows["origin"][rows["codes"].argmax(0)]], 1)
        largest = (
            found if largest is None else np.where(found[:, :1] > largest[:, :1], found, largest)
        )
    listed = [] if largest is None else largest.tolist()
    footer = json.dumps({"rows": count, "crc32": checksum, "largest": listed, "key": key}).encode()
    file.write(footer + _FOOTER_SIZE.pack(len(footer)))


def _checked(file: IO[bytes], dtype: np.dtype[Any]) -> tuple[IO[bytes], dict[str, Any]]:
    try:
        end = file.seek(-_FOOTER_SIZE.size, os.SEEK_END)
        (size,) = _FOOTER_SIZE.unpack(file.read())
        start = file.seek(end - size)
        footer = json.loads(file.read(min(size, 2**20)))
        if footer["rows"] * dtype.itemsize != start:
            raise ValueError
    except (OSError, ValueError, OverflowError, KeyError, TypeError):
        file.close()
        raise ValueError("the cached table is damaged") from None
    return file, footer
