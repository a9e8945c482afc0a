"""Faults in real processes. `benchmarks/kills.py` is the long form."""

import random
import shutil
import signal
import socket
import time

import psutil
import pytest
from support import (
    TINY,
    has_logged,
    logged,
    run_cli,
    run_cli_process,
    saved_bytes,
    saved_steps,
    start_cli,
    status,
    wait_until,
)

pytestmark = pytest.mark.slow

SETTINGS = (
    *("train", "digits", *TINY, "train.steps=60", "log.every=2", "eval.every=25"),
    *("task.dropout=0.3", "ema.decay=0.9", "checkpoint.every=10"),
)


def outcome(run):
    return logged(run), saved_bytes(run)


def mishap(kind, step):
    return f"callbacks=[{{type: hooks:Mishap, kind: {kind}, step: {step}}}]"


def test_a_flipped_bit_a_cut_file_and_a_full_disk_lose_nothing(tmp_path):
    command = (*SETTINGS, "task.backbone.width=32", "log.tensorboard=false")
    rng, run, unbroken = random.Random(3), tmp_path / "run", tmp_path / "unbroken"
    assert run_cli(*command, "--out", unbroken).returncode == 0

    def harm_newest(harm):
        newest = run / "checkpoints" / str(saved_steps(run)[-1])
        file = max((x for x in newest.rglob("*") if x.is_file()), key=lambda x: x.stat().st_size)
        data = bytearray(file.read_bytes())
        place = rng.randrange(len(data))
        data[place] ^= 1 << rng.randrange(8)
        file.write_bytes(data[:place] if harm == "cut" else data)
        return f"{newest} is damaged: {file.relative_to(newest)} fails its checksum"

    assert run_cli(*command, "--out", run, "--stop-at", 20).returncode == 0
    for harm, full_at, kept in (("flip", 38, [20, 30]), ("cut", 58, [40, 50])):
        complaint = harm_newest(harm)
        result = run_cli_process(*command, mishap("full disk", full_at), "--out", run)
        assert complaint in result.stderr
        assert f"{full_at + 2}: could not be saved" in result.stderr
        assert (result.returncode, saved_steps(run)) == (1, kept)
        assert status(run)["step"] <= full_at + 12
    assert run_cli(*command, "--out", run).returncode == 0
    assert outcome(run) == outcome(unbroken)


@pytest.mark.optimised
def test_a_float16_overflow_survives_a_kill(tmp_path):
    command = (*SETTINGS, "train.precision=float16", "train.initial_loss_scale=1e9")
    assert run_cli(*command, "--out", tmp_path / "unbroken").returncode == 0
    run = tmp_path / "run"
    assert run_cli(*command, "--out", run, "--stop-at", 5).returncode == 0
    assert logged(run)[-1]["overflows"] == 4
    killed = run_cli_process(*command, mishap("kill", 8), "--out", run)
    assert killed.returncode == -signal.SIGKILL
    assert "Resuming at step 5" in run_cli(*command, "--out", run).stderr
    assert outcome(run) == outcome(tmp_path / "unbroken")
    last = logged(run, "train")[-1]
    assert last["loss_scale"] == 1e9 / 2 ** last["overflows"]
    assert 8 < last["overflows"] < 30


@pytest.fixture(scope="module")
def pair(colours, tmp_path_factory):
    """The command for two hosts, and its unbroken outcome. Each host meets the corrupt image."""
    root = tmp_path_factory.mktemp("pair")
    data = shutil.copytree(colours, root / "data")
    (data / "train" / "red" / "3.png").write_bytes(b"corrupt")
    (data / "val" / "red" / "1.png").write_bytes(b"corrupt")
    command = (*SETTINGS, "mesh.fully_sharded=true", "checkpoint.best=loss", "--data", data)
    result = run_cli(
        *command, "profile={steps: [2], processes: [1]}", "--processes", 2, "--out", root / "run"
    )
    assert result.stdout.startswith("Finished at step 60"), result.stderr
    assert result.stderr.count("val/red/1.png") == result.stderr.count("train/red/3.png") == 1
    assert logged(root / "run")[-1]["examples"] == 8
    assert [path.name for path in (root / "run/profile/step-2").iterdir()] == ["process-1"]
    return command, outcome(root / "run")


