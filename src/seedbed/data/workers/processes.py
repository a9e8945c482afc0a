"""The trainer's connection to its worker processes."""

import collections
import contextlib
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import weakref
from typing import Any, NoReturn

from seedbed.data.workers.server import MAX_MESSAGE_BYTES, TRAINER_SIGNALS, Job
from seedbed.errors import RunError

_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[2:]; from seedbed.data.workers.server import serve; "
    "serve(*map(int, sys.argv[1].split()))"
)
_ENVIRONMENT = {
    "JAX_PLATFORMS": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    # The workers already use every core.
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
}
_SECONDS_TO_END = 2


class WorkerProcesses:
    """Starts workers, sends them jobs and receives their replies. They end with this object.

    All workers take jobs from one socket, which delivers each message whole. They share no lock,
    so one that dies cannot block the others, or the trainer.
    """

    def __init__(self, count: int, memory: int, payload: int) -> None:
        """`memory` and `payload` are the descriptors of files that the workers inherit."""
        self._jobs, their_jobs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._control, their_control = socket.socketpair()
        with their_jobs, their_control:
            inherited = (their_control.fileno(), their_jobs.fileno(), memory, payload)
            self._server = _start_server(count, inherited)
        self._jobs.setblocking(False)
        self._unsent: collections.deque[bytes] = collections.deque()
        self.close = weakref.finalize(
            self, _end, os.getpid(), self._server, self._control, self._jobs
        )
        """Ends the workers, whatever they are doing."""

    def send(self, job: Job) -> None:
        """Queues a job. It never blocks, since the workers may be waiting to reply."""
        self._unsent.append(pickle.dumps(job))
        self._send_what_fits()

    def receive(self) -> Any:
        """Waits for the next message from any worker. Raises RunError if one has died."""
        while True:
            self._send_what_fits()
            try:
                if message := self._jobs.recv(MAX_MESSAGE_BYTES):
                    return pickle.loads(message)
                self._report_death()
            except BlockingIOError:
                self._wait()
            except ConnectionError:
                self._report_death()

    def _send_what_fits(self) -> None:
        # If the workers are gone, `receive` says so.
        with contextlib.suppress(BlockingIOError, ConnectionError):
            while self._unsent:
                self._jobs.send(self._unsent[0], socket.MSG_NOSIGNAL)
                self._unsent.popleft()

    def _wait(self) -> None:
        events = select.poll()
        events.register(self._control, select.POLLIN)
        events.register(self._jobs, select.POLLIN | (select.POLLOUT if self._unsent else 0))
        if self._control.fileno() in dict(events.poll()):
            self._report_death()

    def _report_death(self) -> NoReturn:
        if report := self._control.recv(MAX_MESSAGE_BYTES):
            pid, code = map(int, report.split())
        else:
            pid, code = self._server.pid, self._server.wait()
        self.close()
        if code == -signal.SIGKILL:
            fate = "was killed, which usually means that memory ran out. Lower data.workers"
        else:
            ending = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"code {code}"
            fate = f"ended with {ending}. To find the cause, set data.worker_type=threads"
        raise RunError(f"An input worker (process {pid}) {fate}, and run the command again.")


def _start_server(count: int, inherited: tuple[int, ...]) -> subprocess.Popen[bytes]:
    arguments = " ".join(map(str, (os.getpid(), count, *inherited)))
    # With -P and -B, it imports only from where the trainer does, and leaves no bytecode that
    # would later pass for the user's trust in a module.
    command = [sys.executable, "-P", "-B", "-c", _PROGRAM, arguments, *map(str, sys.path)]
    # The mask is inherited, so no signal can end the server before it ignores them.
    numbers = [getattr(signal, name) for name in TRAINER_SIGNALS]
    before = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    try:
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, pass_fds=inherited, env=os.environ | _ENVIRONMENT
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _end(
    owner: int, server: subprocess.Popen[bytes], control: socket.socket, jobs: socket.socket
) -> None:
    if os.getpid() != owner:  # A fork of the trainer is exiting.
        return
    with contextlib.suppress(OSError):
        control.shutdown(socket.SHUT_RDWR)
    try:
        server.wait(_SECONDS_TO_END)
    except subprocess.TimeoutExpired:  # It is still starting. Any workers die with it.
        server.kill()
        server.wait()
    control.close()
    jobs.close()
