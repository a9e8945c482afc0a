"""Reads `train.optimizer` and `train.lr_schedule_fn`."""

import math
from typing import Annotated, Any

import pydantic

from seedbed.importers.ledger import Ledger
from seedbed.importers.trax.bindings import Call

_SCHEDULE_ARGUMENTS = (
    *("constant", "warmup_steps", "decay_factor", "steps_per_decay", "steps_per_cycle"),
    *("second_constant", "second_constant_step"),
)
_DECAYS = ("rsqrt_decay", "rsqrt_normalized_decay", "cosine_decay", "decay_every", "two_constants")


def read_optimizer(ledger: Ledger) -> None:
    """Translates the optimizer, which must be Adam or Adafactor."""
    train = Call(ledger, "train")
    readers = {"Adam": _read_adam, "Adafactor": _read_adafactor}
    optimizer = train.follow("optimizer", "optimizer.type", readers, "Adafactor")
    # The loop counts its steps from 1, and the optimizer adds 1 again.
    conventions = {"type": optimizer.name.lower(), "first_update": 2}
    train.put("optimizer", conventions, "optimizer")
    optimizer.inert("The schedule replaces it at every step.", "learning_rate")
    if optimizer.copy("weight_decay_rate", "optimizer.weight_decay", float, 1e-5):
        optimizer.put("optimizer.decay_mode", "constant")
    readers[optimizer.name](optimizer)


def _read_adam(adam: Call) -> None:
    adam.copy("b1", "optimizer.beta1", float, 0.9)
    adam.copy("b2", "optimizer.beta2", float, 0.999)
    adam.copy("eps", "optimizer.epsilon", float, 1e-5)
    adam.copy("clip_grad_norm", "optimizer.clip_global_norm", float | None)


def _read_adafactor(call: Call) -> None:
    call.copy("factored", "optimizer.factored", bool, True)
    call.copy("decay_rate", "optimizer.decay_exponent", float, 0.8)
    call.copy("epsilon1", "optimizer.epsilon", float, 1e-16)
    call.require("weight_decay_n_steps", 0, feature="weight decay that decreases over time")
    call.require("momentum_in_bfloat16", False, feature="momentum in bfloat16")
    # Maps (switch, its default) to (argument, Seedbed setting, its default, value when off).
    switched: dict[tuple[str, bool], tuple[str, str, float, Any]] = {
        ("multiply_by_parameter_scale", True): ("epsilon2", "min_scale", 1e-3, None),
        ("do_clipping", True): ("clipping_threshold", "clip_rms", 1.0, None),
        ("do_momentum", False): ("beta1", "momentum", 0.0, 0.0),
    }
    for (switch, is_on), (name, target, default, off) in switched.items():
        if call.map(switch, f"optimizer.{target}", bool, is_on):
            call.copy(name, f"optimizer.{target}", float, default)
        else:
            call.inert(f"{switch} is false.", name)
            call.put(f"optimizer.{target}", off)


def read_schedule(ledger: Ledger) -> None:
    """Translates a `multifactor` learning-rate schedule with at most one decay."""
    call = Call(ledger, "train").follow(
        "lr_schedule_fn", "schedule", ["multifactor"], "multifactor"
    )
    call.inert("None of the factors reads it.", *_SCHEDULE_ARGUMENTS)
    stated = call.map("factors", "schedule", str, "constant * linear_warmup * rsqrt_decay")
    factors = [name.strip() for name in stated.split("*")]
    decays = [name for name in factors if name not in ("constant", "linear_warmup")]
    has_duplicates = len(set(factors)) < len(factors)
    if len(decays) > 1 or not set(decays) <= set(_DECAYS) or has_duplicates:
        note = f"Seedbed supports constant, linear_warmup and one of: {', '.join(_DECAYS)}."
        call.unsupported("factors", note)

    def constant() -> float:
        return call.map("constant", "schedule.learning_rate", float, 0.1)

    def warmup() -> int:
        return call.map(
            "warmup_steps", "schedule.warmup", Annotated[int, pydantic.Field(gt=0)], 400
        )

    rate = constant() if "constant" in factors else 1.0
    warmup_steps = warmup() if "linear_warmup" in factors else 0
    shape: dict[str, Any] = {"type": "constant"}
    match decays[:1]:
        case ["rsqrt_decay" | "rsqrt_normalized_decay" as name]:
            shape = {"type": "inverse_sqrt", "timescale": None if warmup_steps else warmup()}
            if name == "rsqrt_decay":
                rate /= math.sqrt(warmup())
        case ["cosine_decay"]:
            cycle = call.map("steps_per_cycle", "schedule.decay_length", int, 100_000)
            shape = {
                "type": "cosine",
                "decay_start": warmup(),
                "decay_length": cycle,
                "restart": True,
            }
        case ["decay_every"]:
            period = _step_after_warmup(
                call, warmup_steps, "steps_per_decay", "schedule.decay_every", 20_000
            )
            factor = call.map("decay_factor", "schedule.decay_factor", float, 0.5)
            shape = {"type": "exponential", "decay_start": 0, "staircase": True}
            shape |= {"decay_every": period, "decay_factor": factor}
        case ["two_constants"]:
            step = _step_after_warmup(
                call, warmup_steps, "second_constant_step", "schedule.boundaries", 10_000
            )
            second = call.map("second_constant", "schedule.factors", float, 0.01)
            shape = {
                "type": "stepwise",
                "boundaries": [step],
                "factors": [second / (constant() or 1)],
            }
            rate *= constant()
    call.put(
        "schedule",
        shape | {"learning_rate": rate, "warmup": warmup_steps, "first_step": 1},
        "factors",
    )
    call.copy("minimum", "schedule.min_rate", float, 0)


def _step_after_warmup(call: Call, warmup: int, name: str, target: str, default: int) -> int:
    step = call.map(name, target, int, default)
    if step <= warmup:
        call.unsupported(name, "Seedbed cannot lower the learning rate during the warm-up.")
    return int(step)
