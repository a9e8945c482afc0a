"""One of the processes that `seedbed.launch` starts."""

import json
import logging
import os
import signal
import sys
import threading
import traceback
import warnings
from typing import Any, NoReturn

import jax

from seedbed.api.training import TrainRequest, train_here
from seedbed.config.imports import fallback_folders
from seedbed.devices.cluster import INDEX
from seedbed.errors import PeerLostError, RunError, explained
from seedbed.launch import error_event
from seedbed.training.signals import expect_exit_after_training


class _Reporter(logging.Handler):
    def __init__(self, descriptor: int) -> None:
        super().__init__()
        os.set_inheritable(descriptor, False)
        self._pipe = os.fdopen(descriptor, "w", buffering=1)

    def send(self, **event: Any) -> None:
        self.acquire()
        try:
            self._pipe.write(f"{json.dumps(event)}\n")
        finally:
            self.release()

    def emit(self, record: logging.LogRecord) -> None:
        self.send(log=record.getMessage(), level=record.levelno)


def main() -> NoReturn:
    """Reads a request from standard input, trains, and reports to the parent through a pipe."""
    reporter, index = _Reporter(int(sys.argv[1])), int(os.environ[INDEX])
    request = json.loads(sys.stdin.readline())
    os.environ["PYTHONPATH"] = request.pop("python_path")
    fallback_folders[:] = request.pop("fallback_folders")
    threading.Thread(target=_die_with_the_parent, daemon=True).start()
    expect_exit_after_training()
    warnings.filterwarnings("ignore", module=r"PIL\.")
    logger = logging.getLogger("seedbed")
    logger.handlers, logger.propagate = [reporter], False
    logger.setLevel(logging.INFO)
    try:
        config = request.pop("config")
        on_step = None if index else lambda report: reporter.send(step=list(report))
        train_here(config, TrainRequest(**request), on_step)
    except KeyboardInterrupt:
        _leave(130)
    except Exception as error:
        known = explained(error)
        # An error that is not reported counts as a death, so the parent restarts the run.
        lost = isinstance(known, PeerLostError) or (
            known is None and isinstance(error, jax.errors.JaxRuntimeError)
        )
        if known is None or os.environ.get("SEEDBED_TRACEBACK") == "1":
            traceback.print_exc()
        if not lost:
            known = known or RunError(f"Process {index} failed with the error above: {error!r}")
            reporter.send(**error_event(known))
            _wait_to_be_ended()
        _leave(1)
    sys.exit(0)


def _wait_to_be_ended() -> None:
    """Blocks, since exiting would abort the other workers and bury the message in crash reports."""
    sys.stdout.flush()
    threading.Event().wait()


def _die_with_the_parent() -> None:
    while os.read(0, 1):
        pass
    os.kill(os.getpid(), signal.SIGKILL)


def _leave(code: int) -> NoReturn:
    """Exits at once, since a normal exit would wait for the other processes."""
    sys.stdout.flush()
    os._exit(code)


if __name__ == "__main__":
    main()
