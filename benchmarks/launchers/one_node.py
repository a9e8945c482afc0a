"""A private Slurm of one node, which keeps all its files in one folder."""

import contextlib
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

GPUS = 8
"""Slurm hands these out as it would real ones, but they are links to /dev/null."""

_CONFIG = """\
ClusterName=seedbed
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=sched_interval=2
MpiDefault=none
GresTypes=gpu
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs={cores} RealMemory=4000 Gres=gpu:{gpus}
PartitionName=all Nodes=localhost Default=YES State=UP
"""


def output_of(*command: object) -> str:
    return subprocess.check_output(list(map(str, command)), text=True, timeout=300).strip()


def job_field(job: str, name: str) -> str:
    return re.search(rf"\b{name}=(\S*)", output_of("scontrol", "show", "job", job))[1]


def wait_until(condition: Callable[[], object], what: str, logs: Path) -> None:
    deadline = time.monotonic() + 400
    while not condition():
        if time.monotonic() > deadline:
            ends = [f"{x.name}:\n{x.read_text()[-2000:]}" for x in sorted(logs.glob("*.log"))]
            raise SystemExit("\n".join([*ends, f"Gave up waiting for {what}."]))
        time.sleep(0.5)


@contextlib.contextmanager
def running_slurm(folder: Path) -> Iterator[None]:
    """Starts the daemons, and points Slurm's commands at them."""
    for name in ("state", "spool"):
        (folder / name).mkdir()
    for number in range(GPUS):
        (folder / f"gpu{number}").symlink_to(os.devnull)
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-{GPUS - 1}]\n")
    (folder / "slurm.conf").write_text(
        _CONFIG.format(folder=folder, cores=os.cpu_count(), gpus=GPUS)
    )
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    folder.chmod(0o755)  # munged insists that everyone can reach its socket.
    output_of("mungekey", "--create", f"--keyfile={folder}/munge.key")
    files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
    munge = [f"--{option}={folder}/munge.{suffix}" for option, suffix in files.items()]
    with contextlib.ExitStack() as stack:

        def start(*command: str) -> None:
            log = stack.enter_context((folder / f"{command[0]}.log").open("w"))
            daemon = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(daemon.terminate)

        start("munged", "--foreground", *munge)
        wait_until((folder / "munge.socket").exists, "munged", folder)
        start("slurmctld", "-D", "-i")
        start("slurmd", "-D", "-N", "localhost")
        wait_until(lambda: output_of("sinfo", "-h", "-o", "%t") == "idle", "the node", folder)
        try:
            yield
        finally:
            output_of("scancel", "--partition=all")
            wait_until(lambda: not output_of("squeue", "-h"), "the jobs to end", folder)
