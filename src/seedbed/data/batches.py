"""Makes any rows of any batch, as a pure function of the seed and their positions."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

import numpy as np

from seedbed.data.image_decoding import ImageDecoding, decoding_as
from seedbed.data.source import Batch, Example, Fetch, Record, Source
from seedbed.errors import DataError, UnreadableRecordError
from seedbed.seeding import generator
from seedbed.storage.ranges import is_reading_objects

ROWS_PER_JOB = 32
_MAX_REPLACEMENTS = 200

MapJobs = Callable[[Callable[[int], None], Iterable[int]], Iterable[None]]
"""Runs the jobs of one batch: the built-in `map`, or that of a thread pool."""


class Preparer(Protocol):
    """The part of a task that the loader calls."""

    image_decoding: ImageDecoding | None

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


class Request(NamedTuple):
    """Some rows of one batch, and the records that belong in them."""

    training: bool
    number: int
    rows: np.ndarray
    indices: np.ndarray
    """The record for each row. In evaluation, one past the source's end stands for padding."""

    def part(self, start: int, stop: int) -> "Request":
        """Returns the request for a slice of these rows."""
        return self._replace(rows=self.rows[start:stop], indices=self.indices[start:stop])


class BatchMaker:
    """Reads and prepares the rows of a request. It keeps no state, so any process may do so."""

    def __init__(self, source: Source, task: Preparer, seed: int, batch_size: int) -> None:
        self._source = source
        self._task = task
        self._seed = seed
        self._size = batch_size

    def __call__(self, request: Request, map_jobs: MapJobs = map) -> Loaded:
        """Returns the requested rows as a finished batch."""
        make = self._training_batch if request.training else self._evaluation_batch
        return make(request, map_jobs)

    def makes_whole_columns(self) -> bool:
        """Returns whether batches are made at once, as a table's are, and not row by row."""
        if self._source.is_fake:
            return self._task.fake_batch(generator(self._seed, "fake batch", 0), 1) is not None
        return self._source.read_batch(np.zeros(1, np.int64)) is not None

    def _training_batch(self, request: Request, map_jobs: MapJobs) -> Loaded:
        _, number, rows, indices = request
        positions = number * self._size + rows
        unreadable: dict[int, str] = {}

        def example(row: int) -> Example:
            position = int(positions[row])
            fetch = _Fetch(self._source, unreadable, (self._seed, position))

            def make(index: int) -> Example:
                return self._example(fetch, index, generator(self._seed, "example", position), True)

            return fetch.read_or_replace(make, int(indices[row]))

        batch = (
            self._source.read_batch(indices)
            or self._fake(request)
            or self._stack(example, len(rows), map_jobs)
        )
        batch = mark_rows(batch, rows, np.ones(len(rows), bool))
        return Loaded(self._task.finish_batch(batch, True), unreadable)

    def _evaluation_batch(self, request: Request, map_jobs: MapJobs) -> Loaded:
        indices = request.indices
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

        batch = self._source.read_batch(indices * valid) or self._stack(
            example, len(valid), map_jobs
        )
        return Loaded(self._task.finish_batch(mark_rows(batch, indices, valid), False), unreadable)

    def _example(
        self, fetch: Fetch, index: int, rng: np.random.Generator, training: bool
    ) -> Example:
        if self._source.is_fake:
            return self._task.fake_example(rng)
        with decoding_as(self._task.image_decoding):
            return self._task.example(fetch, index, rng, training)

    def _fake(self, request: Request) -> Batch | None:
        if not self._source.is_fake:
            return None
        whole = self._task.fake_batch(
            generator(self._seed, "fake batch", request.number), self._size
        )
        if whole is None:
            return None
        return {name: column[request.rows] for name, column in whole.items()}

    def _stack(self, example: Callable[[int], Example], size: int, map_jobs: MapJobs) -> Batch:
        blank = self._task.blank_example()
        batch = {name: np.empty((size, *row.shape), row.dtype) for name, row in blank.items()}

        # Rows from an object store are fetched side by side, since each is mostly a wait.
        step = 1 if is_reading_objects() else ROWS_PER_JOB

        def fill(first: int) -> None:
            for row in range(first, min(first + step, size)):
                made = example(row)
                for name, column in batch.items():
                    column[row] = made[name]

        list(map_jobs(fill, range(0, size, step)))
        return batch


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
