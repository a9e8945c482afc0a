"""A lock for object stores and disks without `flock`, where nothing frees a dead holder's."""

import contextlib
import json
import logging
import os
import socket
import threading
import time
import uuid
from typing import Any

import psutil

from seedbed.errors import RunError
from seedbed.storage.location import Location, read_bytes, write_bytes

logger = logging.getLogger(__name__)

RENEWAL_SECONDS = 10.0
_MISSED_RENEWALS = 6


class Lease:
    """A lock that its holder rewrites at intervals. It is free once unchanged for a minute.

    Watching for a change, rather than reading a time, needs no agreement between clocks.
    """

    def __init__(self, file: Location) -> None:
        self._file = file
        self._owner = {"token": uuid.uuid4().hex, **_this_process()}
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._renew, name="seedbed-lease", daemon=True)

    def acquire(self) -> bool:
        """Takes the lease unless a live process holds it, and says whether it did."""
        if (holder := self._holder()) and self._is_alive(holder):
            return False
        self._write()
        time.sleep(RENEWAL_SECONDS / 20)  # Of two that start together, the later write wins.
        if not self._is_ours():
            return False
        self._renewer.start()
        return True

    def check(self) -> None:
        """Raises RunError if another trainer has taken the lease over."""
        if not self._is_ours():
            raise RunError(f"{self._file.parent}: another trainer took over, so this one stops.")

    def release(self) -> None:
        """Stops renewing the lease, and frees it."""
        self._released.set()
        self._renewer.join()
        with contextlib.suppress(Exception):  # Then it expires.
            self.check()
            write_bytes(self._file, b"{}")

    def _is_alive(self, holder: dict[str, Any]) -> bool:
        here = _this_process()
        if holder.get("machine") == here["machine"]:
            with contextlib.suppress(psutil.Error, KeyError):
                process = psutil.Process(holder["pid"])
                same = abs(process.create_time() - holder["started"]) < 2
                return same and process.status() != psutil.STATUS_ZOMBIE
            return False
        logger.info("Waiting up to a minute to see if the trainer that was here is alive.")
        for _ in range(_MISSED_RENEWALS * 5):
            time.sleep(RENEWAL_SECONDS / 5)
            if (now := self._holder()) != holder:
                return bool(now)
        return False

    def _renew(self) -> None:
        while not self._released.wait(RENEWAL_SECONDS):
            with contextlib.suppress(Exception):  # The next turn tries again.
                self.check()
                self._write()

    def _is_ours(self) -> bool:
        return self._holder().get("token") == self._owner["token"]

    def _holder(self) -> dict[str, Any]:
        with contextlib.suppress(FileNotFoundError, ValueError, TypeError, RecursionError):
            return dict(json.loads(read_bytes(self._file)))
        return {}

    def _write(self) -> None:
        write_bytes(self._file, json.dumps(self._owner | {"renewed": time.time()}).encode())


def _this_process() -> dict[str, Any]:
    machine = socket.gethostname()
    with contextlib.suppress(OSError):  # Containers can share a name, but not their processes.
        machine += f" {os.readlink('/proc/self/ns/pid')}"
    return {"machine": machine, "pid": os.getpid(), "started": psutil.Process().create_time()}
