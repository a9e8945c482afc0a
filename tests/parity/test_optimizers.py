import jax
import numpy as np
import pytest
from flax import nnx
from support import reference

from seedbed.nn import Constant, parameter
from seedbed.optim.optimizers import Adam, AdamW, Sgd
from seedbed.training.state import TrainState
from seedbed.training.step import Learner

AXLEARN, GARDEN = reference("axlearn_sgd_trajectories"), reference("garden_sgd")


def arrays(tree):
    return {name: np.array(values, np.float32) for name, values in tree.items()}


class Weights(nnx.Module):
    def __init__(self, params):
        for name, values in params.items():
            setattr(self, name, parameter(values.shape, Constant(0)))


def assert_follows(optimizer, params, gradient_at, rates, expected):
    task = type("Task", (), {"build_model": staticmethod(lambda rngs: Weights(params))})
    learner = Learner(task, optimizer)
    state = learner.initial_state(0)._replace(params=params)
    for step, (rate, after) in enumerate(zip(rates, expected, strict=True)):
        gradients = gradient_at(step, state.params)
        params, slots = jax.jit(learner.update)(state, gradients, np.float32(rate))
        state = TrainState(params, {}, slots)
        for name, values in after.items():
            np.testing.assert_allclose(params[name], values, rtol=1e-5, atol=1e-6, err_msg=name)


@pytest.mark.smoke
@pytest.mark.parametrize("name", AXLEARN["cases"])
def test_axlearn_sgd(name):
    case = AXLEARN["cases"][name]
    rules = [*case["scale_by_path"], (".*", case["default_scale"])]
    for mode in ["decoupled"] if case["decouple_weight_decay"] else ["coupled", "l2_loss"]:
        optimizer = Sgd(
            momentum=case["momentum"],
            weight_decay=case["weight_decay"],
            decay_mode=mode,
            decay_scales=[{"pattern": pattern, "scale": scale} for pattern, scale in rules],
        )
        assert_follows(
            optimizer,
            arrays(AXLEARN["initial_params"]),
            lambda step, _: arrays(AXLEARN["gradients"][step]),
            AXLEARN["lr_per_step"],
            case["params_after_each_step"],
        )


@pytest.mark.parametrize("name", GARDEN["cases"])
def test_model_garden_sgd(name):
    problem, case = GARDEN["problem"], GARDEN["cases"][name]
    curvature, target = arrays(problem["curvature"]), arrays(problem["target"])
    stated = case["optimizer"]["sgd"]
    assert_follows(
        Sgd(momentum=stated["momentum"], nesterov=stated["nesterov"], rate_in_momentum=True),
        arrays(problem["initial"]),
        lambda _, params: {k: curvature[k] * (w - target[k]) for k, w in params.items()},
        problem["learning_rate_per_step"],
        [step["params"] for step in case["after_step"]],
    )


@pytest.mark.parametrize(
    ("name", "optimizer"),
    [
        ("nesterov", Sgd(nesterov=True, weight_decay=0.1)),
        ("adam", Adam(beta1=0.8, beta2=0.95, epsilon=1e-3, weight_decay=0.1)),
        ("adamw", AdamW(beta1=0.8, beta2=0.95, epsilon=1e-3, weight_decay=0.1)),
    ],
)
def test_pytorch(name, optimizer):
    stored = reference("pytorch")["optimizers"]
    assert_follows(
        optimizer,
        arrays({"w": stored["start"]}),
        lambda step, _: arrays({"w": stored["gradients"][step]}),
        stored["rates"],
        [{"w": values} for values in stored[name]],
    )
