import json

import jax
import numpy as np
import pytest
from support import garden, reference

from seedbed.config import Clock
from seedbed.optim.averaging import EmaConfig, averaged
from seedbed.optim.optimizers import Adam, AdamW, Sgd
from seedbed.optim.update import Updater

AXLEARN, GARDEN = reference("axlearn_sgd_trajectories"), reference("garden_optimizers")


def arrays(tree):
    return {name: np.array(values, np.float32) for name, values in tree.items()}


def assert_follows(optimizer, params, gradient_at, rates, expected, atol=1e-6):
    updater = Updater(optimizer, params)
    slots, update = updater.initial_slots(params), jax.jit(updater.__call__)
    for step, (rate, after) in enumerate(zip(rates, expected, strict=True)):
        params, slots, _ = update(params, slots, gradient_at(step, params), np.float32(rate))
        for name, values in after.items():
            np.testing.assert_allclose(params[name], values, rtol=1e-5, atol=atol, err_msg=name)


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


def imported(case):
    stated = [
        f"trainer.optimizer_config.{k}={json.dumps(case.get(k))}" for k in ("optimizer", "ema")
    ]
    constant = "trainer.optimizer_config={learning_rate: {type: constant}, warmup: {type: null}}"
    return garden(*stated, constant, "task.losses.l2_weight_decay=0").experiment


def as_our_head(tree):
    return arrays({name.replace("dense", "head"): values for name, values in tree.items()})


@pytest.mark.parametrize("name", GARDEN["cases"])
def test_model_garden(name):
    problem, case = GARDEN["problem"], GARDEN["cases"][name]
    curvature, target = as_our_head(problem["curvature"]), as_our_head(problem["target"])
    experiment, rates = imported(case), problem["learning_rate_per_step"]
    schedule, clock = experiment.schedule, experiment.clock()
    assert_follows(
        experiment.optimizer,
        as_our_head(problem["initial"]),
        lambda _, params: {k: curvature[k] * (w - target[k]) for k, w in params.items()},
        [schedule.replace(learning_rate=x).rate(step, clock) for step, x in enumerate(rates)],
        [as_our_head(step["params"]) for step in case["after_step"]],
        atol=5e-6,  # Keras takes 1 - 0.999 in float32.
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


def assert_averages(config, weights, expected):
    average = config.initial(arrays(weights[0]), {})
    for done, (now, after) in enumerate(zip(weights, expected, strict=True)):
        average = averaged(average, arrays(now), config.decay_at(done, Clock(100)))
        for name, values in after.items():
            np.testing.assert_allclose(average[name], values, rtol=2e-4, atol=1e-7)


@pytest.mark.parametrize("name", [name for name in GARDEN["cases"] if name.startswith("ema")])
def test_model_garden_ema(name):
    config, steps = imported(GARDEN["cases"][name]).ema, GARDEN["cases"][name]["after_step"]
    assert_averages(config, [step["params"] for step in steps], [step["average"] for step in steps])


@pytest.mark.parametrize(
    ("name", "decay", "mean_until"),
    [
        ("constant_0.9", 0.9, 0),
        ("constant_0.9999", 0.9999, 0),
        ("ema_schedule_decay_0.9_warmup_steps_3", 0.9, 3),
    ],
)
def test_axlearn_ema(name, decay, mean_until):
    stored = reference("axlearn_ema")
    assert_averages(
        EmaConfig(decay=decay, mean_until=mean_until, ramp=False, starts_from="zero"),
        [{"w": values} for values in stored["params_after_each_step"]],
        [{"w": values} for values in stored["cases"][name]["ema_after_each_step"]],
    )
