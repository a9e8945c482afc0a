"""Divides a machine's GPUs among the processes that see the same ones, whatever started them."""

import glob
import os
import socket
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class GpuView(NamedTuple):
    """The GPUs that a process can use. Processes with equal views see the very same GPUs."""

    machine: str
    files: list[str]
    """The GPUs' device files that it may open. A Slurm task's cgroup may allow only its own."""
    visible: str | None
    """`CUDA_VISIBLE_DEVICES`, whose numbers count only the GPUs that the process may open."""
    task: str | None
    """The Slurm task, if that has GPUs to itself."""
    chosen: str | None
    """`JAX_LOCAL_DEVICE_IDS`, with which the user has chosen for it."""

    @property
    def gpus(self) -> int:
        """How many GPUs it sees, or 0 if that cannot be told without starting CUDA."""
        return len(self.files) if self.visible is None else _length(self.visible)


class GpuShare(NamedTuple):
    """A process's part of the GPUs that it sees."""

    devices: range | None
    """The indices of its own GPUs, or None to leave the choice to JAX."""
    gpus: int
    processes: int
    """How many processes see these GPUs."""


def own_view(environment: Mapping[str, str]) -> GpuView:
    """Returns what this process sees, without starting CUDA."""
    files = [x for x in sorted(glob.glob("/dev/nvidia[0-9]*")) if os.access(x, os.R_OK | os.W_OK)]
    visible = environment.get("CUDA_VISIBLE_DEVICES", environment.get("ROCR_VISIBLE_DEVICES"))
    per_task = environment.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2]  # As in a100:2.
    task = environment.get("SLURM_PROCID") if per_task == str(_length(visible or "")) else None
    chosen = environment.get("JAX_LOCAL_DEVICE_IDS") or None
    return GpuView(socket.gethostname(), files, visible, task, chosen)


def share_of(process: int, views: Sequence[GpuView]) -> GpuShare:
    """Returns a process's share, given every process's view. All get equally many GPUs."""
    own = views[process]
    sharing = views.count(own)
    if sharing == 1 or own.chosen:
        return GpuShare(None, own.gpus, 1)
    each = max(own.gpus // sharing, 1)
    first = views[:process].count(own) * each
    if own.gpus:  # With too few, JAX must still start, since it may not be using GPUs at all.
        first %= own.gpus
    return GpuShare(range(first, first + each), own.gpus, sharing)


def _length(names: str) -> int:
    return sum(bool(name.strip()) for name in names.split(","))
