"""Shards are indexed in parallel and once for all hosts, and stay open between reads."""

import json
import os
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from array_record.python.array_record_module import ArrayRecordWriter
from published.image_layouts import png, put
from record_files import example, framed
from support import TINY, run_cli, saved_steps

from seedbed.data.discovery import discover
from seedbed.data.labels import NoLabelsError
from seedbed.data.records import array_record, cached
from seedbed.data.records.indexing import index_shards, indexing_together
from seedbed.data.records.tfrecord import open_tfrecords
from seedbed.errors import DataError
from seedbed.storage import descriptors


class Host:
    """A thread that stands in for a host, with its own copy of the data and so its own cache."""

    def __init__(self, index, messages, barrier):
        self.index, self.count = index, len(messages)
        self._messages, self._barrier = messages, barrier

    def share(self, message):
        self._messages[self.index] = json.dumps(message)
        self._barrier.wait(20)
        messages = list(map(json.loads, self._messages))
        self._barrier.wait(20)
        return messages


def on_hosts(count, work):
    messages, barrier = [None] * count, threading.Barrier(count)

    def run(index):
        with indexing_together(Host(index, messages, barrier)):
            try:
                return work(index)
            except DataError as error:
                return error

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


@pytest.fixture
def copies(tmp_path, monkeypatch):
    monkeypatch.setattr(cached, "stamp", lambda path: "settled")
    paths = [[tmp_path / str(host) / f"{n:03}" for n in range(100)] for host in range(3)]
    for own in paths:
        for path in own:
            put(path, path.name)
    return paths


def test_shards_are_scanned_side_by_side(copies):
    barrier = threading.Barrier(4)
    found = index_shards(copies[0][:4], ("test",), lambda _: {"turn": np.array(barrier.wait(20))})
    assert sorted(int(index["turn"]) for index in found) == [0, 1, 2, 3]


def test_each_shard_is_scanned_by_one_host_and_then_by_none(copies):
    scanned = []

    def scan(path):
        scanned.append(path)
        return {"number": np.array(int(path.read_text()))}

    def numbers(host):
        return [int(index["number"]) for index in index_shards(copies[host], ("test",), scan)]

    index_shards(copies[2][:10], ("test",), scan)
    assert on_hosts(3, numbers) == [list(range(100))] * 3
    assert sorted(path.name for path in scanned) == [path.name for path in copies[0]]
    assert sum(path in copies[0] for path in scanned) == 30
    assert [numbers(host) for host in range(3)] == [list(range(100))] * 3
    assert len(scanned) == 100


def test_all_hosts_raise_the_error_of_the_first_bad_shard(copies):
    def scan(path):
        if path.name in ("007", "008"):
            raise NoLabelsError(f"{path.name}: has no labels.")
        return {}

    errors = on_hosts(3, lambda host: index_shards(copies[host], ("test",), scan))
    assert {(type(x), str(x)) for x in errors} == {(NoLabelsError, "007: has no labels.")}


def test_hosts_with_different_copies_do_not_take_each_others_index(copies):
    copies[1][50].write_text("a longer version")
    errors = on_hosts(3, lambda host: index_shards(copies[host], ("test",), lambda path: {}))
    assert all("the hosts see different files" in str(error) for error in errors)


@pytest.mark.slow
def test_two_processes_train_on_records_that_they_indexed_together(tmp_path):
    for shard in range(3):
        records = [example({"image": [png(9 * shard + n)], "label": [n % 2]}) for n in range(9)]
        put(tmp_path / f"data/train-0000{shard}-of-00003", framed(records))
    options = ("--data", tmp_path / "data", "--out", tmp_path / "run", "--processes", "2")
    done = run_cli("train", "digits", *TINY, "data.worker_type=processes", *options)
    assert done.returncode == 0, done.stderr
    assert saved_steps(tmp_path / "run")[-1] == 12


@pytest.mark.parametrize("form", ["tfrecord", "array_record"])
def test_each_of_1024_shards_is_opened_once(tmp_path, monkeypatch, form):
    records = [b"a", b"bb", b"ccc"]
    if form == "tfrecord":
        put(tmp_path / "first", framed(records))
        open_files, owner, opener = open_tfrecords, os, "open"
    else:
        writer = ArrayRecordWriter(str(tmp_path / "first"), "group_size:1")
        for record in records:
            writer.write(record)
        writer.close()
        open_files, owner, opener = array_record.open_array_records, array_record, "_reader"
    paths = [tmp_path / str(number) for number in range(1024)]
    for path in paths:
        path.hardlink_to(tmp_path / "first")
    files = pickle.loads(pickle.dumps(open_files(paths)))

    opened, real = [], getattr(owner, opener)
    monkeypatch.setattr(owner, opener, lambda *x: opened.append(x[0]) or real(*x))
    for index, record in enumerate(records):
        assert {file.read(index) for file in files} == {record}
    assert opened == paths


def test_files_past_the_limit_are_still_read_and_all_are_closed(tmp_path, monkeypatch):
    monkeypatch.setattr(descriptors, "_holders", weakref.WeakSet())
    monkeypatch.setattr(descriptors, "_max_open_files", lambda: 2)
    put(tmp_path / "file", b"content")
    files = [descriptors.Descriptor(tmp_path / "file") for _ in range(5)]
    assert [file.read(3, 10) for file in files * 2] == [b"tent"] * 10
    numbers = [file._number for file in files if file._number is not None]
    assert len(numbers) == 2
    del files
    assert not descriptors._holders
    with pytest.raises(OSError, match="Bad file descriptor"):
        os.fstat(numbers[0])


@pytest.mark.parametrize("test_labels", [{"label": [-1]}, {}, "missing shard"])
def test_a_tfds_test_split_is_left_out_only_if_its_labels_are_withheld(tmp_path, test_labels):
    splits = [{"name": name, "shardLengths": ["1"]} for name in ("train", "test")]
    put(tmp_path / "dataset_info.json", json.dumps({"name": "pets", "splits": splits}))
    name = "pets-{}.tfrecord-00000-of-00001"
    put(tmp_path / name.format("train"), framed([example({"image": [png(0)], "label": [1]})]))
    if test_labels == "missing shard":
        with pytest.raises(DataError, match=r"pets-test.*is missing"):
            discover(tmp_path)
    else:
        put(tmp_path / name.format("test"), framed([example({"image": [png(1)], **test_labels})]))
        assert list(discover(tmp_path)) == ["train"]
