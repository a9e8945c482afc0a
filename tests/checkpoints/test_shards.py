"""Checkpoints of sharded arrays, in one process. `tests/e2e/test_two_hosts.py` has real hosts."""

import collections
import json
import math
import shutil
import threading
import tracemalloc
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest
from flax import nnx
from hypothesis import given, settings
from hypothesis import strategies as st
from orbax.checkpoint._src.futures import signaling_client
from rankers import TINY_DLRM
from support import CPU_DEVICES, TINY, saved_bytes, visible_devices

import seedbed
from seedbed import chunked
from seedbed.checkpoints import Checkpoint, layout, open_store, pieces, regions, saver
from seedbed.checkpoints.parts import PartReader
from seedbed.checkpoints.reading import open_checkpoint
from seedbed.checkpoints.saver import BackgroundSaver
from seedbed.checkpoints.state import placed
from seedbed.checkpoints.store import Draft
from seedbed.devices import host_memory
from seedbed.devices.hosts import ALONE, Hosts
from seedbed.devices.mesh import Layout, MeshConfig
from seedbed.errors import RunError
from seedbed.nn import Blueprint
from seedbed.resolve.experiment import load_config
from seedbed.training.step import TrainStep

AXES = st.sampled_from(
    [(), ("data",), (None, "model"), ("model", "data"), (None, ("model", "data"))]
)


@pytest.fixture(scope="module")
def grid():
    with visible_devices(CPU_DEVICES):
        return Layout(MeshConfig(model=2))


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunked, "CHUNK_BYTES", 4096)


def counting(*shape):
    return np.arange(math.prod(shape), dtype=np.float32).reshape(shape)


@settings(max_examples=15)
@given(st.integers(1, 3), st.integers(1, 3), AXES, AXES, st.sampled_from([40, 200, 10**6]))
def test_any_sharding_restores_onto_any_other(
    grid, tmp_path_factory, rows, columns, saved_as, restored_as, chunk_bytes
):
    values = counting(4 * rows, 4 * columns).astype(jnp.bfloat16)
    store = open_store(tmp_path_factory.mktemp("store"))
    arrays = {"w": jax.device_put(values, grid.sharding(*saved_as)), "count": jnp.int32(7)}
    with mock.patch.object(chunked, "CHUNK_BYTES", chunk_bytes):
        store.save(Checkpoint(1, arrays, {}))
    stored = store.open(1).arrays
    found = placed(stored["w"], grid.sharding(*restored_as), grid, is_table=False)
    np.testing.assert_array_equal(found, values, strict=True)
    np.testing.assert_array_equal(stored["w"][1:-1, 2:3], values[1:-1, 2:3])
    np.testing.assert_array_equal(stored["count"], np.array(7, np.int32), strict=True)


