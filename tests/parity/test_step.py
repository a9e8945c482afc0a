import math

import numpy as np
import pytest
import toys
from support import reference, stepping

from seedbed.config import Clock
from seedbed.experiment.recovery import RecoveryConfig
from seedbed.nn import BatchNorm, BatchNormConfig, Blueprint, Mode
from seedbed.optim.norms import squares
from seedbed.optim.optimizers import Sgd

BASELINES, GARDEN = reference("baselines_updates"), reference("garden_behaviour")


def ours(name):
    return name if name.startswith(("head", ".*")) else f"backbone/{name}"


def baselines_experiment(case, microbatches):
    stated, indices = case["config"], case["config"].get("label_indices")
    is_softmax = "loss" in stated
    task = {
        "type": "classification",
        "backbone": "toys:OneLayer",
        "num_classes": 4,
        "label_indices": indices,
        "multi_label": not is_softmax,
        "loss": "softmax_cross_entropy" if is_softmax else "sigmoid_cross_entropy",
        "image": {"size": 2, "mean": [0] * 3, "std": [1 / 255] * 3},
    }
    optimizer = {
        "type": {"Adam": "adamw", "Momentum": "sgd"}[case["optimizer"]],
        "weight_decay": case["optimizer_args"].get("weight_decay", 0),
        "clip_global_norm": stated.get("grad_clip_norm"),
    }
    if rules := stated.get("weight_decay"):
        if isinstance(rules, list):
            rules = [{"pattern": ours(pattern), "rate": rate} for pattern, rate in rules]
        decouple = stated.get("weight_decay_decouple", False)
        optimizer["decay_after_update"] = {"rules": rules, "decouple": decouple}
    experiment = toys.experiment(task, optimizer, microbatches=microbatches)
    schedule = experiment.schedule.replace(learning_rate=BASELINES["lr_base"])
    return experiment.replace(schedule=schedule)


@pytest.mark.smoke
@pytest.mark.parametrize(
    ("name", "microbatches"),
    [
        *((k, x["config"].get("grad_accum_steps", 1)) for k, x in BASELINES["cases"].items()),
        ("label_indices", 2),  # Upstream raises, when it accumulates and logs the precision.
    ],
)
def test_uncertainty_baselines_updates(name, microbatches):
    case = BASELINES["cases"][name]
    experiment = baselines_experiment(case, microbatches)
    initial = {ours(path): x for path, x in BASELINES["initial_params"].items()}
    state, step = stepping(experiment, **initial)
    for number, expected in enumerate(case["steps"]):
        labels = np.array(BASELINES["labels"][number])[:, case.get("label_columns_fed", slice(4))]
        batch = {
            "image": np.repeat(BASELINES["images"][number], 3, -1),
            "label": labels if experiment.task.multi_label else labels.argmax(1),
        }
        state, measured = step(state, batch, BASELINES["lr_per_step"][number])
        found = {
            "training_loss": measured.terms["classification"],
            "returned_loss": measured.terms["classification"],
            "training_prec@1": measured.scores["precision_at_1"].compute(),
            "learning_rate": BASELINES["lr_per_step"][number],
            "l2_grads": math.sqrt(measured.gradient_squares.sum()),
            "l2_params": math.sqrt(squares(state.params).sum()),
        }
        for key, value in expected["measurements"].items():
            assert found[key] == pytest.approx(value, rel=1e-5), key
        for path, values in expected["params"].items():
            np.testing.assert_allclose(state.params[ours(path)], values, 1e-5, 1e-6)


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
        assert bool(config.divergence_in(loss, case["global_step"], Clock(1000))) == expected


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
