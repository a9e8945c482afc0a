"""`--processes N`: runs the trainer in local processes, and restarts them all when one dies."""

import contextlib
import json
import logging
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from seedbed import errors
from seedbed.config.imports import fallback_folders
from seedbed.devices import cluster
from seedbed.errors import RunError, RunInterruptedError, SeedbedError
from seedbed.experiment.folder import RunFolder
from seedbed.training.loop import OnStep, StepReport
from seedbed.training.signals import stop_requests

logger = logging.getLogger(__name__)

MAX_RESTARTS_WITHOUT_PROGRESS = 3
_SECONDS_FOR_THE_LEAD = 5


def supervise(request: dict[str, Any], count: int, on_step: OnStep | None) -> None:
    """Trains in `count` local processes. `request` has `seedbed.train`'s arguments as JSON."""
    store = RunFolder(request["out"]).checkpoints
    furthest_step = 0
    restarts_without_progress = 0
    with stop_requests() as signals:
        while True:
            with contextlib.closing(WorkerGroup()) as workers:
                workers.start(request, count)
                death = workers.watch(signals, on_step)
            if death is None:
                return
            if signals:
                raise RunInterruptedError(
                    f"{signals[0]}: {death} before it could save. The same command resumes."
                )
            reached = max(store.steps(), default=0)
            if reached > furthest_step:
                furthest_step = reached
                restarts_without_progress = 0
            restarts_without_progress += 1
            if restarts_without_progress > MAX_RESTARTS_WITHOUT_PROGRESS:
                raise RunError(
                    f"The run stops: {death}, and {MAX_RESTARTS_WITHOUT_PROGRESS} restarts have "
                    "reached no new checkpoint. If memory ran out, add --fit."
                )
            logger.warning("Restarting all processes from the last checkpoint: %s.", death)


class WorkerGroup:
    """The processes of one attempt. Each sends JSON lines down a pipe that closes when it exits."""

    def __init__(self) -> None:
        self._workers: list[subprocess.Popen[bytes]] = []
        self._events: queue.SimpleQueue[tuple[int, dict[str, Any] | None]] = queue.SimpleQueue()

    def start(self, request: dict[str, Any], count: int) -> None:
        """Starts the workers, and sends each of them the request."""
        shared = {cluster.COORDINATOR: f"127.0.0.1:{_free_port()}", cluster.COUNT: str(count)}
        # The workers start with this process's path, and then tell the user's own entries from it.
        request = request | {"python_path": os.environ.get("PYTHONPATH", "")}
        request["fallback_folders"] = fallback_folders
        shared["PYTHONPATH"] = os.pathsep.join(os.path.abspath(path) for path in sys.path)
        shared["JAX_LOCAL_DEVICE_IDS"] = ""  # One list cannot suit all, so they divide the GPUs.
        for index in range(count):
            reading, writing = os.pipe()
            worker = subprocess.Popen(
                [sys.executable, "-P", "-m", "seedbed.worker", str(writing)],
                env=os.environ | shared | {cluster.INDEX: str(index)},
                stdin=subprocess.PIPE,
                pass_fds=[writing],
                start_new_session=True,  # Otherwise a Ctrl-C would reach it twice.
            )
            os.close(writing)
            self._workers.append(worker)
            threading.Thread(
                target=self._relay, args=(index, request, reading), daemon=True
            ).start()

    def watch(self, signals: list[str], on_step: OnStep | None) -> str | None:
        """Waits for the workers, and raises an error that one of them reports.

        It returns None if the run ended well, and otherwise says how a worker died.
        """
        running = len(self._workers)
        for index, event in self._listen(signals, on_step):
            if event:
                raise self._failure(index, event, on_step)
            code = self._workers[index].wait()
            if code != 0:
                return self._death(index)
            running -= 1
            if not running:
                break
        return None

    def close(self) -> None:
        """Kills any worker that is still running."""
        for worker in self._workers:
            worker.kill()
        for worker in self._workers:
            worker.wait()
            assert worker.stdin
            with contextlib.suppress(OSError):
                worker.stdin.close()

    def _listen(
        self, signals: list[str], on_step: OnStep | None, seconds: float = float("inf")
    ) -> Iterator[tuple[int, dict[str, Any] | None]]:
        """Yields each error, or None for an exit. It passes on signals, messages and progress."""
        deadline, forwarded = time.monotonic() + seconds, False
        while time.monotonic() < deadline:
            if signals and not forwarded:
                forwarded = True
                for worker in self._workers:
                    worker.send_signal(signal.Signals[signals[0]])
            try:
                index, event = self._events.get(timeout=0.05)
            except queue.Empty:
                continue
            if event is None or "error" in event:
                yield index, event
            elif "log" in event:
                logger.log(event["level"], "%s", event["log"])
            elif on_step:
                on_step(StepReport(*event["step"]))

    def _failure(self, index: int, event: dict[str, Any], on_step: OnStep | None) -> SeedbedError:
        if index:  # The lead has most likely met the same error, and has a status to write.
            for sender, later in self._listen([], on_step, _SECONDS_FOR_THE_LEAD):
                if sender == 0:
                    event = later or event
                    break
        return error_of(event)

    def _death(self, index: int) -> str:
        # A surviving worker may exit before the first one's death is noticed.
        codes = [worker.poll() for worker in self._workers]
        index = codes.index(-signal.SIGKILL) if -signal.SIGKILL in codes else index
        code = codes[index] or 0
        how = f"was ended by signal {-code}" if code < 0 else f"exited with {code}"
        return f"process {index} {how}"

    def _relay(self, index: int, request: dict[str, Any], descriptor: int) -> None:
        stdin = self._workers[index].stdin
        assert stdin
        with contextlib.suppress(OSError, ValueError):
            stdin.write(f"{json.dumps(request)}\n".encode())
            stdin.flush()
        with os.fdopen(descriptor, "rb") as lines:
            for line in lines:
                if line.endswith(b"\n"):
                    self._events.put((index, json.loads(line)))
        self._events.put((index, None))


def error_event(error: SeedbedError) -> dict[str, Any]:
    """Describes a worker's error by its nearest class in `errors`, which has its exit code."""
    kind = next(each for each in type(error).__mro__ if each.__module__ == errors.__name__)
    return {"error": kind.__name__, "message": str(error)}


def error_of(event: dict[str, Any]) -> SeedbedError:
    """Returns the error that a worker has sent."""
    return getattr(errors, event["error"])(event["message"])


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
