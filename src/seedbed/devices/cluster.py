"""Reads a process's place in a cluster from the environment. It probes no network."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from seedbed.errors import InputError

COORDINATOR = "JAX_COORDINATOR_ADDRESS"
COUNT = "JAX_NUM_PROCESSES"
INDEX = "JAX_PROCESS_ID"


class Membership(NamedTuple):
    """A process's place in a cluster."""

    coordinator: str
    """The host:port on which process 0 listens."""
    processes: int
    process: int
    device: int | None = None
    """The index of the one accelerator to use, when several processes share a machine."""

    @property
    def is_local(self) -> bool:
        """Whether the coordinator is a loopback address, so that all processes share a machine."""
        return self.coordinator.startswith(("127.", "localhost:", "[::1]:"))


def membership(environment: Mapping[str, str]) -> Membership | None:
    """Returns this process's place in its cluster, or None if it runs alone.

    JAX's coordinator variables take precedence over Slurm's.
    """
    # A batch script has SLURM_NTASKS too, but only `srun` starts the other tasks.
    slurm = "SLURM_STEP_NUM_TASKS" in environment
    if not slurm and not any(environment.get(name) for name in (COORDINATOR, COUNT, INDEX)):
        return None

    def number(name: str, slurm_name: str) -> int:
        return _number(environment, name if environment.get(name) or not slurm else slurm_name)

    processes = number(COUNT, "SLURM_STEP_NUM_TASKS")
    if processes == 1:
        return None
    process = number(INDEX, "SLURM_PROCID")
    if process >= processes:
        raise InputError(f"{INDEX} is {process}, of {processes} processes. Count them from 0.")
    coordinator = environment.get(COORDINATOR, "").strip()
    if slurm and not coordinator:
        port = 61440 + _number(environment, "SLURM_JOB_ID") % 4096
        coordinator = f"{first_node(environment.get('SLURM_STEP_NODELIST', ''))}:{port}"
    if not re.fullmatch(r"[^\s/]+:[0-9]{1,5}", coordinator):
        raise InputError(f"{COORDINATOR} is {coordinator!r}. Set it to process 0's host:port.")
    shares_gpus = (
        slurm
        and "," in environment.get("CUDA_VISIBLE_DEVICES", "")
        and processes > _number(environment, "SLURM_STEP_NUM_NODES")
    )
    device = _number(environment, "SLURM_LOCALID") if shares_gpus else None
    return Membership(coordinator, processes, process, device)


def first_node(nodes: str) -> str:
    """Returns the first name in a Slurm node list, such as `gpu07` for `gpu[07-09,12],spare`."""
    return re.sub(r"\[([0-9]+)[^\]]*\]", r"\1", nodes).partition(",")[0]


def _number(environment: Mapping[str, str], name: str) -> int:
    text = environment.get(name, "").strip()
    if not re.fullmatch(r"[0-9]{1,12}", text):
        raise InputError(
            f"{name} must be a whole number, not {text!r}. For several hosts, set {COORDINATOR}, "
            f"{COUNT} and {INDEX} on each; for one, unset them."
        )
    return int(text)
