"""Reads AXLearn's schedules of the learning rate."""

import math

import pydantic

from seedbed.importers.axlearn.sections import class_of, expect
from seedbed.importers.ledger import Section

_RATE = "schedule.learning_rate"


def read_schedule(rate: Section, factor: float = 1) -> None:
    """Translates a schedule or a number. The learning rate is `factor` times its value."""
    if rate.get("") is not None or not class_of(rate):
        rate.inert("An override has replaced it with a number.")
        rate.put("schedule.type", "constant")
        rate.put(_RATE, factor * rate.map("", _RATE, float))
        return
    readers = {
        "cosine_with_linear_warmup": _read_cosine,
        "constant_with_linear_warmup": _read_constant,
        "adafactor": _read_inverse_sqrt,
    }
    kind = expect(rate, *readers, target="schedule.type")
    if kind == class_of(rate):
        readers[kind](rate, factor)
    else:
        rate.unsupported("", f"Seedbed does not read the schedule {class_of(rate)}.")


def _read_constant(rate: Section, factor: float) -> None:
    rate.put("schedule.type", "constant")
    _read_warmup(rate, factor)


def _read_cosine(rate: Section, factor: float) -> None:
    rate.put("schedule.type", "cosine")
    start = _read_warmup(rate, factor)
    rate.copy("alpha", "schedule.final_factor", float, 0.0)
    decay_start = rate.map("decay_begin_step", "schedule.decay_start", int | None) or 0
    if decay_start > start:
        start = decay_start
        rate.put("schedule.decay_start", start)
    length = rate.map("max_step", "schedule.decay_length", int) - start
    rate.put("schedule.decay_length", length, "max_step")


def _read_warmup(rate: Section, factor: float) -> int:
    """Returns the length of the warm-up."""
    rate.put(_RATE, factor * rate.map("peak_lr", _RATE, float), "peak_lr")
    first = rate.map("begin_value", "schedule.warmup_from", float, 0.0)
    rate.put("schedule.warmup_from", factor * first, "begin_value")
    length: int = rate.copy("warmup_steps", "schedule.warmup", int, 500)
    return length


def _read_inverse_sqrt(rate: Section, factor: float) -> None:
    rate.put("schedule.type", "inverse_sqrt")
    rate.require("decay_power", -0.5)
    rate.require("step_offset", 0)
    warmup = rate.copy("warmup_steps", "schedule.warmup", pydantic.PositiveInt, 10_000)
    rate.put(_RATE, factor * rate.map("scale", _RATE, float, 1.0) / math.sqrt(warmup), "scale")
