"""Lengths of training, stated in steps, in epochs or as a fraction of the run."""

import dataclasses
import functools
import re
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any, get_args

import pydantic
from pydantic.fields import FieldInfo

from seedbed.errors import ConfigError

_WITH_UNIT = re.compile(r"(\d{1,12}(?:\.\d{0,20})?|\.\d{1,20}) ?(step|epoch|%)s?", re.ASCII)


def _normalise(value: object) -> int | str:
    """Returns a number of steps, or a string in the form `5 epochs` or `10%`."""
    if isinstance(value, float) and 0 < value < 1:
        percent = f"{value * 100:.12f}".rstrip("0").rstrip(".")
        return f"{percent}%"
    if isinstance(value, float) and value == 1:
        raise ValueError("1.0 is ambiguous. Write 1 for one step, or 100% for the whole run.")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = f"{value} steps" if type(value) is int else " ".join(str(value).lower().split())
    match = _WITH_UNIT.fullmatch(text)
    if not match or (match[2] == "step" and Fraction(match[1]).denominator != 1):
        raise ValueError(f"{value!r} is not a length. Write steps (500), '5 epochs' or '10%'.")
    amount, unit = match.groups()
    if unit == "step":
        return int(Fraction(amount))
    if unit == "%":
        return f"{amount}%"
    return "1 epoch" if amount == "1" else f"{amount} epochs"


def _amount(duration: int | str) -> Fraction:
    return Fraction(str(duration).rstrip("% epochs"))


def _refuse_zero(duration: int | str) -> int | str:
    if _amount(duration) == 0:
        raise ValueError("must be longer than 0.")
    return duration


Duration = Annotated[int | str, pydantic.BeforeValidator(_normalise)]
"""Steps (`500`), epochs (`5 epochs`) or a fraction of the run (`10%` or `0.1`)."""

Interval = Annotated[Duration, pydantic.AfterValidator(_refuse_zero)]
"""A duration that is longer than 0."""


def holds_durations(field: FieldInfo) -> bool:
    """Returns whether a field's type is a `Duration`, or contains one."""

    def mentions(annotation: Any) -> bool:
        is_validator = getattr(annotation, "func", None) is _normalise
        return is_validator or any(map(mentions, get_args(annotation)))

    return any(map(mentions, (field.annotation, *field.metadata)))


def scaled(duration: int | str, old: "Clock", new: "Clock") -> int | str:
    """Rescales a duration so that it covers the same fraction of a run of another length."""
    if isinstance(duration, int):
        return max(round(duration * new.total_steps / old.total_steps), min(duration, 1))
    if duration.endswith("%"):
        return duration
    ratio = Fraction(new.total_steps * old.steps("1 epoch"), old.total_steps * new.steps("1 epoch"))
    if ratio == 1:
        return duration
    digits = format(Decimal(f"{float(_amount(duration) * ratio):.6g}"), "f")
    return _normalise(f"{digits} epochs")


@dataclasses.dataclass(frozen=True)
class Clock:
    """Turns durations into steps, for one run."""

    total_steps: int
    steps_per_epoch: int | None = None
    """It is None when the size of the training split is not known."""

    @functools.lru_cache(maxsize=256)  # noqa: B019 (a clock is two numbers, and each step asks)
    def steps(self, duration: int | str) -> int:
        """Converts a duration to the nearest number of steps.

        A positive duration never becomes 0.
        """
        if isinstance(duration, int):
            return duration
        if duration.endswith("%"):
            exact = _amount(duration) * self.total_steps / 100
        elif self.steps_per_epoch is None:
            raise ConfigError(
                f"'{duration}' needs the size of the training split. "
                "Give --data PATH, or set data.train_examples."
            )
        else:
            exact = _amount(duration) * self.steps_per_epoch
        return max(round(exact), 1 if exact else 0)

    def is_due(self, interval: int | str | None, step: int) -> bool:
        """Returns whether something that happens every `interval` happens at this step."""
        return interval is not None and step % self.steps(interval) == 0
