"""Saves and prunes in the background, while training goes on."""

import collections
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from seedbed.checkpoints.layout import Checkpoint
from seedbed.checkpoints.store import CheckpointStore


class BackgroundSaver:
    """Saves and prunes checkpoints on one background thread.

    Jobs run in order and none runs after a failure, so nothing is pruned for a failed save.
    """

    def __init__(self, store: CheckpointStore) -> None:
        self._store = store
        self._thread = ThreadPoolExecutor(1, "seedbed-save")
        self._jobs: collections.deque[tuple[int | None, Future[None]]] = collections.deque()

    def save(self, checkpoint: Checkpoint) -> None:
        """Queues a checkpoint to be saved."""
        self._submit(checkpoint.step, lambda: self._store.save(checkpoint))

    def prune(self, expired: Callable[[list[int]], list[int]]) -> None:
        """Queues the removal of the steps that `expired` selects from those then stored."""

        def job() -> None:
            for step in expired(self._store.steps()):
                self._store.remove(step)

        self._submit(None, job)

    def collect(self, wait: bool = False) -> list[int]:
        """Returns the steps saved since the last call, or raises the error of a failed job."""
        saved = []
        while self._jobs and (wait or self._jobs[0][1].done()):
            self._jobs[0][1].result()
            step, _ = self._jobs.popleft()
            if step is not None:
                saved.append(step)
        return saved

    def close(self) -> None:
        """Waits for the queued jobs, and stops the thread."""
        self._thread.shutdown()

    def _submit(self, step: int | None, job: Callable[[], None]) -> None:
        previous = self._jobs[-1][1] if self._jobs else None

        def run_after_previous() -> None:
            if previous:
                previous.result()
            job()

        self._jobs.append((step, self._thread.submit(run_after_previous)))