class Pod:
    """Stands in for the sharding of an array over 8 hosts of 4 devices, as a grid of shards."""

    def __init__(self, *splits):
        self.splits = splits

    def devices_indices_map(self, shape):
        Device = collections.namedtuple("Device", "id process_index")
        indices = {}
        for number in range(32):
            cell = np.unravel_index(number % math.prod(self.splits), self.splits)
            sides = [side // split for side, split in zip(shape, self.splits, strict=True)]
            index = tuple(
                slice(n * side, (n + 1) * side) for n, side in zip(cell, sides, strict=True)
            )
            indices[Device(number, number // 4)] = index
        return indices


@pytest.mark.parametrize("splits", [(1, 1), (32, 1), (1, 32), (4, 8), (16, 2), (1, 2), (2, 8)])
def test_hosts_share_the_writing_evenly_and_write_only_what_they_hold(small_chunks, splits):
    array = mock.Mock(sharding=Pod(*splits), shape=(256, 128), dtype=np.dtype(np.float32))
    held = np.zeros((8, *array.shape), bool)
    for device, index in array.sharding.devices_indices_map(array.shape).items():
        held[device.process_index][index] = True
    written = np.zeros(held.shape, int)
    for host, chunks in pieces._assign(array, collections.Counter()).items():
        for chunk in chunks:
            written[host][tuple(slice(*side) for side in chunk)] += 1
    assert (written.sum(axis=0) == 1).all()
    assert not written[~held].any()
    assert written.sum(axis=(1, 2)).tolist() == [256 * 128 // 8] * 8


def test_regions_that_leave_a_gap_are_not_merged():
    assert regions.merged([((0, 2), (0, 4)), ((2, 4), (0, 4))]) == [((0, 4), (0, 4))]
    apart = [((0, 2), (0, 2)), ((2, 4), (2, 4))]
    assert regions.merged(apart) == apart


def test_a_slice_reads_only_its_own_pieces(tmp_path, small_chunks):
    store = open_store(tmp_path)
    store.save(Checkpoint(1, {"w": counting(64, 256)}, {}))  # Four rows fill a piece.
    stored = store.open(1).arrays["w"]
    with mock.patch.object(PartReader, "read", autospec=True, side_effect=PartReader.read) as read:
        np.testing.assert_array_equal(stored[6:10], counting(64, 256)[6:10])
    assert [call.args[1] for call in read.call_args_list] == ["w@4_0", "w@8_0"]
    store.remove(1)
    for rows in (slice(6, 10), slice(60, 64)):
        with pytest.raises(RunError, match="was removed after it was opened"):
            stored[rows]


@pytest.mark.parametrize("harm", ["flip", "cut", "delete"])
def test_harm_to_any_shard_is_found_by_exactly_one_host(tmp_path, small_chunks, harm):
    store = open_store(tmp_path)
    store.save(Checkpoint(1, {"w": counting(24, 256)}, {}))
    files = [file for file in (tmp_path / "1" / "shards").rglob("*") if file.is_file()]
    assert len({file.relative_to(tmp_path).parts[2] for file in files}) == 3
    for file in files:
        sound = file.read_bytes()
        file.write_bytes(sound[:-1] if harm == "cut" else bytes([sound[0] ^ 1]) + sound[1:])
        if harm == "delete":
            file.unlink()
        complaints = []
        for index in range(2):
            try:
                unaware = open_checkpoint(tmp_path / "1", Hosts(index, 2))
            except layout.DamagedCheckpointError as error:
                complaints.append(str(error))
        assert [file.name in complaint for complaint in complaints] == [True]
        with pytest.raises(layout.DamagedCheckpointError):  # Nor can the other host read it.
            np.asarray(unaware.arrays["w"])
        file.write_bytes(sound)


@pytest.mark.smoke
def test_any_host_of_a_tpu_pod_writes_and_reads(tmp_path):
    """There Orbax sees several hosts and no coordinator, and must be told the true index."""
    store = open_store(tmp_path)
    # Orbax keeps the first way of signalling that it finds, perhaps in an earlier test.
    signaling_client.get_signaling_client.cache_clear()
    with (
        mock.patch.object(jax, "process_index", return_value=3),
        mock.patch.object(jax, "process_count", return_value=4),
    ):
        store.save(Checkpoint(1, {"w": counting(3, 2)}, {}))
        np.testing.assert_array_equal(store.read(1).arrays["w"], counting(3, 2))


def test_a_small_state_is_still_a_plain_orbax_checkpoint(tmp_path, grid):
    array = jax.device_put(counting(4, 4), grid.sharding("data", "model"))
    open_store(tmp_path).save(Checkpoint(1, {"params/w": array}, {}))
    assert json.loads((tmp_path / "1" / "manifest.json").read_text())["format"] == 1
    tree = ocp.PyTreeCheckpointer().restore(tmp_path / "1" / "arrays")
    np.testing.assert_array_equal(tree["params"]["w"], counting(4, 4))


def test_a_checkpoint_appears_only_with_every_hosts_receipt(tmp_path, monkeypatch):
    store, checkpoint = open_store(tmp_path), Checkpoint(1, {"w": counting(2, 3)}, {})
    lead, other = (Draft(store, checkpoint, "token", Hosts(index, 2)) for index in range(2))
    for row, draft in enumerate((lead, other)):
        piece = pieces.Piece("w", ((row, row + 1), (0, 3)), counting(2, 3)[row : row + 1], False)
        draft.write(pieces.Part([piece], is_everything=False))
    assert (lead.awaited(), store.steps()) == ([1], [])
    replace = Path.replace

    def replace_and_commit(source, target):
        """The lead is as quick as it can be, and tidies up before the other host has returned."""
        replace(source, target)
        if target.name == "1.json":
            assert lead.awaited() == []
            lead.commit()

    monkeypatch.setattr(Path, "replace", replace_and_commit)
    other.hand_in()
    np.testing.assert_array_equal(store.read(1).arrays["w"], counting(2, 3))
    assert [path.name for path in tmp_path.iterdir()] == ["1"]


def test_shards_that_never_appear_are_an_error_and_no_endless_wait(tmp_path, monkeypatch):
    monkeypatch.setattr(Hosts, "share", lambda self, message: [message, None])
    monkeypatch.setattr(saver, "_SECONDS_FOR_FILES_TO_SHOW", 0.05)
    lead = BackgroundSaver(open_store(tmp_path), Hosts(0, 2))
    lead.save(Checkpoint(1, {"w": counting(2, 3)}, {}))
    with pytest.raises(RunError, match="the shards of process 1 did not appear"):
        lead.finish()
    assert not list(tmp_path.iterdir())


def test_training_goes_on_while_large_sharded_tables_are_written(tmp_path, monkeypatch):
    """Every step reuses the buffers of the state before, so a view of them would change."""
    monkeypatch.setattr(chunked, "CHUNK_BYTES", 100_000)
    run = (*TINY_DLRM, "embeddings.optimizer=adagrad", "mesh.fully_sharded=true")
    went_on, write = threading.Event(), layout.write_part

    def afterwards(*arguments):
        assert went_on.wait(120)
        return write(*arguments)

    with visible_devices(2):
        expected = saved_bytes(seedbed.train(*run, out=tmp_path / "stopped", stop_at=4).path)
        monkeypatch.setattr(layout, "write_part", afterwards)
        seedbed.train(
            *run,
            "checkpoint.keep_steps=[4]",
            out=tmp_path / "run",
            on_step=lambda report: report.step == 9 and went_on.set(),
        )
    assert len(expected["params/embeddings"]) > chunked.CHUNK_BYTES
    shutil.rmtree(tmp_path / "run" / "checkpoints" / "12")
    assert saved_bytes(tmp_path / "run") == expected


def test_without_room_for_a_copy_saving_keeps_only_a_few_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(chunked, "CHUNK_BYTES", 2**19)
    monkeypatch.setattr(host_memory, "free", lambda: 2**21)
    arrays = {f"w{n}": jnp.full((256, 512), n, jnp.float32) for n in range(24)}
    background = BackgroundSaver(open_store(tmp_path), ALONE)
    tracemalloc.start()
    try:
        background.save(Checkpoint(1, arrays, {}))
        background.finish()
        snapshot_peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        background.close()
    assert snapshot_peak < 0.75 * 24 * 2**19  # Reading a file for its checksum takes 4 MiB.
    np.testing.assert_equal(open_store(tmp_path).read(1).arrays, jax.device_get(arrays))


@pytest.mark.parametrize(
    ("line", "folder", "limit", "statistics"),
    [
        ("0::/job/step", "job", "memory.max", "anon 300\nfile 600\nshmem 100\n"),
        ("4:memory:/job/step", "memory/job", "memory.limit_in_bytes", "total_rss 400\n"),
    ],
)
def test_free_memory_respects_a_jobs_limit(tmp_path, monkeypatch, line, folder, limit, statistics):
    (tmp_path / "own").write_text(f"2:cpu:/\n{line}\n")
    for group, most in ((tmp_path / folder, "1000\n"), (tmp_path / folder / "step", "max\n")):
        group.mkdir(parents=True)
        (group / limit).write_text(most)
        (group / "memory.stat").write_text(statistics)
    monkeypatch.setattr(host_memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(host_memory, "_GROUPS", tmp_path)
    assert host_memory.free() == 600


def test_sharded_weights_start_as_on_one_device_and_are_never_whole_on_the_host():
    deep = ("task.backbone.blocks=[12]", "task.backbone.width=64", "task.num_classes=10")
    experiment = load_config("digits", [*TINY, *deep, "mesh.fully_sharded=true"])
    with visible_devices(CPU_DEVICES):
        train_step = TrainStep(experiment, Layout(experiment.mesh))
    expected, _ = train_step.blueprint.initial(5)
    loaded = {"head/kernel": expected["head/kernel"] + 1}
    peaks = []

    def measured(*arguments, **options):
        array = placed(*arguments, **options)
        peaks.append(tracemalloc.get_traced_memory()[1])
        return jnp.copy(array)  # A CPU device may adopt the host's array, which a GPU cannot.

    train_step.initial_state(5)  # Compiling allocates too.
    with mock.patch("seedbed.training.step.placed", measured):
        train_step.initial_state(5)
        tracemalloc.start()
        try:
            state = train_step.initial_state(5, loaded)
        finally:
            tracemalloc.stop()
    np.testing.assert_equal(jax.device_get(state.params), expected | loaded)
    assert not state.params["head/kernel"].is_fully_replicated
    assert 0 < max(peaks) < sum(x.nbytes for x in expected.values()) / 3


def test_stock_flax_layers_are_drawn_in_shards_with_the_same_values(grid):
    blueprint = Blueprint(lambda rngs: nnx.Linear(8, 4, rngs=rngs))
    shardings = {"kernel": grid.sharding("data", "model"), "bias": grid.replicated}
    drawn = dict(blueprint.draw(3, ["kernel"], shardings))
    assert drawn["kernel"].addressable_shards[0].data.shape == (4, 2)
    np.testing.assert_array_equal(drawn["kernel"], blueprint.initial(3)[0]["kernel"])
