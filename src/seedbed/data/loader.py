"""Makes batches on background threads. Each is a pure function of the seed and its number."""

import collections
import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, Protocol

import numpy as np

from seedbed.data.source import Batch, Example, Fetch, Record, Source
from seedbed.errors import DataError, UnreadableRecordError
from seedbed.seeding import generator

_ROWS_PER_JOB = 32
_BATCHES_AHEAD = 2
_MAX_REPLACEMENTS = 200

_Map = Callable[[Callable[[int], None], Iterable[int]], Iterable[None]]
"""Runs the jobs of one batch: the built-in `map`, or that of a thread pool."""


class Preparer(Protocol):
    """The part of a task that the loader calls."""

    def example(
        self, fetch: Fetch, index: int, rng: np.random.Generator, training: bool
    ) -> Example:
        """Prepares the record at `index` for the model."""

    def blank_example(self) -> Example:
        """Returns an example with the right shapes and dtypes, for padding."""

    def fake_example(self, rng: np.random.Generator) -> Example:
        """Generates a random example."""

    def fake_batch(self, rng: np.random.Generator, size: int) -> Batch | None:
        """Generates a whole random batch, or returns None to generate it row by row."""

    def finish_batch(self, batch: Batch, training: bool) -> Batch:
        """Applies the steps that need the whole batch."""


class Loaded(NamedTuple):
    """A batch, and the corrupt records that were met while it was made."""

    batch: Batch
    unreadable: dict[int, str]
    """The errors by record index. They travel with the batch, so prefetching changes no count."""


