"""A converted table as a source: batches of its rows, their identity, and parts of it."""

import collections
import functools
import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np

from seedbed.data.delimited import column_key
from seedbed.data.digests import digest_of
from seedbed.data.source import Batch, Record, Source
from seedbed.data.tables.caching import CacheKey, stored
from seedbed.data.tables.order import BLOCK_ROWS, WINDOW_BLOCKS, BlockShuffle, permuted
from seedbed.data.tables.row_file import DamageError, RowFile
from seedbed.data.tables.schema import Schema
from seedbed.errors import ConfigError, DataError, did_you_mean
from seedbed.seeding import generator

logger = logging.getLogger(__name__)

Locate = Callable[[int, bool], str]
"""Describes where a row came from. If asked to be exact it gives the line, which takes longer."""

Result = TypeVar("Result")

SAMPLE_BLOCKS = 1024

_CACHED_BLOCKS = 2 * WINDOW_BLOCKS
_STREAMED_BLOCKS = 256


class Rows(Source):
    """A table's rows as numbers and codes, in a file from which blocks are read on demand.

    With a `cache_key`, `make` is called only if no earlier run has left its rows. `read_column`
    converts any one column of the same files as a category, also one that the schema leaves out.
    """

    def __init__(
        self,
        schema: Schema,
        make: Callable[[], Iterable[np.ndarray]],
        locate: Locate,
        cache_key: CacheKey | None = None,
        read_column: "Callable[[str], Rows] | None" = None,
    ) -> None:
        self.schema = schema
        self.locate = locate
        self.has_inferred_times = schema.time_is_inferred
        self._dtype = schema.dtype
        self._make = make
        self._cache_key = cache_key
        self._read_column = read_column
        self._file = stored(make, schema, cache_key, afresh=False)
        self._footer = self._file.footer
        largest = list(map(tuple, self._footer["largest"]))
        self.largest_codes: list[tuple[int, int]] = [
            max(largest[slots], default=(0, 0)) for slots in schema.code_slots.values()
        ]
        """The largest code of each categorical column, with the origin of the row that has it."""
        self._lock = threading.RLock()
        self._slots: collections.OrderedDict[int, int] = collections.OrderedDict()
        self._shuffle = BlockShuffle(len(self))

    def __len__(self) -> int:
        return int(self._footer["rows"])

    def read(self, index: int) -> Record:
        return {name: column[0] for name, column in self.read_batch(np.array([index])).items()}

    def read_batch(self, indices: np.ndarray) -> Batch:
        return self.schema.as_batch(self._take(indices))

    def sample(self) -> np.ndarray:
        """Returns all the rows of a small table, or blocks from all over a large one."""
        blocks = -(-len(self) // BLOCK_ROWS)
        chosen = np.unique(np.arange(SAMPLE_BLOCKS) * blocks // SAMPLE_BLOCKS)
        indices = (chosen[:, None] * BLOCK_ROWS + np.arange(BLOCK_ROWS)).ravel()
        return self._take(indices[indices < len(self)])

    def stream(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yields all the rows in order, in chunks, each with the index of its first row."""
        blocks = range(-(-len(self) // BLOCK_ROWS))
        for first in blocks[::_STREAMED_BLOCKS]:
            content = b"".join(map(self._block, blocks[first : first + _STREAMED_BLOCKS]))
            yield first * BLOCK_ROWS, np.frombuffer(content, self._dtype)

    def shuffled(self, seed: int, epoch: int, offsets: np.ndarray) -> np.ndarray:
        return self._shuffle(seed, epoch, offsets)

    def digests(self) -> np.ndarray:
        return self._from_file(lambda file: file.array("digests"))

    def target_digests(self) -> np.ndarray:
        return self._from_file(lambda file: file.array("targets"))

    def content_fingerprint(self) -> str:
        return str(self._footer["content"])

    def groups(self, by: str | None) -> np.ndarray | None:
        """Groups the rows by their value in a column. A row with an empty cell stands alone.

        By default that is the schema's group, if it has one.
        """
        by = by or self.schema.group
        if by is None:
            return None
        names = [x for x in (*self.schema.order, *self.schema.categorical) if x]
        matches = [x for x in names if x == by]
        matches = matches or [x for x in names if column_key(x) == column_key(by)]
        if not matches:
            hint = did_you_mean(by, dict.fromkeys(names))
            raise ConfigError(f"data.group_by: the table has no column {by}. {hint}")
        codes = self._codes_in(matches[0]).astype(np.int64)
        if self.schema.prepared and matches[0] in self.schema.categorical:
            return codes
        return np.where(codes == 0, -1 - np.arange(len(codes)), codes)

    def times(self) -> np.ndarray | None:
        if not self.schema.time or not len(self):
            return None
        times = self._from_file(lambda file: file.array("times"))
        if not self.schema.time_is_inferred:
            self._check_times(times)
            return times
        if np.isnan(times).all() or np.nanmin(times) == np.nanmax(times):
            logger.info("Column %s does not order the rows, so it is not used.", self.schema.time)
            return None
        return times

    def keeping(self, units: np.ndarray) -> "Rows":
        if units.all():
            return self
        name = f"{digest_of(np.packbits(units).tobytes()):016x}"
        return self._part(name, lambda first, rows: units[first : first + len(rows)])

    def parted(self, share: float) -> tuple[Source, Source]:
        """Holds out the latest rows if there is a time column, or else a fixed random subset."""
        count = min(max(round(share * len(self)), 1), len(self) - 1)
        start = self._start_of_the_latest(share) if self.schema.time else None

        def is_held(first: int, rows: np.ndarray) -> np.ndarray:
            if start is not None:
                return rows["time"][:, 0] >= start
            places = np.arange(first, first + len(rows))
            return permuted(places, len(self), generator(0, "holdout")) < count

        rest = self._part(f"all but {share}", lambda first, rows: ~is_held(first, rows))
        return rest, self._part(f"{share}", is_held)

    def place(self, index: int, exactly: bool = False) -> str:
        return self.locate(int(self._take(np.array([index]))["origin"][0]), exactly)

    def fingerprint(self) -> str:
        return f"{len(self)} rows {self._footer['crc32']:08x}"

    def _part(self, name: str, select: Callable[[int, np.ndarray], np.ndarray]) -> "Rows":
        """Copies the selected rows to a file of their own, so that their blocks stay whole."""

        def make() -> Iterator[np.ndarray]:
            return (rows[select(first, rows)] for first, rows in self.stream())

        key = self._cache_key.narrowed(name) if self._cache_key else None
        part = Rows(self.schema, make, self.locate, key, self._read_column)
        part.largest_codes = self.largest_codes  # Tables are sized for all parts.
        return part

    def _codes_in(self, name: str) -> np.ndarray:
        if name == self.schema.group and not self.schema.prepared:
            return self._gathered(lambda rows: rows["group"][:, 0])
        if name in self.schema.categorical and name not in self.schema.lists:
            place = self.schema.code_slots[name].start
            return self._gathered(lambda rows: rows["codes"][:, place])
        if self._read_column is None:
            choices = ", ".join(self.schema.categorical)
            raise ConfigError(
                f"data.group_by: {name} is not a categorical column. Choose one of {choices}."
            )
        column = self._read_column(name)
        ours, theirs = (each._gathered(lambda rows: rows["origin"]) for each in (self, column))
        return column._codes_in(name)[np.searchsorted(theirs, ours)]

    def _gathered(self, field: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        values = np.empty(len(self), field(np.zeros(0, self._dtype)).dtype)
        for first, rows in self.stream():
            values[first : first + len(rows)] = field(rows)
        return values

    def _check_times(self, times: np.ndarray) -> None:
        if np.isnan(times).any():
            raise DataError(f"A training file has no column {self.schema.time}. Add it.")
        if times.min() == times.max():
            raise DataError(
                f"Column {self.schema.time} has a single value, so no rows are the latest. "
                "Set task.columns.time=null to hold out at random."
            )

    def _start_of_the_latest(self, share: float) -> float:
        """Returns the time that splits off nearest to `share`. Rows of one time stay together."""
        times = self.sample()["time"][:, 0]
        self._check_times(times)
        distinct, counts = np.unique(times, return_counts=True)
        later = 1 - counts.cumsum()[:-1] / len(times)
        return float(distinct[1:][np.abs(later - share).argmin()])

    def _take(self, indices: np.ndarray) -> np.ndarray:
        """Reads rows through a fixed-size block cache. A memory map would grow the process."""
        blocks, which = np.unique(indices // BLOCK_ROWS, return_inverse=True)
        if len(blocks) > len(self._block_cache):
            is_early = which < len(blocks) // 2
            rows = np.empty(len(indices), self._dtype)
            for half in (is_early, ~is_early):
                rows[half] = self._take(indices[half])
            return rows
        with self._lock:
            slots = np.array([self._slot_of(block) for block in blocks.tolist()], np.int64)
            places = slots[which] * BLOCK_ROWS + indices % BLOCK_ROWS
            as_bytes = self._block_cache.reshape(-1, self._dtype.itemsize).take(places, axis=0)
        return as_bytes.view(self._dtype)[:, 0]

    @functools.cached_property
    def _block_cache(self) -> np.ndarray:
        blocks = min(-(-len(self) // BLOCK_ROWS), _CACHED_BLOCKS)
        return np.empty((blocks, BLOCK_ROWS * self._dtype.itemsize), np.uint8)

    def _slot_of(self, block: int) -> int:
        if block not in self._slots:
            content = np.frombuffer(self._block(block), np.uint8)
            is_full = len(self._slots) == len(self._block_cache)
            slot = self._slots.popitem(last=False)[1] if is_full else len(self._slots)
            self._block_cache[slot, : len(content)] = content
            self._slots[block] = slot
        self._slots.move_to_end(block)
        return self._slots[block]

    def _block(self, number: int) -> bytes:
        return self._from_file(lambda file: file.block(number))

    def _from_file(self, read: Callable[[RowFile], Result]) -> Result:
        """Reads from the file, which is made again if it proves to be damaged."""
        with self._lock:
            try:
                return read(self._file)
            except DamageError:
                logger.warning("The cached copy of a table is damaged, so it is made again.")
            self._file = stored(self._make, self.schema, self._cache_key, afresh=True)
            try:
                return read(self._file)
            except DamageError:
                raise DataError(
                    "A converted table was damaged as soon as it was written. Check the disk, or "
                    "set XDG_CACHE_HOME to a folder on another."
                ) from None
