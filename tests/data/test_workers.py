"""Worker processes make the same batches as threads, and fail and end cleanly."""

import functools
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import cloudpickle
import jax
import numpy as np
import psutil
import pytest
from support import saved_bytes

import seedbed
from seedbed.data import Source
from seedbed.data.loader import Loader, Workers
from seedbed.data.workers import choice
from seedbed.errors import ConfigError, DataError, RunError, UnreadableRecordError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="worker processes need Linux")

TWO = Workers(2, "processes")


@pytest.fixture(autouse=True)
def _as_in_a_notebook():
    """No process can import this module, so its classes travel by value, as a notebook's do."""
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    before = descendants()
    yield
    cloudpickle.unregister_pickle_by_value(sys.modules[__name__])
    assert descendants() <= before


class Numbers(Source):
    def __init__(self, size, corrupt=(), on_read=None):
        self.size, self.corrupt, self.on_read = size, corrupt, on_read

    def __len__(self):
        return self.size

    def read(self, index):
        if self.on_read:
            self.on_read(index)
        if index in self.corrupt:
            raise UnreadableRecordError("is cut" * 1300 if index > 100 else "is cut")
        return {"number": index}


class Noisy:
    """Reads a second record too, as a mosaic does, and changes its entries at the end."""

    image_decoding = None

    def example(self, fetch, index, rng, training):
        other = fetch(int(rng.integers(len(fetch))) if training else index)["number"]
        return fetch(index) | {"noise": other + rng.random((5, 3))}

    def blank_example(self):
        return {"number": np.int32(-1), "noise": np.zeros((5, 3), np.float32)}

    def finish_batch(self, batch, training):
        half = batch["noise"].astype(jax.numpy.bfloat16) if training else batch["noise"]
        return batch | {"noise": half.transpose(0, 2, 1), "none": batch["noise"][:, :0]}


class Plain(Noisy):
    def finish_batch(self, batch, training):
        return batch


def descendants(pid=None):
    children = psutil.Process(pid).children(recursive=True)
    return {child for child in children if is_running(child)}


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def everything(batches):
    with batches as loaded:
        return list(loaded)


def assert_same(found, expected):
    assert len(found) == len(expected) > 0
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.unreadable == theirs.unreadable
        assert list(ours.batch) == list(theirs.batch)
        for name, entry in theirs.batch.items():
            np.testing.assert_array_equal(ours.batch[name], entry, strict=True)


@pytest.mark.smoke
@pytest.mark.parametrize(("count", "rows"), [(1, None), (3, range(35, 70))])
def test_batches_are_those_of_threads_even_if_all_are_held(count, rows):
    source = Numbers(157, corrupt={3, 9, *range(110, 130)})
    task = Noisy() if rows else Plain()
    threads = Loader(source, task, 7, 70, 1, rows)
    processes = Loader(source, task, 7, 70, Workers(count, "processes"), rows)
    numbers = [4, 5, 9, *range(20, 40)]
    assert_same(everything(processes.training(numbers)), everything(threads.training(numbers)))
    assert not descendants()
    assert_same(everything(processes.evaluation()), everything(threads.evaluation()))
    waiting = descendants()
    assert_same(everything(processes.evaluation()), everything(threads.evaluation()))
    assert descendants() == waiting
    assert len(waiting) == count + 1


def test_a_slot_is_reused_but_never_under_a_view_or_a_device_array():
    loader = Loader(Numbers(50), Plain(), 0, 8, TWO)
    expected = everything(Loader(Numbers(50), Plain(), 0, 8).training(range(2)))
    with loader.training(range(400)) as batches:
        view = next(batches).batch["noise"][2:, 1]
        placed = jax.device_put(next(batches).batch["noise"])
        addresses = {each.batch["noise"].ctypes.data for each in batches}
    assert len(addresses) < 10
    np.testing.assert_array_equal(view, expected[0].batch["noise"][2:, 1])
    np.testing.assert_array_equal(placed, expected[1].batch["noise"])


def test_more_jobs_than_a_socket_holds_do_not_deadlock():
    loader = Loader(Numbers(50), Plain(), 0, 12_000, TWO)
    with loader.training(range(3)) as batches:
        first = next(batches).batch
    np.testing.assert_array_equal(first["number"], loader.records_of(0))


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), RunError, "killed.*memory.*data.workers"),
        (lambda: os._exit(3), RunError, "ended with code 3.*worker_type=threads"),
        (lambda: os.kill(os.getppid(), signal.SIGKILL) or time.sleep(60), RunError, "was killed"),
        (lambda: 1 / 0, ZeroDivisionError, "(?s)In an input worker.*in read"),
        (lambda: exec("raise E('its disk is gone')", {"E": DataError}), DataError, "disk is gone"),
    ],
    ids=["killed", "exits", "server killed", "bug", "bad data"],
)
def test_a_fault_in_a_worker_is_an_error_and_no_hang(fault, error, message):
    source = Numbers(400, on_read=lambda index: fault() if index == 300 else None)
    with pytest.raises(error, match=message):
        everything(Loader(source, Plain(), 0, 8, TWO).evaluation())


