"""Reads `train.lr_schedule_fn`."""

import math
from typing import Any

import pydantic

from seedbed.importers.ledger import Ledger
from seedbed.importers.trax.bindings import Call, configured
from seedbed.importers.trax.choosing import choose, is_complete
from seedbed.importers.trax.optimizer import LEARNING_RATES, optimizer_of
from seedbed.importers.trax.trainer import first_step

_SCHEDULE_ARGUMENTS = (
    *("constant", "warmup_steps", "decay_factor", "steps_per_decay", "steps_per_cycle"),
    *("second_constant", "second_constant_step"),
)
_DECAYS = ("rsqrt_decay", "rsqrt_normalized_decay", "cosine_decay", "decay_every", "two_constants")


def read_schedule(ledger: Ledger) -> None:
    """Translates the schedule, or the optimizer's own rate if the file's trainer had none."""
    readers = {
        "multifactor": _read_multifactor,
        "constant": _read_constant,
        "warmup": _read_warmup,
        "warmup_and_rsqrt_decay": _read_warmup,
    }
    optimizer = optimizer_of(ledger)
    task = Call(ledger, "TrainTask")
    has_schedule = "train.lr_schedule_fn" in ledger.entries or configured(ledger, readers)
    # Trax's own dump lists a task's lr_schedule only if Python gave it none.
    states_a_rate = (
        task.stated("lr_schedule") if task.stated() else optimizer.stated("learning_rate")
    )
    task.require("lr_schedule", None, feature="schedule here; use train.lr_schedule_fn instead")
    if states_a_rate and not (has_schedule or is_complete(ledger)):
        optimizer.put("schedule", {"type": "constant"})
        default = LEARNING_RATES[optimizer.name]
        optimizer.copy("learning_rate", "schedule.learning_rate", float, default)
        return
    optimizer.inert("The schedule replaces it at every step.", "learning_rate")
    schedule = choose(ledger, "lr_schedule_fn", "schedule", readers, "multifactor")
    readers[schedule.name](schedule)
    schedule.put("schedule.first_step", first_step(ledger))


def _read_constant(call: Call) -> None:
    call.put("schedule", {"type": "constant"})
    call.copy("value", "schedule.learning_rate", float)


def _read_warmup(call: Call) -> None:
    """Translates the two schedules that reach their peak one step after `n_warmup_steps`."""
    call.put("schedule", {"type": "constant" if call.name == "warmup" else "inverse_sqrt"})
    call.copy("max_value", "schedule.learning_rate", float)
    steps = call.map("n_warmup_steps", "schedule.warmup", int)
    call.put("schedule.warmup", steps + 1, "n_warmup_steps")


def _read_multifactor(call: Call) -> None:
    """Translates a product of factors with at most one decay."""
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
        return call.map("warmup_steps", "schedule.warmup", pydantic.PositiveInt, 400)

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
    call.put("schedule", shape | {"learning_rate": rate, "warmup": warmup_steps}, "factors")
    call.copy("minimum", "schedule.min_rate", float, 0)


def _step_after_warmup(call: Call, warmup: int, name: str, target: str, default: int) -> int:
    step = call.map(name, target, int, default)
    if step <= warmup:
        call.unsupported(name, "Seedbed cannot lower the learning rate during the warm-up.")
    return int(step)
