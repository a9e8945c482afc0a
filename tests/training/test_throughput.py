import time

import jax
import numpy as np
import outside
import pytest
from jax import lax

from seedbed.nn.ops.convolution import convolve_reference
from seedbed.training import throughput
from seedbed.training.flops import in_products


def test_a_row_holds_the_speeds_since_the_last():
    timer = throughput.ThroughputMeter()
    timer.add(1, 9.0, 9.0)
    timer.drain(8, 3000)
    timer.add(2, 1.0, 0.25)
    timer.add(3, 1.0, 0.25)
    assert timer.drain(8, 3000) == {
        "examples_per_second": 20,
        "flops_per_second": 7500,
        "input_wait": 0.25,
    }


@pytest.mark.parametrize(("waiting", "warnings"), [(0.2, 0), (0.3, 1)])
def test_lasting_waits_are_reported_once_and_the_first_is_excused(waiting, warnings, caplog):
    timer = throughput.ThroughputMeter()
    timer.add(1, 100.0, 99.0)
    for _ in range(100):
        timer.add(1, 1.0, waiting)
    assert caplog.text.count("Input is the limit") == warnings


def test_a_slow_source_shows_in_the_log(train, monkeypatch, caplog):
    read = outside._Ratings.read_batch
    monkeypatch.setattr(outside._Ratings, "read_batch", lambda *x: time.sleep(0.3) or read(*x))
    monkeypatch.setattr(throughput, "SECONDS_TO_JUDGE", 0.5)
    run = train("log.every=12", "data.workers=1")
    assert [x for x in run.metrics if x["split"] == "train"][-1]["input_wait"] > 0.5
    assert "data.workers" in caplog.text


def test_the_logged_flops_follow_from_the_examples(trained):
    last = [row for row in trained.metrics if row["split"] == "train"][-1]
    forward = 2 * 9 * (3 * 4 + 2 * 4 * 4) * 8 * 8
    assert 2.5 * forward < last["flops_per_second"] / last["examples_per_second"] < 3.1 * forward


def test_a_strided_convolution_and_each_of_its_gradients_count_alike_in_every_iteration():
    x, kernel = np.ones((2, 8, 8, 3), np.float32), np.ones((3, 3, 3, 5), np.float32)

    def total(x, kernel):
        return convolve_reference(x, kernel, (2, 2), ((1, 1), (1, 1))).sum()

    def seven(x, kernel):
        step = jax.value_and_grad(total, (0, 1))
        return lax.scan(lambda *_: (None, step(x, kernel)), None, length=7)

    forward = 2 * (2 * 4 * 4) * kernel.size
    assert in_products(jax.make_jaxpr(seven)(x, kernel).jaxpr) == 7 * 3 * forward
