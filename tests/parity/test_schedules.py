import numpy as np
import pytest
from support import reference

from seedbed.config import Clock
from seedbed.optim import Schedule
from seedbed.optim.schedules import Cosine, InverseSqrt
from seedbed.resolve import load_config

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


def from_garden(case):
    """None for the shapes that Seedbed has no schedule for."""
    kind = case["learning_rate"]["type"]
    stated, warmup = case["learning_rate"][kind], case["warmup"]
    base = stated.get("initial_learning_rate") or stated.get("learning_rate")
    settings = {"decay_start": stated.get("offset"), "decay_length": stated.get("decay_steps")}
    if warmup["type"] == "polynomial" or stated.get("cycle"):
        return None
    if kind == "constant":
        settings = {}
    elif kind == "cosine":
        settings["final_factor"] = stated["alpha"]
    elif kind == "polynomial":
        settings |= {"power": stated["power"], "final_factor": stated["end_learning_rate"] / base}
    elif kind == "exponential":
        settings["decay_every"] = settings.pop("decay_length")
        settings |= {"decay_factor": stated["decay_rate"], "staircase": bool(stated["staircase"])}
    elif kind == "stepwise" and case["train_steps"] < 2**24:  # Past it, upstream rounds the step.
        base, *values = stated["values"]
        settings = {"boundaries": stated["boundaries"], "boundary_keeps_old_rate": True}
        settings["factors"] = [value / base for value in values]
    elif kind == "power":
        kind, settings = "inverse_sqrt", {"timescale": 1}
    else:
        return None
    if linear := warmup.get("linear"):
        settings |= {
            "warmup": linear["warmup_steps"],
            "warmup_from": linear["warmup_learning_rate"],
        }
    return Schedule.model_validate({"type": kind, "learning_rate": base, **settings})


@pytest.mark.parametrize("name", [name for name, case in GARDEN.items() if from_garden(case)])
def test_model_garden(name):
    case = GARDEN[name]
    assert_rates(from_garden(case), Clock(case["train_steps"]), case["steps"], case["values"])
