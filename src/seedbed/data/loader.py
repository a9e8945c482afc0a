"""Orders a source's records into batches, and has them made ahead of their use."""

import collections
import contextlib
import copy
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from seedbed.data.batches import ROWS_PER_JOB, BatchMaker, Loaded, Preparer, Request, mark_rows
from seedbed.data.source import Source
from seedbed.data.workers.choice import Workers, default_workers
from seedbed.data.workers.pool import ProcessPool, UnsuitableError
from seedbed.errors import ConfigError
from seedbed.seeding import generator

__all__ = ["Loaded", "Loader", "Preparer", "Workers", "default_workers", "mark_rows"]

logger = logging.getLogger(__name__)

_BATCHES_AHEAD = 2

_RequestOf = Callable[[int], Request]


class Loader:
    """Reads a source, and prepares its training and evaluation batches.

    Given `rows`, it reads and returns only those rows of each batch, which are one host's share.
    `workers` is a choice of threads or processes, or just a number of threads. It changes no batch,
    and a batch stays valid for as long as anything refers to it.
    """

    def __init__(
        self,
        source: Source,
        task: Preparer,
        seed: int,
        batch_size: int,
        workers: Workers | int | None = None,
        rows: range | None = None,
    ) -> None:
        self._source = source
        self._seed = seed
        self._size = batch_size
        self._rows = np.array(range(batch_size) if rows is None else rows, np.int64)
        self._workers = workers if isinstance(workers, Workers) else Workers(workers, "threads")
        self._maker = BatchMaker(source, task, seed, batch_size)
        # A bound method would form a cycle, and keep idle workers alive after the loader's use.
        self._order = functools.lru_cache(maxsize=2)(functools.partial(_shuffled, source, seed))
        self._idle_pool: ProcessPool | None = None
        self.kept: dict[int, Loaded] | None = None
        """If set, training batches are stored here by number, and are not made a second time."""

    def training(
        self, numbers: Sequence[int]
    ) -> contextlib.AbstractContextManager[Iterator[Loaded]]:
        """Opens an iterator over the training batches with these numbers.

        They are cut from one shuffled epoch after another, so that no record is dropped.
        """
        if self.kept is not None:
            return self._through(self.kept, numbers)
        return self._prefetched(numbers, self._training_request, keeps_workers=False)

    def evaluation(self) -> contextlib.AbstractContextManager[Iterator[Loaded]]:
        """Opens an iterator over batches that hold every record once, in order.

        Padding rows and corrupt records are marked as not valid. Worker processes wait for the
        next evaluation, and end with the loader.
        """
        numbers = range(-(-len(self._source) // self._size))
        return self._prefetched(numbers, self._evaluation_request, keeps_workers=True)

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

    def _training_request(self, number: int) -> Request:
        return Request(True, number, self._rows, self.records_of(number)[self._rows])

    def _evaluation_request(self, number: int) -> Request:
        return Request(False, number, self._rows, number * self._size + self._rows)

    @contextlib.contextmanager
    def _through(
        self, kept: dict[int, Loaded], numbers: Sequence[int]
    ) -> Iterator[Iterator[Loaded]]:
        missing = [number for number in numbers if number not in kept]
        with self._prefetched(missing, self._training_request, keeps_workers=False) as made:

            def batch(number: int) -> Loaded:
                if number not in kept:
                    kept[number] = copy.deepcopy(next(made))  # A worker's memory is only lent.
                return kept[number]

            yield map(batch, numbers)

    @contextlib.contextmanager
    def _prefetched(
        self, numbers: Sequence[int], request_of: _RequestOf, keeps_workers: bool
    ) -> Iterator[Iterator[Loaded]]:
        pool = None
        if keeps_workers:
            pool, self._idle_pool = self._idle_pool, None
        if pool is None and self._workers.wants_processes(len(numbers) * len(self._rows)):
            pool = self._started_pool(request_of(numbers[0]))
        if pool is None:
            with self._on_threads(numbers, request_of) as batches:
                yield batches
            return
        try:
            yield pool.batches(map(request_of, numbers))
        finally:
            if keeps_workers and pool.is_idle:
                self._idle_pool = pool
            else:
                pool.close()

    def _started_pool(self, first: Request) -> ProcessPool | None:
        """Starts worker processes, or returns None if threads have to do the work."""
        is_stated = self._workers.kind == "processes"
        try:
            if not self._maker.makes_whole_columns():
                return ProcessPool(self._maker, self._workers.processes, first)
            if is_stated:
                raise UnsuitableError("a table is read as whole columns, which threads do faster")
        except UnsuitableError as error:
            if is_stated:
                raise ConfigError(
                    f"data.worker_type cannot be processes, because {error}. Set it to threads."
                ) from error
            logger.warning("Input runs on threads, which may be slower, because %s.", error)
        self._workers = self._workers._replace(kind="threads")
        return None

    @contextlib.contextmanager
    def _on_threads(
        self, numbers: Sequence[int], request_of: _RequestOf
    ) -> Iterator[Iterator[Loaded]]:
        if len(numbers) == 1 and len(self._rows) <= ROWS_PER_JOB:  # One job needs no thread.
            yield (self._maker(request_of(number)) for number in numbers)
            return
        # Small batches are made side by side; a large one is shared out, to bound the memory.
        threads, rows = self._workers.threads, max(len(self._rows), ROWS_PER_JOB)
        ahead = max(_BATCHES_AHEAD, threads * ROWS_PER_JOB // rows)
        with ThreadPoolExecutor(threads, "seedbed-decode") as decoders:
            makers = ThreadPoolExecutor(ahead, "seedbed-batch")

            def start(number: int, alone: bool) -> Future[Loaded]:
                map_jobs = map if alone else decoders.map
                return makers.submit(lambda: self._maker(request_of(number), map_jobs))

            try:
                yield _in_order(start, numbers, ahead, self._workers.tries_one_thread)
            finally:
                makers.shutdown(cancel_futures=True)


def _shuffled(source: Source, seed: int, epoch: int) -> np.ndarray:
    return generator(seed, "shuffle", epoch).permutation(len(source))


def _in_order(
    start: Callable[[int, bool], Future[Loaded]],
    numbers: Sequence[int],
    ahead: int,
    tries_one_thread: bool,
) -> Iterator[Loaded]:
    """Yields the batches in order, while `ahead` later ones are being made.

    With `tries_one_thread`, a batch is not shared out while there is time to spare, until one that
    was made in this way comes late.
    """
    pending: collections.deque[tuple[Future[Loaded], bool]] = collections.deque()
    for number in numbers:
        alone = tries_one_thread and len(pending) == ahead and all(x.done() for x, _ in pending)
        pending.append((start(number, alone), alone))
        if len(pending) > ahead:
            oldest, was_alone = pending.popleft()
            if was_alone and not oldest.done():
                tries_one_thread = False
            yield oldest.result()
    while pending:
        yield pending.popleft()[0].result()
