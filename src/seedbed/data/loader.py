"""Makes batches on background threads. Each is a pure function of the seed and its number."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Protocol

import grain
import numpy as np

from seedbed.data.source import Batch, Example, Fetch, Record, Source
from seedbed.errors import DataError, UnreadableRecordError
from seedbed.seeding import generator

_ROWS_A_JOB = 32
_BATCHES_AHEAD = 2
_MAX_REPLACEMENTS = 200


class Preparer(Protocol):
    """The part of a task that the loader calls."""

    def example(
        self, fetch: Fetch, index: int, rng: np.random.Generator, training: bool
    ) -> Example: ...

    def blank_example(self) -> Example: ...

    def finish_batch(self, batch: Batch, rng: np.random.Generator, training: bool) -> Batch: ...


class Loaded(NamedTuple):
    batch: Batch
    unreadable: dict[int, str]
    """Why, by record index. It travels with the batch so that prefetching changes no count."""


class Loader:
    def __init__(
        self, source: Source, task: Preparer, seed: int, batch_size: int, workers: int | None = None
    ) -> None:
        self._source, self._task, self._seed, self._size = source, task, seed, batch_size
        self._workers = workers or min(_usable_cores(), 32)
        self._order = functools.lru_cache(maxsize=2)(self._shuffled)

    def training(self, steps: range) -> contextlib.AbstractContextManager[Iterator[Loaded]]:
        """Batches cut from one shuffled pass after another, so that no record is dropped."""
        return self._prefetched(steps, self._training_batch)

    def evaluation(self) -> contextlib.AbstractContextManager[Iterator[Loaded]]:
        """Every record once, in order. Padding and corrupt records are rows that are not valid."""
        starts = range(0, len(self._source), self._size)
        return self._prefetched(starts, self._evaluation_batch)

    def _training_batch(self, step: int, pool: ThreadPoolExecutor) -> Loaded:
        positions = range(step * self._size, (step + 1) * self._size)
        epochs, offsets = np.divmod(np.arange(positions.start, positions.stop), len(self._source))
        passes = [self._order(int(epoch))[offsets[epochs == epoch]] for epoch in np.unique(epochs)]
        indices = np.concatenate(passes)
        unreadable: dict[int, str] = {}

        def example(row: int) -> Example:
            fetch = _Fetch(self._source, unreadable, (self._seed, positions[row]))
            rng = generator(self._seed, "example", positions[row])
            return self._task.example(fetch, int(indices[row]), rng, True)

        batch = self._source.read_batch(indices) or self._stack(example, pool)
        batch = mark_rows(batch, np.arange(self._size), np.ones(self._size, bool))
        rng = generator(self._seed, "batch", step)
        return Loaded(self._task.finish_batch(batch, rng, True), unreadable)

    def _evaluation_batch(self, start: int, pool: ThreadPoolExecutor) -> Loaded:
        indices = np.arange(start, start + self._size)
        valid = indices < len(self._source)
        unreadable: dict[int, str] = {}

        def example(row: int) -> Example:
            if valid[row]:
                index = int(indices[row])
                rng = generator(self._seed, "evaluation example", index)
                try:
                    return self._task.example(_Fetch(self._source, unreadable), index, rng, False)
                except UnreadableRecordError:
                    valid[row] = False
            return self._task.blank_example()

        batch = self._source.read_batch(indices * valid) or self._stack(example, pool)
        rng = generator(self._seed, "evaluation batch", start)
        batch = self._task.finish_batch(mark_rows(batch, indices, valid), rng, False)
        return Loaded(batch, unreadable)

    def _shuffled(self, epoch: int) -> np.ndarray:
        # Grain's own shuffle loses a record at some sizes (4^k + 1).
        return generator(self._seed, "shuffle", epoch).permutation(len(self._source))

    def _stack(self, example: Callable[[int], Example], pool: ThreadPoolExecutor) -> Batch:
        blank = self._task.blank_example()
        batch = {k: np.empty((self._size, *v.shape), v.dtype) for k, v in blank.items()}

        def fill(first: int) -> None:
            for row in range(first, min(first + _ROWS_A_JOB, self._size)):
                made = example(row)
                for name, column in batch.items():
                    column[row] = made[name]

        list(pool.map(fill, range(0, self._size, _ROWS_A_JOB)))
        return batch

    @contextlib.contextmanager
    def _prefetched(
        self, numbers: range, make: Callable[[int, ThreadPoolExecutor], Loaded]
    ) -> Iterator[Iterator[Loaded]]:
        # Small batches are made side by side; a large one is shared out, to bound the memory.
        ahead = max(_BATCHES_AHEAD, self._workers * _ROWS_A_JOB // max(self._size, _ROWS_A_JOB))
        options = grain.ReadOptions(num_threads=ahead, prefetch_buffer_size=ahead)
        with ThreadPoolExecutor(self._workers, "seedbed-decode") as pool:
            dataset = grain.MapDataset.source(numbers).map(lambda number: make(number, pool))
            with contextlib.closing(iter(dataset.to_iter_dataset(options))) as batches:
                yield batches


def mark_rows(batch: Batch, ids: np.ndarray, valid: np.ndarray) -> Batch:
    return batch | {"id": ids.astype(np.uint32), "valid": valid}


class _Fetch:
    """Notes corrupt records and, given a seed and a position, reads others in their place."""

    def __init__(
        self, source: Source, unreadable: dict[int, str], draw: tuple[int, int] | None = None
    ) -> None:
        self._source, self._unreadable, self._draw = source, unreadable, draw

    def __len__(self) -> int:
        return len(self._source)

    def __call__(self, index: int) -> Record:
        for attempt in range(_MAX_REPLACEMENTS):
            try:
                return self._source.read(index)
            except UnreadableRecordError as error:
                self._unreadable[index] = str(error)
                if self._draw is None:
                    raise
            seed, position = self._draw
            last = index
            index = int(generator(seed, "replacement", position, attempt).integers(len(self)))
        raise DataError(
            f"{_MAX_REPLACEMENTS} records in a row were unreadable. The last, "
            f"{self._source.place(last)}, {self._unreadable[last]}."
        )


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
