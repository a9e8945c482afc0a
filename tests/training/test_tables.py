"""Sparse updates, and tables that are saved in chunks and split over devices."""

import json
import shutil

import numpy as np
import pytest
from rankers import MULTI_HOT, TINY_DLRM
from support import approximately, logged, run_cli, saved_bytes, stepping, visible_devices

import seedbed
from seedbed import chunked
from seedbed.checkpoints import open_store
from seedbed.devices.mesh import Layout, MeshConfig
from seedbed.devices.tables import RowShards
from seedbed.errors import ConfigError
from seedbed.resolve.experiment import load_config
from seedbed.training.dispatch import CompiledStep
from seedbed.training.step import TrainStep

FEW_ROWS = ("task.numeric_inputs=2", "task.table_rows=[3, 50]", "task.dropout=0")
RNG = np.random.default_rng(0)
BATCH = {
    "numbers": RNG.random((8, 2)),
    "codes": RNG.integers(5, size=(8, 2)),  # Most ids repeat.
    "label": RNG.random(8) < 0.5,
}
LISTS = BATCH | {"codes": RNG.integers(5, size=(8, 5))}  # A fifth of the list is padding.


def experiment_with(*overrides):
    return load_config(TINY_DLRM[0], [*TINY_DLRM[1:], *overrides])


def three_steps(*overrides, batch=BATCH):
    state, step = stepping(experiment_with(*FEW_ROWS, *overrides))
    for number in range(3):
        state, measured = step(state, batch, 0.5, number)
    return state, measured


@pytest.mark.parametrize(
    ("dense", "sparse", "clipping", "microbatches"),
    [
        ("{type: sgd, momentum: 0}", "sgd", "clip_global_norm=0.05", 1),
        ("{type: sgd, momentum: 0}", "sgd", "clip_value=0.003", 4),
        ("{type: adagrad}", "adagrad", "clip_tensor_norm=0.01", 2),
    ],
)
def test_sparse_and_dense_updates_agree(dense, sparse, clipping, microbatches):
    common = (f"optimizer={dense}", f"optimizer.{clipping}")
    expected, measured = three_steps(*common, "embeddings=null")
    found, again = three_steps(
        *common, f"embeddings.optimizer={sparse}", f"train.microbatches={microbatches}"
    )
    for path, x in expected.params.items():
        np.testing.assert_allclose(found.params[path], x, atol=1e-6)
    np.testing.assert_allclose(again.gradient_squares, measured.gradient_squares, rtol=1e-4)
    assert measured.gradient_squares[2] > 0.01**2  # The table's, which is therefore clipped.
    assert (found.table_sums is None) == (sparse == "sgd")


@pytest.mark.parametrize(("pooling", "devices"), [("mean", 1), ("sum", 4)])
def test_sparse_and_dense_adam_agree_on_lists_and_several_widths(pooling, devices):
    # They differ only in rows that an earlier batch read and this one does not.
    adam = "optimizer={type: adam, epsilon: 1.0e-3, epsilon_before_correction: true}"
    common = (*MULTI_HOT, adam, f"task.pooling={pooling}", "task.embedding_l2=0.1")
    expected, measured = three_steps(*common, "embeddings=null", batch=LISTS)
    with visible_devices(devices):
        sparse = "embeddings={optimizer: adam, epsilon: 1.0e-3}"
        found, again = three_steps(*common, sparse, "train.microbatches=2", batch=LISTS)
        shards = RowShards(Layout(MeshConfig()))
        for path in ("embeddings_by_width/2", "embeddings_by_width/4"):
            chunks = dict(shards.own_rows(found.params[path]))
            table = np.concatenate([chunks[start] for start in sorted(chunks)])
            wanted = expected.params[path]
            np.testing.assert_allclose(table[: len(wanted)], wanted, atol=1e-4)
    np.testing.assert_allclose(again.gradient_squares, measured.gradient_squares, 1e-3, 1e-7)
    assert found.table_updates == 3


@pytest.mark.parametrize("embeddings", ["null", "{optimizer: adagrad}"])
def test_four_devices_update_a_table_as_one_does(embeddings):
    settings = (f"embeddings={embeddings}", "optimizer={type: adagrad, clip_value: 0.003}")
    expected, measured = three_steps(*settings)
    with visible_devices(4):
        found, again = three_steps(*settings, "mesh.model=2", "train.microbatches=2")
        chunks = dict(RowShards(Layout(MeshConfig(model=2))).own_rows(found.params["embeddings"]))
    table = np.concatenate([chunks[start] for start in sorted(chunks)])
    rows = len(expected.params["embeddings"])
    np.testing.assert_allclose(table[:rows], expected.params["embeddings"], atol=1e-6)
    np.testing.assert_allclose(again.gradient_squares, measured.gradient_squares, rtol=1e-4)


