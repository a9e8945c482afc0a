"""Caches never serve old or damaged content, and never grow without bound."""

import os
import subprocess
import sys
import time

import numpy as np
import pytest
from rankers import write_shop

from seedbed import cache
from seedbed.data.tables.schema import Columns, criteo_schema
from seedbed.data.tables.source import open_tables
from seedbed.errors import DataError, InputError

DAY = 86_400


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/seedbed"


def rows_of(file):
    tables = open_tables([file])
    return tables.rows(tables.schema(Columns(), criteo_schema()))


def content_of(rows):
    return {name: x.tolist() for name, x in rows.read_batch(np.arange(len(rows))).items()}


def entries_in(folder):
    return sorted(path for path in folder.iterdir() if path.suffix != ".lock")


def leave_entry(path, days_ago, size=1000):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(bytes(size))
    os.utime(path, (time.time() - days_ago * DAY,) * 2)
    return path


def flip_labels_unnoticeably(file):
    before, text = file.stat(), file.read_text()
    file.write_text(text.replace("0\n", "x\n").replace("1\n", "0\n").replace("x\n", "1\n"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size


def test_an_edit_that_keeps_the_size_and_the_time_is_noticed(tmp_path):
    file = write_shop(tmp_path / "shop.csv")
    before = content_of(rows_of(file))["label"]
    flip_labels_unnoticeably(file)
    assert content_of(rows_of(file))["label"] == [1 - label for label in before]


def test_such_an_edit_is_noticed_in_a_table_too_large_to_hash(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("seedbed.data.tables.caching._MAX_HASHED_BYTES", 0)
    monkeypatch.setattr("seedbed.data.digests._SETTLING_NANOSECONDS", 5 * 10**7)
    file = write_shop(tmp_path / "shop.csv")
    before = content_of(rows_of(file))["label"]
    assert content_of(rows_of(file))["label"] == before
    assert caplog.text.count("Converting") == 1
    flip_labels_unnoticeably(file)
    assert content_of(rows_of(file))["label"] == [1 - label for label in before]


@pytest.mark.parametrize("place", [0.1, 0.5, 0.65, 0.8, 0.9, 0.99])
def test_a_damaged_table_is_made_again(tmp_path, root, place):
    file = write_shop(tmp_path / "shop.csv", 1000)
    rows = rows_of(file)
    expected, (entry,) = content_of(rows), entries_in(root / "tables")
    sound = entry.read_bytes()
    with entry.open("r+b") as target:
        target.seek(int(place * len(sound)))
        target.write(b"\xff" * 1024)
    rows = rows_of(file)
    assert content_of(rows) == expected
    for read in (rows.digests, rows.target_digests, rows.times):
        read()
    assert entry.read_bytes() == sound


def test_damage_is_not_repaired_from_a_file_that_has_since_changed(tmp_path, root):
    rows = rows_of(write_shop(tmp_path / "shop.csv", 1000))
    (entry,) = entries_in(root / "tables")
    with entry.open("r+b") as target:
        target.write(b"\xff" * 1024)
    write_shop(tmp_path / "shop.csv", 1000, seed=1)
    with pytest.raises(DataError, match=r"shop\.csv: changed while it was in use"):
        content_of(rows)


def test_conversions_of_an_edited_table_go_at_once(tmp_path, root):
    for seed in range(4):
        rows_of(write_shop(tmp_path / "shop.csv", 200 + seed, seed)).parted(0.1)
    assert len(entries_in(root / "tables")) == 3


def test_the_least_recently_used_entries_go_when_the_cache_is_full(tmp_path, root, monkeypatch):
    monkeypatch.setenv("SEEDBED_CACHE_GB", "0.0003")
    names = ("digests/a.zip", "records/b", "tables/c", "records/d")
    entries = [leave_entry(root / name, 9 - n, 100_000) for n, name in enumerate(names)]
    rows_of(write_shop(tmp_path / "shop.csv"))
    assert [entry.exists() for entry in entries] == [False, False, True, True]


def test_a_data_set_larger_than_the_limit_is_converted_once(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("SEEDBED_CACHE_GB", "0")
    files = [write_shop(tmp_path / name) for name in ("train.csv", "test.csv")]
    for file in files * 2:
        rows_of(file)
        cache._end_leases()  # As if each were a command of its own.
    assert caplog.text.count("Converting") == 2


def test_an_entry_stays_for_as_long_as_a_process_uses_it(root, monkeypatch):
    monkeypatch.setenv("SEEDBED_CACHE_GB", "0")
    program = (
        "from seedbed import cache; cache.cache_entry('records', 'a'); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        process.stdout.readline()
        entry = leave_entry(root / "records/a", days_ago=5)
        cache.prune()
        assert entry.exists()
        process.kill()
    cache.prune()
    assert not entry.exists()
    assert not list((root / "leases").iterdir())


def test_compiled_code_has_a_tenth_of_the_limit(root, monkeypatch):
    monkeypatch.setenv("SEEDBED_CACHE_GB", "0.000025")
    entries = [leave_entry(root / f"jax/{n}-cache", days_ago=n) for n in range(4)]
    assert entries_in(cache.compiled_code_folder()) == entries[:2]


def test_a_limit_that_is_no_number_is_refused(monkeypatch):
    monkeypatch.setenv("SEEDBED_CACHE_GB", "lots")
    with pytest.raises(InputError, match="SEEDBED_CACHE_GB=lots: give a number of gigabytes"):
        cache.prune()