def workers_of(process):
    return sorted(
        psutil.Process(process.pid).children(), key=lambda x: x.environ()["JAX_PROCESS_ID"]
    )


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_killed_peers_are_restarted_and_a_signal_stops_all(pair, tmp_path):
    command, unbroken = pair
    command = (*command, "--processes", 2, "--out", tmp_path)
    with start_cli(*command) as process:
        try:
            wait_until(lambda: has_logged(tmp_path, 14), process)
            workers_of(process)[1].kill()
            wait_until(lambda: has_logged(tmp_path, 28), process)
            wait_until((tmp_path / "checkpoints" / ".partial").exists, process)
            workers_of(process)[0].kill()
            wait_until(lambda: has_logged(tmp_path, 42), process)
        finally:
            process.send_signal(signal.SIGINT)
            _, stderr = process.communicate(timeout=300)
    assert (process.returncode, "Traceback" in stderr) == (75, False)
    assert all(f"process {index} was ended by signal 9" in stderr for index in (0, 1))
    assert f"SIGINT: saved at step {saved_steps(tmp_path)[-1]}" in stderr

    with start_cli(*command) as process:  # Its workers must not outlive it.
        wait_until(lambda: status(tmp_path)["state"] == "running", process)
        workers = workers_of(process)
        process.kill()
        process.communicate(timeout=30)  # The workers hold these pipes too.
    deadline = time.monotonic() + 30  # A dying process closes its pipes a moment before it ends.
    while any(map(is_alive, workers)):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert status(tmp_path)["state"] == "running"
    assert run_cli_process(*command).returncode == 0
    assert outcome(tmp_path) == unbroken


def test_under_slurm_one_hosts_signal_saves_on_all_and_coordinator_variables_resume(pair, tmp_path):
    command, unbroken = pair
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = {"JAX_COORDINATOR_ADDRESS": f"127.0.0.1:{probe.getsockname()[1]}"}

    def run_hosts(count_variable, index_variable, signalled):
        hosts = [
            start_cli(
                *command,
                "--processes",
                2,
                "--out",
                tmp_path,
                env=address | {count_variable: "2", index_variable: index},
            )
            for index in "01"
        ]
        try:
            if signalled:
                wait_until(lambda: has_logged(tmp_path, 14), hosts[0])
                hosts[1].send_signal(signal.SIGUSR1)
            return [(host.communicate(timeout=300)[0][:8], host.returncode) for host in hosts]
        finally:
            for host in hosts:
                host.kill()

    assert run_hosts("SLURM_STEP_NUM_TASKS", "SLURM_PROCID", True) == [("", 75), ("", 75)]
    assert (status(tmp_path)["state"], status(tmp_path)["step"]) == (
        "stopped",
        saved_steps(tmp_path)[-1],
    )
    assert run_hosts("JAX_NUM_PROCESSES", "JAX_PROCESS_ID", False) == [("Finished", 0), ("", 0)]
    assert outcome(tmp_path) == unbroken


@pytest.mark.parametrize(
    ("settings", "code", "message"),
    [
        (["train.stepz=1"], 2, "Did you mean steps?"),
        (["schedule.learning_rate=1e9", "recovery.max_retries=1"], 1, "after 1 roll-back"),
        ([mishap("kill", 1)], 1, "3 restarts have reached no new checkpoint"),
        ([mishap("bug", 1)], 1, "ZeroDivisionError: a bug of the user's"),
    ],
)
def test_what_a_restart_cannot_cure_ends_the_run_with_one_message(
    tmp_path, settings, code, message
):
    with start_cli(
        "train", "outside:ratings", *settings, "--processes", 2, "--out", tmp_path
    ) as run:
        stdout, stderr = run.communicate(timeout=300)
    assert (run.returncode, stdout, stderr.count(message)) == (code, "", 1), stderr
    assert ("Traceback" in stderr, "Restarting" in stderr) == (
        "bug" in message,
        "restarts" in message,
    )
