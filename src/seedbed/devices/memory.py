"""Finds how much memory a device of this machine has."""

import contextlib
import math
import os
from pathlib import Path

import jax
import psutil

from seedbed.devices.cluster import membership
from seedbed.errors import InputError

LIMIT_VARIABLE = "SEEDBED_MEMORY_GIB"
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def shares_host_memory() -> bool:
    """Returns whether the devices use the host's memory, as CPU devices do."""
    return jax.default_backend() == "cpu"


def capacity() -> int:
    """Returns the most bytes that one device could ever hold."""
    return _limited(psutil.virtual_memory().total + psutil.swap_memory().total)


def available() -> int:
    """Returns the bytes that one device can use now."""
    return _limited(psutil.virtual_memory().available)


def _limited(host_bytes: int) -> int:
    """Returns one device's limit: the stated one, the device's own, or a share of `host_bytes`."""
    if text := os.environ.get(LIMIT_VARIABLE):
        with contextlib.suppress(ValueError):
            if 0 < float(text) < math.inf:
                return int(float(text) * 2**30)
        raise InputError(f"{LIMIT_VARIABLE} must be a number above 0, such as 7.5, not {text!r}.")
    statistics = jax.local_devices()[0].memory_stats() or {}
    if limit := statistics.get("bytes_limit"):
        return int(limit)
    for file in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            host_bytes = min(host_bytes, int(Path(file).read_text()))
    member = membership(os.environ) if jax.distributed.is_initialized() else None
    local_processes = member.processes if member and member.is_local else 1
    return host_bytes // (jax.local_device_count() * local_processes)
