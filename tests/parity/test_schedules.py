import json

import numpy as np
import pytest
from support import garden, reference

import seedbed
from seedbed.config import Clock
from seedbed.optim.schedules import Cosine, InverseSqrt, Polynomial
from seedbed.resolve.experiment import load_config

AXLEARN, GARDEN = reference("axlearn_lr_schedule"), reference("garden_schedules")["schedules"]


def assert_rates(schedule, clock, steps, expected):
    found = [schedule.rate(step, clock) for step in steps]
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1.25e-7 * max(expected))


@pytest.mark.smoke
def test_the_resnet50_recipe_has_axlearns_rates():
    experiment, seed = load_config("resnet50_imagenet"), AXLEARN["seed"]
    schedule, clock = experiment.schedule, experiment.clock()
    assert clock.total_steps == seed["args"]["max_step"]
    assert_rates(schedule, clock, seed["steps"], seed["lr"])
    assert_rates(schedule, clock, range(4), AXLEARN["lr_applied_by_first_four_updates"])


def test_axlearn_cosine_with_a_floor():
    small = AXLEARN["small"]
    schedule = Cosine(learning_rate=1, warmup=4, warmup_from=0.1, final_factor=0.2)
    assert_rates(schedule, Clock(12), small["steps"], small["lr"])


def test_trax_inverse_square_root():
    seed = reference("trax_lr_schedule")["seed"]
    schedule = InverseSqrt(learning_rate=0.03125 / 8000**0.5, warmup=8000, first_step=1)
    assert_rates(schedule, Clock(500_000), [step - 1 for step in seed["steps"][1:]], seed["lr"][1:])


@pytest.mark.parametrize("name", GARDEN)
def test_model_garden(name):
    case = GARDEN[name]
    stated = [
        f"trainer.optimizer_config.{k}={json.dumps(case[k])}" for k in ("learning_rate", "warmup")
    ]
    experiment = garden(*stated, f"trainer.train_steps={case['train_steps']}").experiment
    assert_rates(experiment.schedule, experiment.clock(), case["steps"], case["values"])


@pytest.mark.parametrize("name", [x for x in seedbed.list_recipes() if f"seed002_{x}" in GARDEN])
def test_the_detection_recipes_have_the_seeds_rates(name):
    case, experiment = GARDEN[f"seed002_{name}"], load_config(name)
    # YOLO's warm-up comes out as 0 steps there, which the recipe mends.
    schedule = experiment.schedule.replace(warmup=0) if "yolo" in name else experiment.schedule
    assert experiment.clock().total_steps == case["train_steps"]
    assert_rates(schedule, experiment.clock(), case["steps"], case["values"])


@pytest.mark.parametrize("case", reference("garden_schedules")["ranking"].values())
def test_model_gardens_schedule_for_embeddings(case):
    stated = case["args"]
    schedule = Polynomial(
        learning_rate=stated["learning_rate"] * stated["batch_size"] / 2048,
        warmup=stated["warmup_steps"],
        decay_start=stated["decay_start_steps"],
        decay_length=stated["decay_steps"],
        power=stated["decay_exp"],
        final_factor=0 if stated["warmup_steps"] else 1,  # No warm-up means no decay, upstream.
        min_rate=0.01,
    )
    assert_rates(schedule, Clock(10**6), case["steps"], case["values"])


def test_the_darknet53_recipe_has_model_gardens_rates():
    experiment, case = load_config("darknet53_imagenet"), GARDEN["seed001_darknet53"]
    assert_rates(experiment.schedule, experiment.clock(), case["steps"], case["values"])
