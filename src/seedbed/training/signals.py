"""Turns Ctrl-C, a hang-up and a scheduler's signals into a request to stop between steps."""

import contextlib
import signal
import threading
from collections.abc import Iterator

_NAMES = ("SIGINT", "SIGTERM", "SIGUSR1", "SIGHUP")
_exits_after_training = False


def expect_exit_after_training() -> None:
    """Makes this process ignore a scheduler's signals once training has ended.

    Slurm and mpirun send SIGTERM to all processes when the first one exits with an error code.
    Dying of it would replace the code 75, which is what gets the job requeued.
    """
    global _exits_after_training
    _exits_after_training = True


@contextlib.contextmanager
def stop_requests() -> Iterator[list[str]]:
    """Yields a list to which the name of each received signal is appended.

    A second Ctrl-C interrupts at once.
    """
    received: list[str] = []

    def note(number: int, frame: object) -> None:
        if number == signal.SIGINT and "SIGINT" in received:
            raise KeyboardInterrupt
        received.append(signal.Signals(number).name)

    numbers = []
    if threading.current_thread() is threading.main_thread():  # No other may set handlers.
        numbers = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
    if numbers and hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        numbers.remove(signal.SIGHUP)  # As under nohup: the run is meant to outlive its terminal.
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            if _exits_after_training and number != signal.SIGINT:
                handler = signal.SIG_IGN  # Python removes its own handlers while it shuts down.
            signal.signal(number, handler or signal.SIG_DFL)