def test_workers_see_no_gpu_and_their_warnings_reach_the_trainer(caplog):
    def report(index):
        if index == 5:
            seen = os.environ["JAX_PLATFORMS"], os.environ["CUDA_VISIBLE_DEVICES"]
            logging.getLogger("seedbed.lab").warning("%s %r", *seen)

    everything(Loader(Numbers(8, on_read=report), Plain(), 0, 4, TWO).evaluation())
    assert set(caplog.messages) == {"cpu ''"}


def test_locks_caches_and_mapped_arrays_go_to_workers(tmp_path):
    np.save(tmp_path / "rows.npy", np.arange(600_000).reshape(-1, 3))

    class Mapped(Numbers):
        def __init__(self):
            super().__init__(20)
            self.rows = np.asarray(np.load(tmp_path / "rows.npy", mmap_mode="r"))[7::2, 1]
            self.lock, self.number = threading.Lock(), functools.lru_cache(4)(self.uncached)

        def uncached(self, index):
            assert not self.rows.flags.owndata
            assert "rows.npy" in Path("/proc/self/maps").read_text()
            return self.rows[index]

        def read(self, index):
            with self.lock:
                return {"number": self.number(index)}

    (loaded,) = everything(Loader(Mapped(), Plain(), 0, 20, TWO).evaluation())
    assert loaded.batch["number"].tolist() == list(range(22, 142, 6))


@pytest.mark.parametrize("cause", ["cannot be copied", "makes other examples", "fails in a new"])
def test_a_source_that_cannot_move_is_read_on_threads_or_refused(cause, monkeypatch, caplog):
    source, trainer = Numbers(4096), os.getpid()
    if cause == "cannot be copied":
        source.lines = (line for line in "abc")
    elif cause == "makes other examples":
        source.read = lambda index: {"number": index + os.getpid() - trainer}
    else:
        source.on_read = lambda index: 1 / (os.getpid() == trainer)
    monkeypatch.setattr(choice, "usable_cores", lambda: 16)
    monkeypatch.setattr(choice, "has_accelerator", lambda: True)
    with Loader(source, Plain(), 0, 4, Workers(2)).evaluation() as batches:
        assert next(batches).batch["number"].tolist() == [0, 1, 2, 3]
    assert "runs on threads" in caplog.text
    assert cause in caplog.text
    with pytest.raises(ConfigError, match=f"data.worker_type.*{cause}"):
        everything(Loader(source, Plain(), 0, 4, TWO).evaluation())


def test_processes_are_chosen_for_an_accelerator_with_many_cores(monkeypatch):
    def chosen(cores, accelerator=True, examples=10**6, hosts=1):
        monkeypatch.setattr(choice, "usable_cores", lambda: cores)
        monkeypatch.setattr(choice, "has_accelerator", lambda: accelerator)
        workers = Workers(hosts_on_these_cores=hosts)
        return workers.processes if workers.wants_processes(examples) else -workers.threads

    assert [chosen(16), chosen(208), chosen(208, hosts=8)] == [15, 64, 25]
    assert [chosen(2), chosen(16, False), chosen(16, examples=500)] == [-2, -16, -16]


def test_a_containers_quota_limits_the_cores(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(200))
    monkeypatch.setattr(choice, "_CPU_QUOTA", tmp_path / "cpu.max")
    for text, cores in (("max 100000\n", 200), ("1150000 100000\n", 12)):
        (tmp_path / "cpu.max").write_text(text)
        assert choice.usable_cores() == cores


SCRIPT = """
import signal, sys
import numpy as np
from seedbed.data import Source
from seedbed.data.loader import Loader, Workers

class Ones(Source):
    __len__ = lambda self: 10
    read = lambda self, index: {"x": np.ones(3, np.float32)}

class Task:
    image_decoding = None
    example = lambda self, fetch, index, rng, training: fetch(index)
    blank_example = lambda self: {"x": np.zeros(3, np.float32)}
    finish_batch = lambda self, batch, training: batch

for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGHUP"):
    signal.signal(getattr(signal, name), lambda *_: None)
with Loader(Ones(), Task(), 0, 4, Workers(2, "processes")).training(range(10**6)) as batches:
    for line in sys.stdin:
        print(sum(next(batches).batch["x"].sum() for _ in range(50)), flush=True)
"""


def test_workers_of_an_unguarded_script_outlive_its_signals_but_not_its_death(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([sys.executable, tmp_path / "script.py"], **pipes) as trainer:
        try:
            for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGHUP", "SIGINT"):
                trainer.stdin.write("go on\n")
                assert trainer.stdout.readline() == "600.0\n"
                workers = descendants(trainer.pid)
                assert len(workers) == 3
                for process in workers:
                    assert not any("/dev/shm" in x.path for x in process.memory_maps())
                    process.send_signal(getattr(signal, name))
        finally:
            trainer.kill()
    deadline = time.monotonic() + 30
    while any(map(is_running, workers)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.slow
def test_a_run_is_the_same_with_processes_and_resumes_with_threads(tmp_path):
    short = ("digits", "train.steps=6", "eval.every=2", "eval.max_examples=40")
    whole = seedbed.train(*short, out=tmp_path / "threads")
    seedbed.train(*short, "data.worker_type=processes", out=tmp_path / "mixed", stop_at=4)
    assert not descendants()
    mixed = seedbed.train(*short, out=tmp_path / "mixed")
    assert saved_bytes(mixed.path) == saved_bytes(whole.path)
