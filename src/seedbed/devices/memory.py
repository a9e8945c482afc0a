"""Finds how much memory a device has, and how much of it a step may use."""

import contextlib
import math
import os
from pathlib import Path
from typing import Any

import jax
import psutil

from seedbed.devices import runtime
from seedbed.devices.cluster import membership
from seedbed.errors import InputError

LIMIT_VARIABLE = "SEEDBED_MEMORY_GIB"
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# The rest is left for evaluation, saving and fragmentation, and on a host for the compiler too.
_STEP_SHARE_OF_HOST, _STEP_SHARE_OF_DEVICE = 0.8, 0.9


def shares_host_memory() -> bool:
    """Returns whether the devices use the host's memory, as CPU devices do."""
    return jax.default_backend() == "cpu"


def capacity() -> int:
    """Returns the most bytes that one device could ever hold."""
    host_bytes = psutil.virtual_memory().total + psutil.swap_memory().total
    return _stated() or _statistics().get("bytes_limit") or _share_of_host(host_bytes)


def available() -> int:
    """Returns the bytes that one device can use now."""
    if stated := _stated():
        return stated
    if _statistics().get("bytes_limit"):
        return min(map(_free_on, jax.local_devices()))
    return _share_of_host(psutil.virtual_memory().available)


def budget() -> int:
    """Returns the bytes that `--fit` lets a step use on one device."""
    share = _STEP_SHARE_OF_HOST if shares_host_memory() else _STEP_SHARE_OF_DEVICE
    return int(share * available())


def planned_budget(gpu_bytes: int) -> int:
    """Returns what `budget` would be on an idle GPU with this much memory."""
    return int(_STEP_SHARE_OF_DEVICE * runtime.GPU_MEMORY_SHARE * gpu_bytes)


def _stated() -> int | None:
    if not (text := os.environ.get(LIMIT_VARIABLE)):
        return None
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return math.ceil(float(text) * 2**30)
    raise InputError(f"{LIMIT_VARIABLE} must be a number above 0, such as 7.5, not {text!r}.")


def _statistics() -> dict[str, int]:
    return jax.local_devices()[0].memory_stats() or {}


def _free_on(device: Any) -> int:
    """Returns an accelerator's free bytes. Its allocator's limit is only what JAX asks for."""
    # A GPU's memory is reserved at the first allocation, and the reservation is smaller than the
    # limit if another process holds some of it.
    jax.device_put(0, device).block_until_ready()
    statistics = device.memory_stats()
    limit = statistics["bytes_limit"]
    if runtime.reserves_gpu_memory():
        limit = statistics.get("pool_bytes") or limit
    return int(limit - statistics.get("bytes_in_use", 0))


def _share_of_host(host_bytes: int) -> int:
    """Returns one CPU device's share of `host_bytes`, or of the container's limit."""
    for file in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            host_bytes = min(host_bytes, int(Path(file).read_text()))
    member = membership(os.environ) if jax.distributed.is_initialized() else None
    local_processes = member.processes if member and member.is_local else 1
    return host_bytes // (jax.local_device_count() * local_processes)
