import math

import numpy as np
import pytest
import toys
from support import reference, stepping

from seedbed.config import Clock
from seedbed.nn import BatchNorm, BatchNormConfig, Blueprint, Mode
from seedbed.optim.optimizers import Sgd
from seedbed.optim.update import squares
from seedbed.training.recovery import RecoveryConfig

BASELINES, GARDEN = reference("baselines_updates"), reference("garden_behaviour")


@pytest.mark.smoke
@pytest.mark.parametrize("name", BASELINES["cases"])
def test_uncertainty_baselines_accumulation_clipping_and_norms(name):
    stated = BASELINES["cases"][name]["config"]
    experiment = toys.experiment(
        toys.TwoLayers(softmax="loss" in stated),
        Sgd(clip_global_norm=stated.get("grad_clip_norm")),
        microbatches=stated.get("grad_accum_steps", 1),
    )
    initial = {k.replace("/", "_"): x for k, x in BASELINES["initial_params"].items()}
    state, step = stepping(experiment, **initial)
    for number, expected in enumerate(BASELINES["cases"][name]["steps"]):
        batch = {
            "x": np.reshape(BASELINES["images"][number], (4, 4)),
            "y": BASELINES["labels"][number],
        }
        state, measured = step(state, batch, BASELINES["lr_per_step"][number])
        found = {
            "training_loss": measured.terms["loss"],
            "returned_loss": measured.terms["loss"],
            "l2_grads": math.sqrt(measured.gradient_squares.sum()),
            "l2_params": math.sqrt(squares(state.params).sum()),
        }
        for key in found.keys() & expected["measurements"]:
            assert found[key] == pytest.approx(expected["measurements"][key], rel=1e-5), key
        for path, values in expected["params"].items():
            np.testing.assert_allclose(state.params[path.replace("/", "_")], values, 1e-5, 1e-6)


def test_model_gardens_dynamic_loss_scale():
    settings = {"precision": "float16", "loss_scale_growth": 2}
    state, step = stepping(toys.experiment(toys.Slope(), Sgd(momentum=0), **settings))
    for expected in GARDEN["loss_scale"]:
        batch = {"x": np.full(4, float(expected["unscaled_grad"]))}
        state, _ = step(state, batch, 0.1)
        assert state.loss_scale.scale == expected["scale"]
        assert state.params["w"] == pytest.approx(expected["w"])


@pytest.mark.parametrize("case", GARDEN["recovery"])
def test_model_garden_recovers_from_the_same_losses(case):
    config = RecoveryConfig(
        loss_bound=case["loss_upper_bound"], bound_from=case["recovery_begin_steps"]
    )
    for loss, outcome in zip(map(float, case["losses"]), case["outcomes"], strict=True):
        # Before its bound holds, upstream trains on from an infinite loss. Seedbed never does.
        expected = outcome != "continue" or math.isinf(loss)
        assert bool(config.fault_in(loss, case["global_step"], Clock(1000))) == expected


@pytest.mark.parametrize(("name", "unbiased"), [("plain_4d", True), ("synchronized_4d", False)])
def test_model_gardens_batch_norm(name, unbiased):
    stored = GARDEN["batch_norm"]
    config = BatchNormConfig(
        momentum=stored["momentum"], epsilon=stored["epsilon"], unbiased_moving_variance=unbiased
    )
    blueprint = Blueprint(lambda rngs: BatchNorm(1, config))
    norm, expected = blueprint.assemble(*blueprint.initial(0)), stored["cases"][name]
    x = np.float32(stored["values_of_one_channel"]).reshape(4, 1, 1, 1)
    np.testing.assert_allclose(norm(x, Mode(True, None, None)).ravel(), expected["output"], 1e-6)
    assert norm.mean[0] == pytest.approx(expected["moving_mean"])
    assert norm.variance[0] == pytest.approx(expected["moving_variance"])
