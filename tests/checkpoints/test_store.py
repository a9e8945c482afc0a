import errno
import json
import os

import jax.numpy as jnp
import numpy as np
import pytest

from seedbed.checkpoints import Checkpoint, CheckpointConfig, layout, open_store
from seedbed.config import Clock
from seedbed.errors import InputError, RunError


def checkpoint(step):
    arrays = {
        "params/a/kernel": np.random.default_rng(step).standard_normal((64, 64), np.float32),
        "params/layers/0/bias": np.ones(3, jnp.bfloat16),
        "optimizer/count": np.array(step, np.int32),
    }
    return Checkpoint(step, arrays, {"sum": 0.1 + step})


def assert_equal(found, expected):
    assert (found.step, found.notes) == (expected.step, expected.notes)
    assert found.arrays.keys() == expected.arrays.keys()
    for name, array in expected.arrays.items():
        np.testing.assert_array_equal(found.arrays[name], array, strict=True)


@pytest.fixture
def store(tmp_path):
    store = open_store(tmp_path / "run [1] *é%20?#|")
    store.save(checkpoint(9))
    store.save(checkpoint(10))
    return store


@pytest.mark.smoke
def test_a_moved_folder_gives_the_same_arrays(store, tmp_path):
    moved = open_store(store.folder.rename(tmp_path / "moved [2]"))
    assert moved.steps() == [9, 10]
    assert_equal(moved.newest(), checkpoint(10))


@pytest.mark.parametrize(
    "name", ["a b", "é%20", "a#b|c", "a:b", "a\\b", "{a,b}", "x.orbax-checkpoint-tmp", "a/../b"]
)
def test_any_folder_name_will_do(tmp_path, name):
    store = open_store(tmp_path / name)
    store.save(checkpoint(1))
    assert_equal(store.newest(), checkpoint(1))


@pytest.mark.parametrize("harm", ["flip", "cut"])
def test_harm_to_any_file_never_gives_wrong_values(store, harm, caplog):
    fell_back = 0
    for file in sorted(path for path in (store.folder / "10").rglob("*") if path.is_file()):
        sound = file.read_bytes()
        half = len(sound) // 2
        rest = bytes([sound[half] ^ 1]) + sound[half + 1 :] if harm == "flip" and sound else b""
        file.write_bytes(sound[:half] + rest)
        found = store.newest()
        assert_equal(found, checkpoint(found.step))
        fell_back += found.step == 9
        file.write_bytes(sound)
    assert fell_back >= 2
    assert "10 is damaged" in caplog.text


def test_nothing_but_damage_is_an_error_not_a_fresh_start(store):
    for step in store.steps():
        (store.folder / str(step) / "manifest.json").unlink()
    with pytest.raises(RunError, match="every checkpoint is damaged"):
        store.newest()


def test_a_failed_save_is_reported_and_keeps_the_older_ones(store, monkeypatch):
    def full(path, text):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(layout.durable, "write_text", full)
    with pytest.raises(RunError, match=r"11: could not be saved: .*No space"):
        store.save(checkpoint(11))
    assert sorted(path.name for path in store.folder.iterdir()) == ["10", "9"]


def test_a_newer_format_is_refused_not_passed_over(store):
    file = store.folder / "10" / "manifest.json"
    manifest = json.loads(file.read_text()) | {"format": layout.FORMAT_VERSION + 1}
    del manifest["crc32"]
    file.write_text(json.dumps(manifest | {"crc32": layout._crc(manifest)}))
    with pytest.raises(InputError, match="newer Seedbed"):
        store.newest()


def test_retention():
    config = CheckpointConfig(every=5, keep_last=2, keep_every="20%")
    assert config.expired([5, 10, 15, 20, 25, 30], Clock(50)) == [5, 15]
    listed = config.replace(keep_every=None, keep_steps=[15, "10%"])
    assert listed.expired([5, 10, 15, 20, 25, 30], Clock(50), kept={20}) == [10]
