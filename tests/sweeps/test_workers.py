"""Several workers on one sweep. `benchmarks/sweep.py kills` does the same at length."""

import collections
import json
import random
import re
import signal
import time

import pytest
from support import start_cli, wait_until

import seedbed
from seedbed.errors import InputError
from seedbed.experiment.folder import RunFolder

COMMON = (
    *("outside:ratings", "seed=0,1", "train.steps=40", "eval.every=8", "checkpoint.every=12"),
    *("recovery.loss_bound=1000", "log.tensorboard=false"),
)
SWEEPS = {
    "grid": (("schedule.learning_rate=0.01,0.03,0.1,30",), None),
    "search": (("schedule.learning_rate=0.001..10",), 12),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", SWEEPS)
def test_killed_workers_end_with_the_table_of_an_unbroken_one(kind, tmp_path):
    axes, trials = SWEEPS[kind]
    unbroken = seedbed.sweep(*COMMON, *axes, trials=trials, out=tmp_path / "whole")
    expected = json.loads(json.dumps(unbroken).replace("/whole/", "/killed/"))
    assert ("pruned" if trials else "diverged") in [row["state"] for row in unbroken]

    flags = ["--out", tmp_path / "killed", "--json", *(["--trials", trials] if trials else [])]
    workers, logs, rng = [], [], random.Random(kind)

    def start():
        logs.append(tmp_path / f"{len(logs)}.log")
        with logs[-1].open("w") as log:
            workers.append(start_cli("sweep", *COMMON, *axes, *flags, stderr=log))

    def begun(log):
        return re.findall(r"^Trial (\S+)", log.read_text(), re.MULTILINE)

    interrupted = collections.Counter()
    try:
        for _ in range(2):
            start()
        count = rng.randint(1, 3)
        wait_until(lambda: any(len(begun(log)) >= count for log in logs), workers[0])
        victim = max((0, 1), key=lambda index: len(begun(logs[index])))
        time.sleep(rng.uniform(0, 0.2))
        workers[victim].kill()
        assert workers[victim].wait() == -signal.SIGKILL
        interrupted.update(begun(logs[victim])[-1:])
        start()
        for worker in (workers[1 - victim], workers[2]):
            printed = worker.communicate(timeout=300)[0]
            assert (worker.returncode, list(map(json.loads, printed.splitlines()))) == (0, expected)
    finally:
        for worker in workers:
            worker.kill()
            worker.communicate()
    starts = collections.Counter(name for log in logs for name in begun(log))
    assert len(starts) == sum(len(row["runs"]) for row in expected)
    assert all(count <= 1 + interrupted[name] for name, count in starts.items())


def test_a_task_of_a_slurm_array_leaves_a_taken_trial_alone_and_does_not_wait(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "1")
    with RunFolder(tmp_path / "seed=0").locked():
        (row,) = seedbed.sweep("outside:ratings", "seed=0,1", out=tmp_path)
    assert (row["state"], row["runs"]) == ("pending", [str(tmp_path / "seed=1")])
    assert not (tmp_path / "seed=0" / "trial.json").exists()


def test_a_worker_waits_for_a_taken_trial_and_takes_it_over(tmp_path, monkeypatch):
    lock = RunFolder(tmp_path / "seed=0").locked()
    lock.__enter__()
    monkeypatch.setattr(
        "seedbed.sweeps.worker.time.sleep", lambda _: lock.__exit__(None, None, None)
    )
    (row,) = seedbed.sweep("outside:ratings", "seed=0,1", out=tmp_path)
    assert (row["state"], row["count"]) == ("finished", 2)


def test_the_processes_of_one_cluster_are_refused(tmp_path, monkeypatch):
    place = {"JAX_COORDINATOR_ADDRESS": "127.0.0.1:1", "JAX_NUM_PROCESSES": "2"}
    for name, value in (place | {"JAX_PROCESS_ID": "1"}).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match="such as the tasks of a Slurm array"):
        seedbed.sweep("outside:ratings", "seed=0,1", out=tmp_path)