def test_adafactor_is_refused_for_a_table_on_several_devices():
    experiment = experiment_with(*FEW_ROWS, "optimizer=adafactor", "embeddings=null")
    with visible_devices(2), pytest.raises(ConfigError, match="adafactor cannot update the table"):
        TrainStep(experiment, Layout(experiment.mesh))


def test_an_overflow_leaves_the_table_alone():
    settings = ("train.precision=float16", "embeddings.optimizer=adagrad")
    state, step = stepping(experiment_with(*FEW_ROWS, *settings, "train.initial_loss_scale=1e7"))
    before = np.array(state.params["embeddings"])
    state, measured = step(state, BATCH, 0.5)
    assert not np.isfinite(measured.gradient_squares).all()
    np.testing.assert_array_equal(state.params["embeddings"], before)
    np.testing.assert_array_equal(state.table_sums["embeddings"], np.float32(0.1))


@pytest.mark.parametrize("optimizer", ["adagrad", "adam"])
def test_nothing_in_a_step_is_as_large_as_a_table(optimizer):
    settings = (
        *("train.precision=float16", f"embeddings.optimizer={optimizer}", "train.microbatches=2"),
        "task.columns.lists={C1: {size: 3}}",
        *("optimizer.clip_global_norm=1", "ema.decay=0.9", "train.steps_per_dispatch=2"),
        *("optimizer.weight_decay=0.1", "task.table_rows=[100000000]"),
    )
    experiment = experiment_with(*settings)
    step = CompiledStep(TrainStep(experiment, Layout(experiment.mesh)))
    assert step.memory()["scratch"] < 10**6 < 10**9 < step.memory()["weights"]
    assert step._compiled.cost_analysis()["flops"] < 10**6


def test_the_first_values_do_not_depend_on_the_chunks(monkeypatch):
    experiment = experiment_with("task.table_rows=[40001]", "task.bins=0")
    train_step = TrainStep(experiment, Layout(experiment.mesh))
    whole = np.asarray(train_step.initial_state(0).params["embeddings"])
    monkeypatch.setattr(chunked, "CHUNK_BYTES", 100_000)
    np.testing.assert_array_equal(train_step.initial_state(0).params["embeddings"], whole)
    assert len(np.unique(whole, axis=0)) == 40001
    assert whole.std() == pytest.approx(0.3 * 0.8796, 0.02)  # Keras does not widen what it cuts.


def test_a_large_table_is_saved_in_chunks_and_resumes_exactly(tmp_path, monkeypatch, caplog):
    experiment = experiment_with("embeddings.optimizer=adam", "checkpoint.every=4")
    whole = seedbed.train(experiment, out=tmp_path / "whole")
    monkeypatch.setattr(chunked, "CHUNK_BYTES", 50_000)
    seedbed.train(experiment, out=tmp_path / "parts", stop_at=8)
    folder = tmp_path / "parts/checkpoints/8"
    assert json.loads((folder / "manifest.json").read_text())["format"] == 3
    files = [file for file in (folder / "shards").rglob("*") if file.is_file()]
    assert len(list((folder / "shards").iterdir())) > 2
    largest = max(files, key=lambda file: file.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:-1])

    run = seedbed.train(experiment, out=tmp_path / "parts")
    assert f"{largest.name} fails its checksum" in caplog.text
    assert saved_bytes(run.path) == saved_bytes(whole.path)
    assert run.evaluate() == whole.evaluate()
    exports = run.export(tmp_path / "a.safetensors"), whole.export(tmp_path / "b.safetensors")
    assert exports[0].stat().st_size == exports[1].stat().st_size
    started = seedbed.train(experiment, f"init.weights={run.path}", out=tmp_path / "new", stop_at=1)
    assert logged(started.path)[0]["loss"] != logged(run.path)[0]["loss"]


@pytest.mark.slow
def test_two_processes_with_sharded_tables_match_one(tmp_path):
    rows = [2_500_000, *[11] * 7]  # Odd in all, and more than one chunk.
    settings = (*TINY_DLRM, f"task.table_rows={rows}", "embeddings.optimizer=adagrad")
    settings += ("checkpoint.keep_steps=[6]", "train.microbatches=2")
    one = seedbed.train(*settings, out=tmp_path / "one").path
    shutil.rmtree(shutil.copytree(one, tmp_path / "two") / "checkpoints/12")
    result = run_cli("train", *settings, "--out", tmp_path / "two", "--processes", 2)
    assert "Resuming at step 6" in result.stderr
    assert logged(tmp_path / "two") == approximately(logged(one), 1e-4)
    expected, found = (open_store(x / "checkpoints").newest() for x in (one, tmp_path / "two"))
    large = [name for name, x in found.arrays.items() if isinstance(x, chunked.Chunked)]
    assert large == ["params/embeddings", "table_sums/embeddings"]
    for name, x in expected.arrays.items():
        np.testing.assert_allclose(np.asarray(found.arrays[name]), np.asarray(x), atol=1e-5)
