import numpy as np
import outside
import pytest
from support import TINY, logged, saved_bytes

import seedbed
from seedbed.optim.optimizers import Adam, Sgd
from seedbed.seeding import key_data
from seedbed.training.state import named_arrays
from seedbed.training.step import Learner

BATCH = {
    "item": np.array([2, 2, 4, 0]),
    "rating": np.array([1, 3, 5, 9], np.float32),
    "valid": np.array([True, True, True, False]),
    "id": np.arange(4),
}


def step_from_ones(optimizer):
    learner = Learner(outside.RatingConfig().build(), optimizer)
    state = learner.initial_state(0)._replace(params={"table": np.ones((7, 1), np.float32)})
    return learner.train_step(state, BATCH, key_data(0, ""), 0, 1.0)


def test_looked_up_rows_get_the_sum_of_their_gradients():
    state, log = step_from_ones(Sgd(momentum=0))
    assert log == {"loss": pytest.approx((0 + 4 + 16) / 3)}
    np.testing.assert_allclose(
        state.params["table"][:, 0], [1, 1, 1 + 4 / 3, 1, 1 + 8 / 3, 1, 1], 1e-6
    )


def test_an_l2_loss_is_reported_as_a_term():
    _, log = step_from_ones(Sgd(weight_decay=0.1, decay_mode="l2_loss"))
    expected = {"loss": 20 / 3 + 0.35, "loss/squared": 20 / 3, "loss/l2": 0.35}
    assert {name: float(value) for name, value in log.items()} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("optimizer", "slots"),
    [
        (Sgd(), ["trace/table"]),
        (Sgd(rate_in_momentum=True), ["trace/table"]),
        (Adam(), ["count", "mu/table", "nu/table"]),
    ],
)
def test_saved_names_are_stable(optimizer, slots):
    shapes = Learner(outside.RatingConfig().build(), optimizer).state_shapes()
    assert list(named_arrays(shapes)) == ["params/table", *(f"optimizer/{slot}" for slot in slots)]


BASE = (*TINY, "train.steps=3", "task.backbone.blocks=[1,1]", "schedule.warmup=0", "eval.sets={}")


@pytest.fixture(scope="module")
def baseline(tmp_path_factory, colours):
    return seedbed.train("digits", *BASE, data=colours, out=tmp_path_factory.mktemp("base")).path


@pytest.mark.parametrize(
    "override",
    [
        "seed=1",
        "task.dropout=0.5",
        "task.head_init.scale=2",
        "task.loss.label_smoothing=0",
        "task.class_weights={red: 3}",
        "task.classes=[red, green, blue]",
        "task.image.interpolation=bilinear",
        "task.image.mean=[0, 0, 0]",
        "task.augment.0.fill=reflect",
        "task.backbone.padding=same",
        "task.backbone.shortcut=max_pool",
        "task.backbone.activation=gelu",
        "task.backbone.stochastic_depth=0.5",
        "task.backbone.norm.momentum=0.5",
        "task.backbone.norm.epsilon=0.1",
        "task.backbone.init.distribution=uniform",
        "optimizer.decay_mode=decoupled",
        "optimizer.decay_scales=[]",
        "optimizer.rate_in_momentum=true",
        "schedule.first_step=1",
    ],
)
def test_a_setting_changes_the_run(override, baseline, colours, tmp_path):
    seedbed.train("digits", *BASE, override, data=colours, out=tmp_path)
    assert saved_bytes(tmp_path) != saved_bytes(baseline)


def test_the_stored_config_alone_repeats_the_run(baseline, tmp_path):
    seedbed.train(baseline / "config.yaml", "data.workers=3", out=tmp_path)
    assert (saved_bytes(tmp_path), logged(tmp_path)) == (saved_bytes(baseline), logged(baseline))
