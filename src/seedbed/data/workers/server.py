"""The process that starts the workers and watches them, and the loop that each worker runs.

A trainer has threads and holds a GPU, so it cannot fork. It starts this process, which imports the
libraries once and forks the workers. Nothing here runs the user's main script again.
"""

import contextlib
import ctypes
import gc
import importlib
import logging
import os
import pickle
import random
import select
import signal
import socket
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, NoReturn

import cloudpickle  # type: ignore[import-untyped]
import cv2
import numpy as np

from seedbed.data.batches import BatchMaker, MapJobs, Request
from seedbed.data.workers.memory import write_at
from seedbed.data.workers.payload import Payload
from seedbed.storage.ranges import is_reading_objects

MAX_MESSAGE_BYTES = 2**16
TRAINER_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
"""A terminal or a scheduler sends these to every process, and the trainer then needs its workers
until it has saved."""

_SET_PARENT_DEATH_SIGNAL = 1  # PR_SET_PDEATHSIG, from Linux's prctl.h.
_WATCH_SECONDS = 0.2
_REQUESTS_AT_ONCE = 16
_MAX_TEXT = 8000
_MAX_LOGS = 8
_MAX_LINE = 500


class Job(NamedTuple):
    """Some rows for a worker to make. Lists are several times quicker to pickle than arrays."""

    ticket: int
    training: bool
    number: int
    rows: list[int]
    indices: list[int]
    places: dict[str, tuple[int, int]]
    """Where each entry's first row goes in the shared file, and the size of a row."""


class Failure(NamedTuple):
    """An exception in a worker."""

    pickled: bytes | None
    traceback: str


class Reply(NamedTuple):
    """The outcome of a job, whose rows are in the shared file."""

    ticket: int
    unreadable: dict[int, str]
    logs: list[tuple[str, int, str]]
    """The logger's name, the level and the text of each warning."""
    failure: Failure | None


def serve(trainer: int, count: int, control: int, jobs: int, memory: int, payload: int) -> NoReturn:
    """Runs `count` workers until one of them or the trainer ends. The last four are descriptors."""
    numbers = [getattr(signal, name) for name in TRAINER_SIGNALS]
    for number in numbers:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)  # They were blocked until now.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    warnings.filterwarnings("ignore", module=r"PIL\.")
    cv2.setNumThreads(1)
    contents = Payload(payload)
    # A user's module may start threads or JAX, which a fork breaks, so each worker imports those.
    for module in contents.modules:
        importlib.import_module(module)
    gc.freeze()  # Collecting would write to every object, and so copy the pages that are shared.

    server, workers = os.getpid(), set()
    try:
        for _ in range(count):
            if not (pid := os.fork()):
                os.close(control)
                _become_a_worker(server, socket.socket(fileno=jobs), memory, contents)
            workers.add(pid)
        _watch(trainer, control, workers)
    finally:
        for pid in workers:
            os.kill(pid, signal.SIGKILL)
        for pid in workers:
            os.waitpid(pid, 0)
    os._exit(0)


def _watch(trainer: int, control: int, workers: set[int]) -> None:
    """Returns when the trainer has closed `control` or died, or once it knows of a dead worker."""
    closing = select.poll()
    closing.register(control, select.POLLIN)
    # Something that the trainer has forked may keep the socket open, so its id is checked too.
    while not closing.poll(1000 * _WATCH_SECONDS) and os.getppid() == trainer:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid in workers:
            workers.remove(pid)
            with contextlib.suppress(OSError):
                os.write(control, f"{pid} {os.waitstatus_to_exitcode(status)}".encode())
            return


def _become_a_worker(server: int, jobs: socket.socket, memory: int, payload: Payload) -> NoReturn:
    try:
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() == server:
            random.seed()
            np.random.seed()  # A task that draws from these must not repeat in every worker.
            _work(jobs, memory, payload)
    except ConnectionError:  # The trainer has gone.
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _work(jobs: socket.socket, memory: int, payload: Payload) -> None:
    logs = _Logs()
    logging.getLogger().addHandler(logs)
    maker: BatchMaker | None = None
    failure = None
    try:
        maker = payload.load()
    except Exception as error:
        failure = _failure(error)
    map_jobs = ThreadPoolExecutor(_REQUESTS_AT_ONCE).map if is_reading_objects() else map
    while message := jobs.recv(MAX_MESSAGE_BYTES):
        job: Job = pickle.loads(message)
        unreadable = {}
        if maker:
            try:
                unreadable, failure = _fill(maker, job, memory, map_jobs), None
            except Exception as error:
                failure = _failure(error)
        _send(jobs, Reply(job.ticket, unreadable, logs.take(), failure))


def _fill(maker: BatchMaker, job: Job, memory: int, map_jobs: MapJobs) -> dict[int, str]:
    rows, indices = np.array(job.rows, np.int64), np.array(job.indices, np.int64)
    batch, unreadable = maker(Request(job.training, job.number, rows, indices), map_jobs)
    for name, (offset, row_bytes) in job.places.items():
        entry = np.ascontiguousarray(batch[name])
        if entry.nbytes != len(rows) * row_bytes:
            raise ValueError(f"finish_batch gave {name} rows of another size than before.")
        write_at(memory, entry.reshape(-1).view(np.uint8), offset)
    return unreadable


def _send(jobs: socket.socket, reply: Reply) -> None:
    """Sends a reply. If it is too long for one message, its corrupt records go ahead of it."""
    message = pickle.dumps(reply)
    if len(message) > MAX_MESSAGE_BYTES:
        for index, cause in reply.unreadable.items():
            jobs.send(pickle.dumps((reply.ticket, {index: cause[:_MAX_TEXT]})))
        message = pickle.dumps(reply._replace(unreadable={}))
    jobs.send(message)


def _failure(error: Exception) -> Failure:
    text = "".join(traceback.format_exception(error))[-_MAX_TEXT:]
    with contextlib.suppress(Exception):  # An exception may hold anything.
        pickled = cloudpickle.dumps(error)
        if len(pickled) <= _MAX_TEXT:
            return Failure(pickled, text)
    return Failure(None, text)


class _Logs(logging.Handler):
    """Keeps a job's warnings, for the trainer to log as if its own threads had."""

    def __init__(self) -> None:
        super().__init__()
        self._records: list[Any] = []

    def emit(self, record: logging.LogRecord) -> None:
        if len(self._records) < _MAX_LOGS:
            self._records.append((record.name, record.levelno, record.getMessage()[:_MAX_LINE]))

    def take(self) -> list[tuple[str, int, str]]:
        """Returns the records since the last call."""
        records, self._records = self._records, []
        return records
