import re

import jax
import numpy as np
import pytest
import toys
from support import TINY, logged, saved_bytes, status, stepping

import seedbed
from seedbed.devices.mesh import Layout
from seedbed.errors import RunError
from seedbed.optim.optimizers import Sgd
from seedbed.resolve.experiment import load_config
from seedbed.seeding import key_data
from seedbed.training.dispatch import batch_shapes
from seedbed.training.step import StepInputs, TrainStep


@pytest.mark.parametrize("loss_scale", ["null", "dynamic", "128", "256"])
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_each_precision_with_each_loss_scale(train, caplog, precision, loss_scale):
    settings = (f"train.precision={precision}", f"train.loss_scale={loss_scale}")
    run = train(*settings, "train.steps=5", "data.train.odd={}")
    last = logged(run.path, "train")[-1]
    is_scaled = precision == "float16" and loss_scale != "null"
    assert (last["step"], last["loss"] > 0, "loss_scale" in last) == (5, True, is_scaled)
    if is_scaled and loss_scale != "dynamic":
        assert last["loss_scale"] == int(loss_scale)
    assert ("without loss scaling" in caplog.text) == (precision == "float16" and not is_scaled)
    is_inert = precision != "float16" and loss_scale.isdigit()
    assert ("train.loss_scale has no effect" in caplog.text) == is_inert
    assert run.model.table.dtype == np.float32


@pytest.mark.parametrize(("loss_scale", "kept"), [(None, 0), (1024, 1), ("dynamic", 1)])
def test_scaling_keeps_a_gradient_that_float16_would_lose(loss_scale, kept):
    settings = {"precision": "float16", "loss_scale": loss_scale}
    state, step = stepping(toys.experiment(toys.Slope(), Sgd(momentum=0), **settings))
    _, measured = step(state, {"x": np.full(4, 2.0**-24)}, 1)
    assert np.sqrt(measured.gradient_squares[0]) == kept * 2.0**-24


@pytest.mark.parametrize("backbone", [TINY[0], "task.backbone=outside:StockNet"])
@pytest.mark.parametrize(("precision", "spelt"), [("bfloat16", "bf16"), ("float16", "f16")])
def test_every_product_of_a_step_is_in_half_precision(backbone, precision, spelt):
    experiment = load_config(
        "digits", [backbone, f"train.precision={precision}", "task.num_classes=3"]
    )
    train_step = TrainStep(experiment, Layout(experiment.mesh))
    inputs = (
        train_step.state_shapes,
        batch_shapes(train_step.task, 32),
        key_data(0, ""),
        StepInputs(0, 0.0),
    )
    traced = str(jax.make_jaxpr(train_step.step)(*inputs))
    assert set(re.findall(r":(\w+)\[[^\]]*\] = (?:dot|conv)_general", traced)) == {spelt}


def test_evaluation_has_a_precision_of_its_own(trained):
    full, half = (
        seedbed.evaluate(trained.path, f"eval.precision={name}", split="test")[0]["loss"]
        for name in ("float32", "bfloat16")
    )
    assert half != full
    assert half == pytest.approx(full, rel=0.03)


OVERFLOWING = ("train.precision=float16", "train.initial_loss_scale=1024", "ema.decay=0.5")


@pytest.mark.parametrize("rating", ["1000", "inf"])
def test_an_overflow_is_skipped_and_counted_across_a_restart(train, caplog, rating):
    settings = (*OVERFLOWING, f"data.train.odd={{11: {rating}}}", "train.steps=5")
    whole = train(*settings, out="whole").path
    rows = logged(whole, "train")
    (overflow,) = (row["step"] for row in rows if row["l2_grads"] is None)
    assert 1 < overflow < 5
    assert f"Step {overflow} overflowed at loss scale 1024" in caplog.text
    assert (rows[-1]["overflows"], rows[-1]["loss_scale"]) == (1, 512)

    before, after = (
        saved_bytes(train(*settings, stop_at=n).path) for n in (overflow - 1, overflow)
    )
    assert {name for name in before if before[name] != after[name]} == {
        "loss_scale/scale",
        "loss_scale/good_steps",
    }
    run = train(*settings).path
    assert (logged(run), saved_bytes(run)) == (logged(whole), saved_bytes(whole))


def test_lasting_overflow_stops_the_run_although_it_restarts(train, tmp_path):
    settings = (*OVERFLOWING, "data.train={type: outside:Ratings, rows: 1, odd: {0: nan}}")
    train(*settings, "train.steps=100", stop_at=40)
    with pytest.raises(RunError, match="overflowed 64 times in a row, last in step 64"):
        train(*settings, "train.steps=100")
    assert status(tmp_path / "run")["state"] == "failed"
