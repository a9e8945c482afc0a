"""Starting and ending in a cluster, against stand-ins for GPUs, Slurm and file systems."""

import errno
import fcntl
import os
import signal
import subprocess
import sys
import threading
from unittest import mock

import jax
import pytest
from support import DOCS

from seedbed.devices import coordinator, hosts
from seedbed.devices.cluster import Membership
from seedbed.devices.gpu_shares import GpuShare
from seedbed.errors import InputError, PeerLostError, RunError, explained
from seedbed.experiment.folder import RunFolder
from seedbed.storage import lease

SCRIPT = DOCS.parent / "examples" / "train.sbatch"


def test_a_wait_for_missing_processes_is_announced_and_ends_with_advice(monkeypatch, caplog):
    released = threading.Event()
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **__: released.wait())
    monkeypatch.setattr(jax.config, "update", mock.Mock())
    monkeypatch.setattr(coordinator, "SECONDS_BETWEEN_REMINDERS", 0.01)
    monkeypatch.setattr(coordinator, "SECONDS_TO_MEET", 0.5)
    with pytest.raises(RunError, match="Check that all of them have started"):
        coordinator.connect(Membership("127.0.0.1:1", 4, 3))
    released.set()
    assert "Process 3 of 4 has waited 0 s for the others at 127.0.0.1:1." in caplog.messages


def test_too_few_gpus_are_refused_and_idle_ones_are_named(caplog):
    with pytest.raises(InputError, match=r"4 processes on .* share 2 GPU"):
        hosts._check_gpu_share(GpuShare(range(1), 2, 4))
    hosts._check_gpu_share(GpuShare(range(4), 8, 2))
    assert not caplog.messages
    hosts._check_gpu_share(GpuShare(range(2), 8, 3))
    assert "so 2 stay idle" in caplog.text


def nccl(error, warning):
    """The format is that of XLA's CUDA plugin, and the errors are `ncclGetErrorString`'s."""
    return jax.errors.JaxRuntimeError(
        f"INTERNAL: NCCL operation ncclGroupEnd() failed: {error}. Last NCCL warning(error) log "
        f"entry (may be unrelated) '{warning}'."
    )


@pytest.mark.parametrize(
    ("error", "warning", "kind", "advice"),
    [
        ("unhandled cuda error", "Cuda failure 2 'out of memory'", RunError, "MEM_FRACTION"),
        ("invalid usage", "Duplicate GPU detected", RunError, "NCCL_DEBUG=INFO"),
        ("unhandled system error", "No space left on device", RunError, "NCCL_DEBUG=INFO"),
        ("remote process exited or there was a network error", "", PeerLostError, "has gone"),
        ("unhandled system error", "Connection reset by peer", PeerLostError, "has gone"),
    ],
)
def test_nccl_errors_keep_their_cause(error, warning, kind, advice):
    known = explained(nccl(error, warning))
    assert type(known) is kind
    assert all(part in str(known) for part in (error, warning, advice))


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK])
def test_without_flock_a_live_trainer_is_respected_and_a_dead_one_is_not(
    number, tmp_path, monkeypatch
):
    monkeypatch.setattr(fcntl, "flock", mock.Mock(side_effect=OSError(number, "no locks")))
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 0.2)
    theirs, ours = RunFolder(tmp_path), RunFolder(tmp_path)
    their_lock = theirs.locked()
    with mock.patch.object(lease.socket, "gethostname", return_value="elsewhere"):
        their_lock.__enter__()
    with pytest.raises(InputError, match="another trainer is running here"), ours.locked():
        pass
    theirs._lease._released.set()  # As if it had been killed.
    theirs._lease._renewer.join()
    with ours.locked():
        ours.check_lock()
        with pytest.raises(RunError, match="another trainer took over"):
            theirs.check_lock()


def test_a_signal_after_training_does_not_replace_the_exit_code():
    program = """
import atexit, signal, sys
from seedbed.api import training
from seedbed.cli import main
from seedbed.errors import RunInterruptedError
from seedbed.training.signals import stop_requests

def train(*arguments, **options):
    with stop_requests():
        raise RunInterruptedError("saved")

training.train_without_loading, sys.argv = train, ["seedbed", "train", "digits"]
atexit.register(signal.raise_signal, signal.SIGTERM)
atexit.register(signal.raise_signal, signal.SIGUSR1)
main()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (75, "saved\n")


def test_a_python_program_gets_its_signals_back(train):
    before = signal.getsignal(signal.SIGTERM)
    train(stop_at=1)
    assert signal.getsignal(signal.SIGTERM) == before != signal.SIG_IGN


@pytest.mark.parametrize(("code", "then"), [(0, []), (1, []), (143, []), (75, ["requeue 12"])])
def test_the_slurm_script_passes_its_arguments_and_requeues_only_an_interrupted_run(code, then):
    stand_ins = f'srun() {{ printf "%s\\n" "$@"; return {code}; }}; scontrol() {{ echo "$@"; }}\n'
    command = ["bash", "-c", stand_ins + SCRIPT.read_text(), "script", "digits", "a=[1, 2]"]
    result = subprocess.run(
        command, env=os.environ | {"SLURM_JOB_ID": "12"}, capture_output=True, text=True
    )
    lines = result.stdout.splitlines()
    assert lines[lines.index("seedbed") :] == ["seedbed", "train", "digits", "a=[1, 2]", *then]
    assert result.returncode == code


def test_the_manual_shows_the_script_that_is_tested():
    assert f"```bash\n{SCRIPT.read_text()}```" in (DOCS / "clusters.md").read_text()
