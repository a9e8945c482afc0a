"""Interrupts a run under a real Slurm and a real mpirun, and compares it with an unbroken one.

    sudo apt-get install slurmctld slurmd slurm-client munge openmpi-bin
    sudo .venv/bin/python benchmarks/slurm.py [--only gpus script kill-on-bad-exit mpirun]

It needs Linux and root. It runs in a network namespace that has only loopback, with daemons and a
config of its own, so it leaves any Slurm of this machine alone. Two processes train on the CPU.

- `gpus` checks that each of Slurm's ways to hand out GPUs gives every GPU to exactly one process.
- `script` submits examples/train.sbatch, and twice moves its time limit near, so that Slurm itself
  sends the signal.
- `kill-on-bad-exit` does the same, with that flag of srun switched on.
- `mpirun` sends SIGUSR1 to mpirun, and starts it again.
"""

import argparse
import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from kills import outcome
from launchers.one_node import job_field, output_of, running_slurm, wait_until

from seedbed.devices.gpu_shares import GpuView, share_of

HERE = Path(__file__).resolve().parent
SCRIPT = HERE.parent / "examples" / "train.sbatch"
CHECKS = ("gpus", "script", "kill-on-bad-exit", "mpirun")
REQUEUES = 2
SETTINGS = (
    *("digits", "task.backbone.blocks=[1]", "task.backbone.width=8", "task.dropout=0.2"),
    *("train.steps=600", "train.batch_size=16", "ema.decay=0.9", "mesh.fully_sharded=true"),
    *("log.every=7", "eval.every=200", "checkpoint.every=null", "checkpoint.keep_last=1"),
)
MPIRUN = (
    *("mpirun", "--allow-run-as-root", "--mca", "oob_tcp_if_include", "lo"),
    *("--oversubscribe", "--bind-to", "none", "-n", "2"),
)
PRINT_VIEW = (
    "import json, os; from seedbed.devices.gpu_shares import own_view; "
    "print(json.dumps([int(os.environ['SLURM_PROCID']), own_view(os.environ)]))"
)
GPUS_BY_REQUEST = {
    "--gpus-per-node=8": 8,
    "--gres=gpu:4": 4,
    "--gpus-per-task=4": 8,
    "--gpus-per-task=2": 4,
    "--gpus-per-task=1": 2,
    "--gpus=8 --gpu-bind=per_task:4": 8,
}


class Trial:
    def __init__(self, folder: Path, name: str) -> None:
        self.folder, self.run, self.log = folder, folder / name, folder / f"{name}.log"
        self.slow = folder / f"{name}.slow"
        pacing = f"callbacks=[{{type: 'launchers.pacing:Pacing', file: '{self.slow}'}}]"
        self.arguments = [*SETTINGS, pacing, "--out", str(self.run)]
        self.log.touch()

    def start(self, *command: str) -> subprocess.Popen[bytes]:
        with self.log.open("ab") as log:
            return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def wait_for_new_steps(self) -> None:
        def lines() -> int:
            file = self.run / "metrics.jsonl"
            return file.read_text().count("\n") if file.exists() else 0

        before = lines()
        wait_until(lambda: lines() > before + 2, "training", self.folder)

    def under_slurm(self, script: Path) -> dict:
        self.slow.touch()
        size = ("--nodes=1", "--ntasks-per-node=2", f"--output={self.log}")
        job = output_of("sbatch", "--parsable", *size, script, *self.arguments)
        for requeues in range(REQUEUES):
            self.wait_for_new_steps()
            cores = int(job_field(job, "NumCPUs"))
            output_of("scontrol", "update", f"JobId={job}", "TimeLimit=5")
            wait_until(
                lambda requeues=requeues: has_ended(job) or restarts(job) > requeues,
                "the signal",
                self.folder,
            )
            if restarts(job) == requeues:
                break
            output_of("scontrol", "update", f"JobId={job}", "TimeLimit=240")
        self.slow.unlink()
        wait_until(lambda: has_ended(job), "the job", self.folder)
        report = {"requeues": restarts(job), "state": job_field(job, "JobState"), "cores": cores}
        expected = {"requeues": REQUEUES, "state": "COMPLETED", "cores": os.cpu_count()}
        return report | {"passed": report == expected}

    def under_mpirun(self) -> dict:
        self.slow.touch()
        with self.start(*MPIRUN, "seedbed", "train", *self.arguments) as first:
            try:
                self.wait_for_new_steps()
            finally:
                first.send_signal(signal.SIGUSR1)
        self.slow.unlink()
        codes = [first.returncode, self.start(*MPIRUN, "seedbed", "train", *self.arguments).wait()]
        return {"exit codes": codes, "passed": codes == [75, 0]}

    def compared(self, report: dict, unbroken: "Trial") -> dict:
        resumed = list(map(int, re.findall(r"Resuming at step (\d+)", self.log.read_text())))
        identical = outcome(self.run) == outcome(unbroken.run)
        passed = report.pop("passed") and bool(resumed) and identical
        if not passed:
            print(self.log.read_text()[-3000:], file=sys.stderr)
        return report | {"resumed at": resumed, "identical": identical, "passed": passed}


