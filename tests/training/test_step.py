import numpy as np
import outside
import pytest
import toys
from support import TINY, approximately, logged, saved_bytes, stepping

import seedbed
from seedbed.checkpoints.state import named_arrays
from seedbed.devices.mesh import Layout
from seedbed.errors import ConfigError
from seedbed.optim.optimizers import Adam, Sgd
from seedbed.training.step import TrainStep

BATCH = {
    "item": np.array([2, 2, 4, 0]),
    "rating": np.array([1, 3, 5, 9], np.float32),
    "valid": np.array([True, True, True, False]),
}


def step_from_ones(optimizer, microbatches=1):
    train = {"steps": 1, "batch_size": 4, "microbatches": microbatches}
    task = outside.RatingConfig(noise=0)
    experiment = outside.ratings().replace(task=task, optimizer=optimizer, train=train)
    state, step = stepping(experiment, table=np.ones((7, 1)))
    return step(state, BATCH, 1.0)


@pytest.mark.parametrize("microbatches", [1, 2, 4])
def test_looked_up_rows_get_the_sum_of_their_gradients(microbatches):
    state, measured = step_from_ones(Sgd(momentum=0), microbatches)
    assert measured.terms == {"squared": pytest.approx((0 + 4 + 16) / 3)}
    np.testing.assert_allclose(
        state.params["table"][:, 0], [1, 1, 1 + 4 / 3, 1, 1 + 8 / 3, 1, 1], 1e-6
    )


def test_an_l2_loss_is_reported_as_a_term():
    _, measured = step_from_ones(Sgd(weight_decay=0.1, decay_mode="l2_loss"))
    assert measured.terms == pytest.approx({"squared": 20 / 3, "l2": 0.35})


@pytest.mark.parametrize(("mode", "untouched"), [("coupled", 0.9), ("l2_loss", 1 - 0.1 / 3.0)])
def test_only_an_l2_loss_is_clipped_with_the_gradient(mode, untouched):
    optimizer = Sgd(momentum=0, weight_decay=0.1, decay_mode=mode, clip_value=0.1 / 3)
    assert step_from_ones(optimizer)[0].params["table"][0, 0] == pytest.approx(untouched)


@pytest.mark.parametrize("counted_by", ["mask", "outputs"])
def test_microbatches_weigh_by_their_valid_targets(counted_by):
    rng = np.random.default_rng(0)
    mask = np.arange(30) < np.array([[1], [2], [9], [30]])
    batch = {"x": rng.normal(size=(4, 30)), "y": rng.normal(size=(4, 30)), "mask": mask}
    w = rng.normal(size=30)
    counted = mask & (batch["x"] * w > -0.5) if counted_by == "outputs" else mask
    errors = (batch["x"] * w - batch["y"]) * counted
    gradient = 2 * (errors * batch["x"]).sum(0) / counted.sum()
    norm = np.linalg.norm(gradient)
    for microbatches in (1, 2, 4):
        optimizer = Sgd(momentum=0, clip_global_norm=norm / 2, weight_decay=0.1)
        task = toys.Tokens(counted_by=counted_by)
        state, step = stepping(toys.experiment(task, optimizer, microbatches=microbatches), w=w)
        state, measured = step(state, batch, 1.0)
        assert measured.terms["tokens"] == pytest.approx((errors**2).sum() / counted.sum(), 1e-6)
        assert np.sqrt(measured.gradient_squares.sum()) == pytest.approx(norm, 1e-6)
        np.testing.assert_allclose(state.params["w"], 0.9 * w - gradient / 2, 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("optimizer", "slots"),
    [
        (Sgd(), ["trace/table"]),
        (Sgd(rate_in_momentum=True), ["trace/table"]),
        (Adam(), ["count", "mu/table", "nu/table"]),
    ],
)
def test_saved_names_are_stable(optimizer, slots):
    experiment = outside.ratings().replace(optimizer=optimizer)
    shapes = TrainStep(experiment, Layout(experiment.mesh)).state_shapes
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
        "optimizer.clip_value=0.01",
        "optimizer.clip_tensor_norm=0.01",
        "optimizer.clip_global_norm=0.01",
        "schedule.first_step=1",
        "task.backbone.norm.unbiased_moving_variance=true",
        "train.precision=bfloat16",
    ],
)
def test_a_setting_changes_the_run(override, baseline, colours, tmp_path):
    seedbed.train("digits", *BASE, override, data=colours, out=tmp_path)
    assert saved_bytes(tmp_path) != saved_bytes(baseline)


def test_the_stored_config_alone_repeats_the_run(baseline, tmp_path):
    seedbed.train(baseline / "config.yaml", "data.workers=3", out=tmp_path)
    assert (saved_bytes(tmp_path), logged(tmp_path)) == (saved_bytes(baseline), logged(baseline))


def weights(run):
    return {name: np.frombuffer(x, np.float32) for name, x in saved_bytes(run).items()}


def assert_same_weights(first, second):
    first, second = weights(first), weights(second)
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_allclose(first[name], second[name], 1e-3, 1e-5, err_msg=name)


RANDOM = (*BASE, "task.dropout=0.3", "task.backbone.stochastic_depth=0.3")


def test_microbatches_are_batch_norm_groups_and_nothing_else(colours, tmp_path):
    for name in ("train.microbatches=2", "task.backbone.norm.group_size=2", "seed=0"):
        seedbed.train("digits", *RANDOM, name, data=colours, out=tmp_path / name[:5])
    assert_same_weights(tmp_path / "train", tmp_path / "task.")
    with pytest.raises(AssertionError):
        assert_same_weights(tmp_path / "train", tmp_path / "seed=")


@pytest.mark.smoke
def test_rematerialisation_saves_memory_and_changes_no_result(colours, tmp_path):
    scratch = {}
    for remat in ("false", "true"):
        seedbed.train("digits", *RANDOM, f"train.remat={remat}", data=colours, out=tmp_path / remat)
        deep = seedbed.check("digits", "task.backbone.blocks=[8]", f"train.remat={remat}")
        scratch[remat] = deep.memory_bytes["scratch"]
    assert_same_weights(tmp_path / "false", tmp_path / "true")
    assert scratch["true"] < scratch["false"] / 2


def test_several_steps_a_dispatch_change_no_result(train):
    settings = ("train.steps=23", "log.every=5", "eval.every=7", "ema.decay=0.9")
    single, reported = train(*settings, out="single").path, []
    settings += ("train.steps_per_dispatch=4",)
    whole = train(*settings, out="whole", on_step=lambda x: reported.append(x.step)).path
    for stop_at in (3, 9, None):
        parts = train(*settings, stop_at=stop_at).path
    assert reported == list(range(1, 24))
    assert (logged(parts), saved_bytes(parts)) == (logged(whole), saved_bytes(whole))
    assert logged(whole) == approximately(logged(single), 1e-5)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.microbatches=3", "must divide the batch_size of 4"),
        ("task.backbone.norm.group_size=3", "does not divide the 4 examples"),
    ],
)
def test_unequal_parts_are_refused(override, message):
    with pytest.raises(ConfigError, match=message):
        seedbed.check("digits", *TINY, override)
