"""Reads `trainer.optimizer_config.learning_rate` and `trainer.optimizer_config.warmup`."""

from collections.abc import Callable

from pydantic import PositiveFloat

from seedbed.importers.garden.parse import selected_type
from seedbed.importers.ledger import Section
from seedbed.importers.reasons import LABEL


def read_schedule(root: Section) -> None:
    """Translates the learning-rate schedule and its warm-up."""
    config = root["trainer.optimizer_config"]
    warmup = _read_warmup(config["warmup"])
    kind = selected_type(
        config["learning_rate"], "schedule.type", list(_READERS), "step_cosine_with_offset"
    )
    if config["learning_rate"].get("type") != kind:
        return
    rate = config["learning_rate"][kind]
    rate.inert(LABEL, "name")
    _READERS[kind](rate)
    if kind in ("cosine", "polynomial", "exponential"):
        rate.put("schedule.type", kind)
        if rate.copy("offset", "schedule.decay_start", int, 0) > warmup:
            rate.changed(
                "offset",
                "Before this step, upstream extrapolates the decay backwards. Seedbed keeps "
                "the rate constant.",
            )
    if root["trainer"].get("train_steps", int, 0) > 2**24:
        rate.put("schedule.float32_step", True)


def _read_warmup(warmup: Section) -> int:
    """Translates the warm-up, and returns its length in steps."""
    kind = selected_type(warmup, "schedule.warmup", (None, "linear", "polynomial"), "")
    if not kind:
        return 0
    section = warmup[kind]
    section.inert(LABEL, "name")
    if kind == "linear":
        section.copy("warmup_learning_rate", "schedule.warmup_from", float, 0)
    else:
        section.copy("power", "schedule.warmup_power", float, 1)
    return int(section.copy("warmup_steps", "schedule.warmup", int))


def _constant(rate: Section) -> None:
    rate.put("schedule.type", "constant")
    rate.copy("learning_rate", "schedule.learning_rate", float, 0.1)


def _stepwise(rate: Section) -> None:
    first, *later = rate.map("values", "schedule.factors", list[float]) or [0]
    if first <= 0:
        rate.unsupported(
            "values",
            "The first value must be above 0, because Seedbed stores the others as "
            "multiples of it.",
        )
    offset = rate.map("offset", "schedule.boundaries", int, 0)
    boundaries = [
        step + offset for step in rate.map("boundaries", "schedule.boundaries", list[int])
    ]
    rate.put("schedule.type", "stepwise")
    rate.put("schedule.learning_rate", first, "values")
    rate.put("schedule.factors", [_ratio(value, first or 1) for value in later], "values")
    rate.put("schedule.boundaries", boundaries, "boundaries")
    rate.put("schedule.boundary_keeps_old_rate", True)


def _cosine(rate: Section) -> None:
    rate.copy("initial_learning_rate", "schedule.learning_rate", float)
    rate.copy("decay_steps", "schedule.decay_length", int)
    rate.copy("alpha", "schedule.final_factor", float, 0.0)


def _polynomial(rate: Section) -> None:
    first = rate.copy("initial_learning_rate", "schedule.learning_rate", PositiveFloat)
    last = rate.map("end_learning_rate", "schedule.final_factor", float, 1e-4)
    rate.put("schedule.final_factor", _ratio(last, first), "end_learning_rate")
    rate.copy("decay_steps", "schedule.decay_length", int)
    rate.copy("power", "schedule.power", float, 1.0)
    rate.copy("cycle", "schedule.cycle", bool, False)


def _exponential(rate: Section) -> None:
    rate.copy("initial_learning_rate", "schedule.learning_rate", float)
    rate.copy("decay_steps", "schedule.decay_every", int)
    rate.copy("decay_rate", "schedule.decay_factor", float)
    rate.put("schedule.staircase", bool(rate.map("staircase", "schedule.staircase", bool | None)))


def _power(rate: Section) -> None:
    rate.put("schedule.type", "power")
    rate.copy("initial_learning_rate", "schedule.learning_rate", float)
    rate.copy("power", "schedule.power", float, -0.5)


def _power_linear(rate: Section) -> None:
    _power(rate)
    rate.copy("offset", "schedule.offset", int, 0)
    total = rate.map("total_decay_steps", "schedule.zero_at", int)
    share = 0.0
    if total:
        share = rate.map("linear_decay_fraction", "schedule.linear_share", float, 0.1)
    if share:
        rate.put("schedule.zero_at", total, "total_decay_steps")
        rate.put("schedule.linear_share", share, "linear_decay_fraction")
    else:
        rate.inert("There is no linear decay.", "total_decay_steps", "linear_decay_fraction")


def _power_with_offset(rate: Section) -> None:
    _power(rate)
    rate.copy("offset", "schedule.offset", int, 0)
    rate.copy("pre_offset_learning_rate", "schedule.max_rate", float, 1e6)


def _ratio(value: float, base: float) -> float:
    """Returns `value / base`, rounded to 12 digits to remove floating-point noise."""
    return float(f"{value / base:.12g}")


_READERS: dict[str, Callable[[Section], None]] = {
    "constant": _constant,
    "stepwise": _stepwise,
    "cosine": _cosine,
    "polynomial": _polynomial,
    "exponential": _exponential,
    "power": _power,
    "power_linear": _power_linear,
    "power_with_offset": _power_with_offset,
}
