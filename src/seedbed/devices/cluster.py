"""Reads a process's place in a cluster from the environment. It probes no network."""

import re
import zlib
from collections.abc import Callable, Mapping
from typing import NamedTuple

from seedbed.errors import InputError

COORDINATOR = "JAX_COORDINATOR_ADDRESS"
COUNT = "JAX_NUM_PROCESSES"
INDEX = "JAX_PROCESS_ID"

_LOOPBACK = "127.0.0.1"
# Linux hands out ports below 61000 to outgoing connections, so those are never taken by chance.
_FIRST_PORT, _PORTS = 61440, 4096

Environment = Mapping[str, str]


class Membership(NamedTuple):
    """A process's place in a cluster."""

    coordinator: str
    """The host:port on which process 0 listens."""
    processes: int
    process: int

    @property
    def is_local(self) -> bool:
        """Whether the coordinator is a loopback address, so that all processes share a machine."""
        return self.coordinator.startswith(("127.", "localhost:", "[::1]:"))


class _Launcher(NamedTuple):
    """The variables that a launcher sets for the processes that it starts."""

    sign: str
    """A variable that nothing else sets."""
    processes: str
    process: str
    coordinator: Callable[[Environment], str]


def membership(environment: Environment) -> Membership | None:
    """Returns this process's place in its cluster, or None if it runs alone.

    JAX's coordinator variables take precedence over mpirun's, and those over Slurm's.
    """
    launcher = next((each for each in _LAUNCHERS if each.sign in environment), None)
    if not launcher and not any(environment.get(name) for name in (COORDINATOR, COUNT, INDEX)):
        return None
    count = launcher.processes if launcher and not environment.get(COUNT) else COUNT
    index = launcher.process if launcher and not environment.get(INDEX) else INDEX
    processes = _number(environment, count)
    if processes == 1:
        return None
    process = _number(environment, index)
    if process >= processes:
        raise InputError(f"{index} is {process}, of {processes} processes. Count them from 0.")
    coordinator = environment.get(COORDINATOR, "").strip()
    if launcher and not coordinator:
        coordinator = launcher.coordinator(environment)
    address = re.fullmatch(r"[^\s/]+:([0-9]{1,5})", coordinator)
    if not address or not 0 < int(address[1]) < 2**16:
        raise InputError(f"{COORDINATOR} is {coordinator!r}. Set it to process 0's host:port.")
    return Membership(coordinator, processes, process)


def first_node(nodes: str) -> str:
    """Returns the first name in a Slurm node list, such as `gpu07` for `gpu[07-09,12],spare`."""
    return re.sub(r"\[([0-9]+)[^\]]*\]", r"\1", nodes).partition(",")[0]


def _slurm_coordinator(environment: Environment) -> str:
    host = first_node(environment.get("SLURM_STEP_NODELIST", ""))
    if environment.get("SLURM_STEP_NUM_NODES") == "1":
        host = _LOOPBACK
    step = _number(environment, "SLURM_STEP_ID") if "SLURM_STEP_ID" in environment else 0
    # The steps of a job may run side by side, and must not take the ports of the next jobs.
    return f"{host}:{_FIRST_PORT + (_number(environment, 'SLURM_JOB_ID') + 257 * step) % _PORTS}"


def _open_mpi_coordinator(environment: Environment) -> str:
    # Open MPI 4 names mpirun's own machine, as in 1531576320.0;tcp://10.0.0.1,10.1.0.1:34911.
    origin = environment.get("OMPI_MCA_orte_hnp_uri", "")
    job = environment.get("PMIX_NAMESPACE") or origin
    port = _FIRST_PORT + zlib.crc32(job.encode(errors="replace")) % _PORTS
    if job and environment.get("OMPI_COMM_WORLD_LOCAL_SIZE") == environment["OMPI_COMM_WORLD_SIZE"]:
        return f"{_LOOPBACK}:{port}"
    if address := re.search(r"tcp://([0-9.]+)", origin):
        return f"{address[1]}:{port}"
    return _no_coordinator(environment)


def _no_coordinator(environment: Environment) -> str:
    raise InputError(
        f"This mpirun does not say where process 0 is. Set {COORDINATOR} to its host and a free "
        f"port for all processes, as in `mpirun env {COORDINATOR}=node1:61440 seedbed train ...`."
    )


_LAUNCHERS = (
    # Inside a Slurm job, mpirun starts its daemons with srun, whose variables then count those.
    _Launcher(
        "OMPI_COMM_WORLD_SIZE",
        "OMPI_COMM_WORLD_SIZE",
        "OMPI_COMM_WORLD_RANK",
        _open_mpi_coordinator,
    ),
    _Launcher("MPI_LOCALNRANKS", "PMI_SIZE", "PMI_RANK", _no_coordinator),  # MPICH and Intel MPI.
    # A batch script has SLURM_NTASKS too, but only `srun` starts the other tasks.
    _Launcher("SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", _slurm_coordinator),
)


def _number(environment: Environment, name: str) -> int:
    text = environment.get(name, "").strip()
    if not re.fullmatch(r"[0-9]{1,12}", text):
        raise InputError(
            f"{name} must be a whole number, not {text!r}. For several hosts, set {COORDINATOR}, "
            f"{COUNT} and {INDEX} on each; for one, unset them."
        )
    return int(text)
