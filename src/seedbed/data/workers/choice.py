"""Decides whether threads or processes make the batches, and how many."""

import contextlib
import math
import os
import sys
from pathlib import Path
from typing import Literal, NamedTuple

from seedbed.storage.ranges import is_reading_objects

WorkerType = Literal["auto", "threads", "processes"]

_MAX_THREADS = 32
_MAX_PROCESSES = 64
_MIN_CORES_FOR_PROCESSES = 6
_MIN_EXAMPLES_FOR_PROCESSES = 4096
"""Threads have made this many examples in the few seconds that processes take to start."""
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


class Workers(NamedTuple):
    """The settings `data.workers` and `data.worker_type`, and what they come to on this machine."""

    number: int | None = None
    kind: WorkerType = "auto"
    hosts_on_these_cores: int = 1
    """The number of the run's processes that share this one's cores, itself included."""

    @property
    def threads(self) -> int:
        """The number of threads, if threads are used."""
        if is_reading_objects():  # They mostly wait, so the cores are no limit.
            return self.number or _MAX_THREADS
        return self.number or min(self._cores, _MAX_THREADS)

    @property
    def tries_one_thread(self) -> bool:
        """Whether one thread should make the batches for as long as it keeps up.

        Threads that compete for Python's lock spend more time in all. When the model is on the
        CPU, they take that time from it.
        """
        return self.number is None and not is_reading_objects() and not has_accelerator()

    @property
    def processes(self) -> int:
        """The number of processes, which by default leaves a core for the trainer."""
        return self.number or min(max(self._cores - 1, 1), _MAX_PROCESSES)

    def wants_processes(self, examples: int) -> bool:
        """Returns whether processes should make this many examples.

        They pay where many cores wait for Python's lock. When the model trains on the CPU, it
        needs those cores itself, and takes far longer than its input does.
        """
        if self.kind != "auto":
            return self.kind == "processes" and examples > 0
        return (
            sys.platform == "linux"
            and examples >= _MIN_EXAMPLES_FOR_PROCESSES
            and self._cores >= _MIN_CORES_FOR_PROCESSES
            and self.processes > 1
            and has_accelerator()
        )

    @property
    def _cores(self) -> int:
        return max(usable_cores() // self.hosts_on_these_cores, 1)


def default_workers() -> int:
    """Returns the default number of decoding threads: one per usable core, up to 32."""
    return min(usable_cores(), _MAX_THREADS)


def usable_cores() -> int:
    """Counts the cores that this process may use, within a container's quota."""
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    cores = len(os.sched_getaffinity(0))
    with contextlib.suppress(OSError, ValueError):  # Without a quota, the file says "max".
        quota, period = map(int, _CPU_QUOTA.read_text(encoding="ascii").split())
        return min(cores, math.ceil(quota / period))
    return cores


def has_accelerator() -> bool:
    """Returns whether the model runs on something other than the CPU."""
    import jax  # Reading data does not otherwise need it.

    return jax.default_backend() != "cpu"
