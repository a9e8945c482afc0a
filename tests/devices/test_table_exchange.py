"""Tables that are spread over devices, against NumPy on the whole table."""

import functools

import jax
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import visible_devices

from seedbed import chunked
from seedbed.devices.exchange import NO_ROW, capacity
from seedbed.devices.hosts import Hosts
from seedbed.devices.mesh import Layout, MeshConfig
from seedbed.devices.program import Program
from seedbed.devices.tables import RowGradient, RowShards
from seedbed.optim.sparse import EmbeddingsConfig, TableState

ROWS, IDS = 4001, 803
TABLE = np.random.default_rng(0).normal(size=(ROWS, 3)).astype(np.float32)


@functools.cache
def compiled(devices, model, hosts=1):
    with visible_devices(devices):
        shards = RowShards(Layout(MeshConfig(model=model), Hosts(0, hosts)))

    def step(table, sums, ids, values):
        rows = shards.summed(table, RowGradient(ids, values))
        adagrad = EmbeddingsConfig(optimizer="adagrad")
        updated = adagrad.update(TableState(table, sums), rows, 0.5, None, shards)[:2]
        return shards.take(table, ids), rows, shards.dense(table, RowGradient(ids, values)), updated

    return shards, jax.jit(step)


def on_host(shards, table):
    chunks = dict(shards.own_rows(table))
    return np.concatenate([chunks[start] for start in sorted(chunks)])


@pytest.mark.parametrize(("devices", "model", "hosts"), [(3, 1, 1), (4, 2, 1), (4, 1, 2)])
@settings(max_examples=12, deadline=None)
@given(st.integers(0, 99), st.sampled_from([1, 12]), st.integers(1, ROWS), st.booleans())
@example(seed=0, stride=12, span=ROWS, in_order=False)
@example(seed=0, stride=12, span=ROWS, in_order=True)
@example(seed=0, stride=1, span=1, in_order=False)
def test_no_id_is_dropped_however_skewed(devices, model, hosts, seed, stride, span, in_order):
    rng = np.random.default_rng(seed)
    # With a stride of 12, every row has the same owner.
    ids = rng.choice(np.arange(0, span, stride, dtype=np.int32), IDS)
    if (stride, span, in_order) == (12, ROWS, False):
        own = ids[: IDS // devices]
        assert len(set(own)) > capacity(len(own), devices)  # So one round is not enough.
    ids = np.sort(ids) if in_order else ids
    values = rng.integers(-9, 9, (IDS, 3)).astype(np.float32)  # Their sums are exact.
    gradient = np.zeros_like(TABLE)
    np.add.at(gradient, ids, values)

    shards, step = compiled(devices, model, hosts)
    taken, rows, dense, (table, sums) = step(
        shards.place(TABLE), shards.place(np.ones_like(TABLE)), ids, values
    )
    np.testing.assert_array_equal(taken, TABLE[ids])
    found_ids, found = map(np.asarray, rows)
    is_row = found_ids != NO_ROW
    assert sorted(found_ids[is_row]) == sorted(set(ids))
    np.testing.assert_array_equal(found[is_row], gradient[found_ids[is_row]])
    assert not found[~is_row].any()
    np.testing.assert_array_equal(on_host(shards, dense)[:ROWS], gradient)
    np.testing.assert_array_equal(on_host(shards, sums)[:ROWS], 1 + gradient**2)
    expected = TABLE - 0.5 * gradient / np.sqrt(1 + gradient**2)
    np.testing.assert_allclose(on_host(shards, table)[:ROWS], expected, atol=1e-6)


def test_cpu_processes_exchange_nothing_in_a_loop():
    shards, step = compiled(4, 1, 2)
    table, ids = shards.padded(TABLE), np.zeros(IDS, np.int32)
    program = Program(step.lower(table, table, ids, TABLE[ids]).compile().as_text())
    assert program.collectives
    assert not [each for each in program.collectives if "while" in each.source]


def test_neighbouring_rows_are_on_different_devices_and_come_back_in_order(monkeypatch):
    monkeypatch.setattr(chunked, "CHUNK_BYTES", 1000)
    shards, _ = compiled(4, 2)
    rows = np.arange(1, 1002, dtype=np.float32)[:, None] * np.ones(5, np.float32)
    table = shards.place(rows)
    for number, shard in enumerate(table.addressable_shards):
        assert set(np.asarray(shard.data)[:, 0]) - {0} == set(rows[number::4, 0])
    padded = np.pad(rows, [(0, 7), (0, 0)])
    np.testing.assert_array_equal(on_host(shards, table), padded)
