"""Saves and prunes in the background, on every host, while training goes on."""

import collections
import contextlib
import functools
import math
import socket
import time
from collections.abc import Callable
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor

from seedbed.checkpoints.agreement import failing_together
from seedbed.checkpoints.layout import Checkpoint
from seedbed.checkpoints.pieces import own_parts
from seedbed.checkpoints.store import CheckpointStore, Draft, new_token
from seedbed.devices import host_memory, memory, runtime
from seedbed.devices.hosts import Hosts

_MOST_BESIDE_CPU_DEVICES = 2**28
_SECONDS_FOR_FILES_TO_SHOW = 120
_SECONDS_FOR_PEERS_AFTER_AN_ERROR = 20


class BackgroundSaver:
    """Writes this host's shards on a background thread, where the lead also commits and prunes.

    Jobs run in order and none runs after a failure, so nothing is pruned for a failed save. Every
    host must create it and call `save` and `finish` at the same points.
    """

    def __init__(self, store: CheckpointStore, hosts: Hosts) -> None:
        self._store = store
        self._hosts = hosts
        self._thread = ThreadPoolExecutor(1, "seedbed-save")
        self._last_job: Future[None] | None = None
        self._last_write: Future[None] | None = None
        self._saved: collections.deque[int] = collections.deque()
        self._deadline = math.inf
        """When the lead stops waiting for the shards of the other hosts."""
        with failing_together(hosts):
            if hosts.is_lead:
                store.clear_unfinished()
        self._neighbours = hosts.share(socket.gethostname()).count(socket.gethostname())

    @property
    def has_failed(self) -> bool:
        """Whether a job has failed on this host. `finish` then raises its error."""
        job = self._last_job
        return job is not None and job.done() and job.exception() is not None

    def save(self, checkpoint: Checkpoint) -> None:
        """Copies this host's share from the devices and queues it, so the state may then change.

        If host memory has no room for the whole share, it waits until enough has been written. The
        save before must have been finished.
        """
        draft = Draft(self._store, checkpoint, self._hosts.from_lead(new_token()), self._hosts)
        self._deadline = math.inf
        room = self._room()
        queued: collections.deque[tuple[int, Future[None]]] = collections.deque()
        with runtime.outside_the_heap():
            for part in own_parts(checkpoint.arrays, self._hosts):
                queued.append((part.nbytes, self._submit(functools.partial(draft.write, part))))
                while sum(size for size, _ in queued) > room:
                    futures.wait([queued.popleft()[1]])
        if self._hosts.is_lead:
            self._last_write = self._last_job
            self._submit(functools.partial(self._commit, draft, checkpoint.step))
        else:
            self._last_write = self._submit(draft.hand_in)

    def prune(self, expired: Callable[[list[int]], list[int]]) -> None:
        """Queues the removal of the steps that `expired` selects from those then stored."""

        def job() -> None:
            for step in expired(self._store.steps()):
                self._store.remove(step)

        self._submit(job)

    def collect(self) -> list[int]:
        """Returns the steps that this host has committed since the last call."""
        return [self._saved.popleft() for _ in range(len(self._saved))]

    def finish(self) -> None:
        """Waits for the jobs of all hosts. If one has failed, every host raises its error."""
        try:
            with failing_together(self._hosts):
                if self._last_write:
                    self._last_write.result()
            self._deadline = time.monotonic() + _SECONDS_FOR_FILES_TO_SHOW
            with failing_together(self._hosts):
                if self._last_job:
                    self._last_job.result()
        except Exception:
            self._deadline = -math.inf
            self._thread.shutdown()
            if self._hosts.is_lead:
                with contextlib.suppress(Exception):  # The storage may be what has failed.
                    self._store.clear_unfinished()
            raise

    def close(self) -> None:
        """Waits for the queued jobs, and stops the thread. It calls on no other host."""
        self._deadline = min(self._deadline, time.monotonic() + _SECONDS_FOR_PEERS_AFTER_AN_ERROR)
        self._thread.shutdown()

    def _room(self) -> int:
        """Returns how many bytes of copies may wait to be written."""
        room = host_memory.free() // (2 * self._neighbours)
        # On CPU devices the state is in host memory already, and a step may need the rest.
        return min(room, _MOST_BESIDE_CPU_DEVICES) if memory.shares_host_memory() else room

    def _commit(self, draft: Draft, step: int) -> None:
        pause = 0.005
        while awaited := draft.awaited():
            if time.monotonic() > self._deadline:
                raise draft.unseen(awaited)
            time.sleep(pause)
            pause = min(1.5 * pause, 1)
        draft.commit()
        self._saved.append(step)

    def _submit(self, job: Callable[[], None]) -> Future[None]:
        previous = self._last_job
        waiting = [job]

        def run_after_previous() -> None:
            # An error's traceback keeps this frame, which must not keep the job's arrays.
            if previous and previous.exception():
                waiting.clear()
                previous.result()
            waiting.pop()()

        self._last_job = self._thread.submit(run_after_previous)
        return self._last_job
