"""Finds how much more host memory this process can take, within its container or Slurm job."""

import contextlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")
# By controller, which version 2 leaves empty: the file with the limit, and the statistics of what
# cannot be reclaimed. The page cache, which training data soon fills, is left out.
_CONTROLLERS = {
    "": ("memory.max", ("anon", "shmem")),
    "memory": ("memory.limit_in_bytes", ("total_rss", "total_shmem")),
}


def free() -> int:
    """Returns the bytes that can be allocated without swapping or passing a cgroup's limit."""
    return max(min([psutil.virtual_memory().available, *_room_in_groups()]), 0)


def _room_in_groups() -> Iterator[int]:
    """Yields the room that each cgroup with a limit has left, from this process's own upwards."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controller, own = line.split(":", 2)
        if controller not in _CONTROLLERS:
            continue
        limit_file, held = _CONTROLLERS[controller]
        group = PurePosixPath(own.lstrip("/"))
        for folder in (_GROUPS / controller / each for each in (group, *group.parents)):
            with contextlib.suppress(OSError, ValueError):  # It is not mounted, or has no limit.
                limit = int((folder / limit_file).read_text())
                statistics = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield limit - sum(int(statistics.get(name, 0)) for name in held)