def restarts(job: str) -> int:
    return int(job_field(job, "Restarts"))


def has_ended(job: str) -> bool:
    return job_field(job, "JobState") in ("COMPLETED", "FAILED", "TIMEOUT", "CANCELLED")


def gpus_by_request() -> dict:
    """Returns the GPUs that two tasks would take, by Slurm's numbers for them."""
    report: dict = {}
    passed = True
    for request, granted in GPUS_BY_REQUEST.items():
        lines = output_of("srun", "-n2", *request.split(), sys.executable, "-c", PRINT_VIEW)
        views = [GpuView(*view) for _, view in sorted(map(json.loads, lines.splitlines()))]
        taken = []
        for process, view in enumerate(views):
            indices = share_of(process, views).devices or range(view.gpus)
            taken.append([int(view.visible.split(",")[index]) for index in indices])
        passed &= sorted(taken[0] + taken[1]) == list(range(granted))
        report[request] = taken
    return report | {"passed": passed}


def check(name: str, folder: Path, unbroken: Trial) -> dict:
    if name == "gpus":
        return gpus_by_request()
    if not unbroken.run.exists():
        command = ("seedbed", "train", *unbroken.arguments, "--processes", "2")
        if unbroken.start(*command).wait():
            sys.exit(unbroken.log.read_text())
    trial = Trial(folder, name)
    if name == "mpirun":
        return trial.compared(trial.under_mpirun(), unbroken)
    script = SCRIPT
    if name == "kill-on-bad-exit":
        script = folder / "killing.sbatch"
        script.write_text(SCRIPT.read_text().replace("--kill-on-bad-exit=0", "--kill-on-bad-exit"))
    return trial.compared(trial.under_slurm(script), unbroken)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=CHECKS)
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.isolated:
        os.execvp("unshare", ["unshare", "--net", "--uts", sys.executable, *sys.argv, "--isolated"])
    output_of("ip", "link", "set", "lo", "up")
    # Slurm resolves no IPv4 address on a machine whose only one is 127.0.0.1.
    output_of("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
    socket.sethostname("localhost")
    os.chdir(HERE)  # There the trainers find the callback.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    os.environ["JAX_PLATFORMS"] = "cpu"
    passed = True
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["XDG_STATE_HOME"] = scratch  # Otherwise the callback would stay trusted.
        unbroken = Trial(folder, "unbroken")
        with running_slurm(folder) if options.only != ["mpirun"] else contextlib.nullcontext():
            for name in options.only:
                report = check(name, folder, unbroken)
                passed &= report["passed"]
                print(json.dumps({"name": name, **report}), flush=True)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