class Loader:
    """Reads a source, and prepares its training and evaluation batches.

    Given `rows`, it reads and returns only those rows of each batch, which are one host's share.
    """

    def __init__(
        self,
        source: Source,
        task: Preparer,
        seed: int,
        batch_size: int,
        workers: int | None = None,
        rows: range | None = None,
    ) -> None:
        self._source = source
        self._task = task
        self._seed = seed
        self._size = batch_size
        self._rows = np.array(range(batch_size) if rows is None else rows, np.int64)
        self._workers = workers or default_workers()
        self._order = functools.lru_cache(maxsize=2)(self._shuffled)

    def training(
        self, numbers: Sequence[int]
    ) -> contextlib.AbstractContextManager[Iterator[Loaded]]:
        """Opens an iterator over the training batches with these numbers.

        They are cut from one shuffled epoch after another, so that no record is dropped.
        """
        return self._prefetched(numbers, self._training_batch)

    def evaluation(self) -> contextlib.AbstractContextManager[Iterator[Loaded]]:
        """Opens an iterator over batches that hold every record once, in order.

        Padding rows and corrupt records are marked as not valid.
        """
        starts = range(0, len(self._source), self._size)
        return self._prefetched(starts, self._evaluation_batch)

    def records_of(self, number: int) -> np.ndarray:
        """Returns the index of the record in each row of a whole training batch."""
        epochs, offsets = np.divmod(number * self._size + np.arange(self._size), len(self._source))
        spanned = range(epochs[0], epochs[-1] + 1)
        return np.concatenate(
            [self._records_at(epoch, offsets[epochs == epoch]) for epoch in spanned]
        )

    def _records_at(self, epoch: int, offsets: np.ndarray) -> np.ndarray:
        own = self._source.shuffled(self._seed, epoch, offsets)
        return self._order(epoch)[offsets] if own is None else own

    def _training_batch(self, number: int, map_jobs: _Map) -> Loaded:
        positions = number * self._size + self._rows
        indices = self.records_of(number)[self._rows]
        unreadable: dict[int, str] = {}

        def example(row: int) -> Example:
            position = int(positions[row])
            fetch = _Fetch(self._source, unreadable, (self._seed, position))

            def make(index: int) -> Example:
                return self._example(fetch, index, generator(self._seed, "example", position), True)

            return fetch.read_or_replace(make, int(indices[row]))

        batch = (
            self._source.read_batch(indices) or self._fake(number) or self._stack(example, map_jobs)
        )
        batch = mark_rows(batch, self._rows, np.ones(len(self._rows), bool))
        return Loaded(self._task.finish_batch(batch, True), unreadable)

    def _evaluation_batch(self, start: int, map_jobs: _Map) -> Loaded:
        indices = start + self._rows
        valid = indices < len(self._source)
        unreadable: dict[int, str] = {}

        def example(row: int) -> Example:
            if valid[row]:
                index = int(indices[row])
                rng = generator(self._seed, "evaluation example", index)
                fetch = _Fetch(self._source, unreadable)
                try:
                    return fetch.read_or_replace(
                        lambda n: self._example(fetch, n, rng, False), index
                    )
                except UnreadableRecordError:
                    valid[row] = False
            return self._task.blank_example()

        batch = self._source.read_batch(indices * valid) or self._stack(example, map_jobs)
        return Loaded(self._task.finish_batch(mark_rows(batch, indices, valid), False), unreadable)

    def _example(
        self, fetch: Fetch, index: int, rng: np.random.Generator, training: bool
    ) -> Example:
        if self._source.is_fake:
            return self._task.fake_example(rng)
        return self._task.example(fetch, index, rng, training)

    def _fake(self, number: int) -> Batch | None:
        if not self._source.is_fake:
            return None
        whole = self._task.fake_batch(generator(self._seed, "fake batch", number), self._size)
        if whole is None:
            return None
        return {name: column[self._rows] for name, column in whole.items()}

    def _shuffled(self, epoch: int) -> np.ndarray:
        return generator(self._seed, "shuffle", epoch).permutation(len(self._source))

    def _stack(self, example: Callable[[int], Example], map_jobs: _Map) -> Batch:
        size = len(self._rows)
        blank = self._task.blank_example()
        batch = {name: np.empty((size, *row.shape), row.dtype) for name, row in blank.items()}

        def fill(first: int) -> None:
            for row in range(first, min(first + _ROWS_PER_JOB, size)):
                made = example(row)
                for name, column in batch.items():
                    column[row] = made[name]

        list(map_jobs(fill, range(0, size, _ROWS_PER_JOB)))
        return batch

    @contextlib.contextmanager
    def _prefetched(
        self, numbers: Sequence[int], make: Callable[[int, _Map], Loaded]
    ) -> Iterator[Iterator[Loaded]]:
        if len(numbers) == 1 and len(self._rows) <= _ROWS_PER_JOB:  # One job needs no thread.
            yield (make(number, map) for number in numbers)
            return
        # Small batches are made side by side; a large one is shared out, to bound the memory.
        rows = max(len(self._rows), _ROWS_PER_JOB)
        ahead = max(_BATCHES_AHEAD, self._workers * _ROWS_PER_JOB // rows)
        with ThreadPoolExecutor(self._workers, "seedbed-decode") as decoders:
            makers = ThreadPoolExecutor(ahead, "seedbed-batch")
            try:
                futures = (makers.submit(make, number, decoders.map) for number in numbers)
                yield _in_order(futures, ahead)
            finally:
                makers.shutdown(cancel_futures=True)


def _in_order(futures: Iterator[Future[Loaded]], ahead: int) -> Iterator[Loaded]:
    """Yields the results in order, while `ahead` later ones are being made."""
    pending: collections.deque[Future[Loaded]] = collections.deque()
    for future in futures:
        pending.append(future)
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def mark_rows(batch: Batch, ids: np.ndarray, valid: np.ndarray) -> Batch:
    """Returns the batch with its `id` and `valid` columns added."""
    return batch | {"id": ids.astype(np.uint32), "valid": valid}


class _Fetch:
    """Notes corrupt records and, given a seed and a position, reads others in their place."""

    def __init__(
        self,
        source: Source,
        unreadable: dict[int, str],
        replacement_key: tuple[int, int] | None = None,
    ) -> None:
        self._source = source
        self._unreadable = unreadable
        self._replacement_key = replacement_key
        self._latest = 0

    def __len__(self) -> int:
        return len(self._source)

    def __call__(self, index: int) -> Record:
        return self.read_or_replace(self._source.read, index)

    def read_or_replace(self, read: Callable[[int], Record], index: int) -> Record:
        """Calls `read`, and in training tries other records for as long as it finds corrupt ones.

        An error is attributed to the record read last, since a video's damage shows only when it is
        decoded.
        """
        for attempt in range(_MAX_REPLACEMENTS):
            self._latest = index
            try:
                return read(index)
            except UnreadableRecordError as error:
                self._unreadable[self._latest] = str(error)
                if self._replacement_key is None:
                    raise
            seed, position = self._replacement_key
            index = int(generator(seed, "replacement", position, attempt).integers(len(self)))
        raise DataError(
            f"{_MAX_REPLACEMENTS} records in a row were unreadable. The last, "
            f"{self._source.place(self._latest)}, {self._unreadable[self._latest]}."
        )


def default_workers() -> int:
    """Returns the default number of decoding threads: one per usable core, up to 32."""
    return min(_usable_cores(), 32)


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
