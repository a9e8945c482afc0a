"""Shares batches out to worker processes, and returns them in order from shared memory."""

import collections
import dataclasses
import itertools
import logging
import os
import pickle
import sys
import weakref
from collections.abc import Iterable, Iterator

import numpy as np

from seedbed.data.batches import ROWS_PER_JOB, BatchMaker, Loaded, Request
from seedbed.data.source import Batch
from seedbed.data.workers.memory import Slots, anonymous_file
from seedbed.data.workers.payload import write_payload
from seedbed.data.workers.processes import WorkerProcesses
from seedbed.data.workers.server import Failure, Job, Reply
from seedbed.errors import RunError

_BYTES_PER_JOB = 10 * 2**20
_JOBS_PER_WORKER = 2
_MIN_BATCHES_AHEAD = 2


class UnsuitableError(Exception):
    """Worker processes cannot make these batches. The message completes "because ..."."""


@dataclasses.dataclass
class _InProgress:
    slot: int
    tickets: set[int] = dataclasses.field(default_factory=set)
    unreadable: dict[int, str] = dataclasses.field(default_factory=dict)
    failures: dict[int, Failure] = dataclasses.field(default_factory=dict)


class ProcessPool:
    """Worker processes that make batches of one shape. The trainer touches none of their bytes."""

    def __init__(self, maker: BatchMaker, count: int, first: Request) -> None:
        """Starts `count` workers for requests like `first`. Raises UnsuitableError if they fail."""
        if sys.platform != "linux":
            raise UnsuitableError("processes need Linux")
        trial = first.part(0, 1)
        sample = {name: np.asarray(entry) for name, entry in maker(trial).batch.items()}
        try:
            memory = anonymous_file("seedbed-batches")
            self._close_memory = weakref.finalize(self, os.close, memory)
            self._workers = _started_workers(maker, count, memory)
        except OSError as error:  # A sandbox may forbid either.
            raise UnsuitableError(f"processes cannot be started ({error})") from error
        self._slots = Slots(memory, sample, len(first.rows))
        self._tickets = itertools.count()
        self._by_ticket: dict[int, _InProgress] = {}
        self._pending: collections.deque[_InProgress] = collections.deque()

        row_bytes = sum(column.row_bytes for column in self._slots.columns.values())
        self._rows_per_job = min(max(_BYTES_PER_JOB // row_bytes, 1), ROWS_PER_JOB)
        jobs_per_batch = -(-len(first.rows) // self._rows_per_job)
        self._ahead = max(_MIN_BATCHES_AHEAD, -(-_JOBS_PER_WORKER * count // jobs_per_batch))
        try:
            self._check_a_worker(trial, sample)
        except BaseException:
            self.close()
            raise

    @property
    def is_idle(self) -> bool:
        """Whether every batch has been delivered, so that the pool can take other requests."""
        return not self._pending

    def batches(self, requests: Iterable[Request]) -> Iterator[Loaded]:
        """Yields the batches in order, while later ones are being made."""
        for request in requests:
            self._pending.append(self._submit(request))
            if len(self._pending) > self._ahead:
                yield self._next_batch()
        while self._pending:
            yield self._next_batch()

    def close(self) -> None:
        """Ends the workers. Batches that are still in use stay valid."""
        self._workers.close()
        self._close_memory()

    def _check_a_worker(self, trial: Request, sample: Batch) -> None:
        """Has a worker repeat a row, since a copy of a task lacks what a program set elsewhere."""
        batch = self._awaited(self._submit(trial))
        for failure in batch.failures.values():
            cause = failure.traceback.strip().splitlines()[-1].rstrip(".")
            raise UnsuitableError(f"the task or the data source fails in a new process ({cause})")
        found = self._slots.batch_in(batch.slot)
        if any(found[name][:1].tobytes() != entry.tobytes() for name, entry in sample.items()):
            raise UnsuitableError(
                "a new process makes other examples, so the task or the data source depends on "
                "global state, or draws from something other than `rng`"
            )

    def _submit(self, request: Request) -> _InProgress:
        batch = _InProgress(self._slots.take())
        rows, indices = request.rows.tolist(), request.indices.tolist()
        for start in range(0, len(rows), self._rows_per_job):
            ticket, part = next(self._tickets), slice(start, start + self._rows_per_job)
            batch.tickets.add(ticket)
            self._by_ticket[ticket] = batch
            places = self._slots.places(batch.slot, start)
            job = Job(ticket, request.training, request.number, rows[part], indices[part], places)
            self._workers.send(job)
        return batch

    def _next_batch(self) -> Loaded:
        batch = self._awaited(self._pending[0])
        if batch.failures:
            raise _exception_of(batch.failures[min(batch.failures)])
        self._pending.popleft()
        return Loaded(self._slots.batch_in(batch.slot), batch.unreadable)

    def _awaited(self, wanted: _InProgress) -> _InProgress:
        while wanted.tickets:
            reply = self._workers.receive()
            ticket, unreadable, *_ = reply
            batch = self._by_ticket[ticket]
            batch.unreadable |= unreadable
            if not isinstance(reply, Reply):  # The rest of a long reply follows.
                continue
            for name, level, text in reply.logs:
                logging.getLogger(name).log(level, "%s", text)
            if reply.failure:
                batch.failures[ticket] = reply.failure
            batch.tickets.remove(ticket)
            del self._by_ticket[ticket]
        return wanted


def _started_workers(maker: BatchMaker, count: int, memory: int) -> WorkerProcesses:
    payload = anonymous_file("seedbed-source")
    try:
        try:
            write_payload(payload, maker)
        except Exception as error:  # An object may refuse in any way.
            raise UnsuitableError(
                f"the task or the data source cannot be copied to a process ({error})"
            ) from error
        return WorkerProcesses(count, memory, payload)
    finally:
        os.close(payload)


def _exception_of(failure: Failure) -> Exception:
    """Returns a worker's exception as threads would raise it, with its traceback as a note."""
    try:
        error = pickle.loads(failure.pickled or b"")
    except Exception:  # Not every exception can be copied.
        return RunError(f"An input worker failed:\n{failure.traceback}")
    error.add_note(f"In an input worker:\n{failure.traceback}")
    return error
