"""Learning-rate schedules.

They run on the host, in float64, and the step takes the rate as an argument. So a schedule is
plain Python, and changing it or the run's length compiles nothing.
"""

import abc
import math
from collections.abc import Mapping
from typing import ClassVar, Literal, Self

import numpy as np
import pydantic

from seedbed.config import Choice, Clock, Duration, Interval, setting
from seedbed.errors import ConfigError


class Schedule(Choice):
    types: ClassVar[Mapping[str, str]] = {
        "constant": "seedbed.optim.schedules:ConstantSchedule",
        "cosine": "seedbed.optim.schedules:Cosine",
        "polynomial": "seedbed.optim.schedules:Polynomial",
        "exponential": "seedbed.optim.schedules:Exponential",
        "stepwise": "seedbed.optim.schedules:Stepwise",
        "inverse_sqrt": "seedbed.optim.schedules:InverseSqrt",
        "power": "seedbed.optim.schedules:Power",
    }

    learning_rate: float = setting("The peak or base rate.", ge=0)
    warmup: Duration = setting("A linear rise to the rate at which it ends.", default=0)
    warmup_from: float = setting("The rate at step 0 of the warm-up.", default=0.0, ge=0)
    warmup_power: float | None = setting(
        "Rise as (step / warm-up) to this power instead, with step 0 taken as 1.",
        default=None,
        gt=0,
    )
    min_rate: float = setting("A floor, also in the warm-up.", default=0.0, ge=0)
    time_decay: float = setting("Divide the rate by 1 + this * step.", default=0.0, ge=0)
    float32_step: bool = setting(
        "Round the step to float32, as Model Garden does. It shows past 2^24.", default=False
    )
    first_step: Literal[0, 1] = setting(
        "The number of the first update: 0 in most stacks, 1 in Trax.", default=0
    )

    @abc.abstractmethod
    def factor(self, step: int, clock: Clock) -> float:
        """What multiplies `learning_rate` at this step, once the warm-up is over."""

    def rate(self, updates_done: int, clock: Clock) -> float:
        """The rate of the update that is made when `updates_done` are done."""
        step, warmup = updates_done + self.first_step, clock.steps(self.warmup)
        step = int(np.float32(step)) if self.float32_step else step
        rate = self.learning_rate * self.factor(max(step, warmup), clock)
        if step < warmup:
            power = self.warmup_power
            risen = math.pow(max(step, 1) / warmup, power) if power else step / warmup
            rate = self.warmup_from + (rate - self.warmup_from) * risen
        return max(rate / (1 + self.time_decay * step), self.min_rate)

    def milestones(self, clock: Clock) -> dict[str, int]:
        """The steps that the run should reach for the schedule to act as stated."""
        return {"the end of the warm-up": clock.steps(self.warmup)}

    def inert_settings(self) -> dict[str, str]:
        keys = ("warmup_from", "warmup_power") if self.warmup == 0 else ()
        return dict.fromkeys(keys, "there is no warm-up")


class ConstantSchedule(Schedule):
    def factor(self, step: int, clock: Clock) -> float:
        return 1.0


class _Decay(Schedule):
    decay_start: Duration | None = setting(
        "Where the decay starts. Unset: after the warm-up. Model Garden's is 0.", default=None
    )

    def start(self, clock: Clock) -> int:
        return clock.steps(self.warmup if self.decay_start is None else self.decay_start)

    def milestones(self, clock: Clock) -> dict[str, int]:
        stated = {} if self.decay_start is None else {"the start of the decay": self.start(clock)}
        return super().milestones(clock) | stated


class _DecayToAFloor(_Decay):
    decay_length: Interval | None = setting("Unset: until the run ends.", default=None)
    final_factor: float = setting("The last rate over `learning_rate`.", default=0.0, ge=0)

    @abc.abstractmethod
    def remaining(self, progress: float) -> float:
        """Falls from 1 to 0 as `progress` goes from 0 to 1."""

    def progress(self, lengths: float) -> float:
        return min(lengths, 1)

    def factor(self, step: int, clock: Clock) -> float:
        progress = self.progress(max(step - self.start(clock), 0) / self._length(clock))
        return self.final_factor + (1 - self.final_factor) * self.remaining(progress)

    def milestones(self, clock: Clock) -> dict[str, int]:
        end = {"the end of the decay": self.start(clock) + self._length(clock)}
        return super().milestones(clock) | ({} if self.decay_length is None else end)

    def _length(self, clock: Clock) -> int:
        if self.decay_length is None:
            return max(clock.total_steps - self.start(clock), 1)
        return clock.steps(self.decay_length)


class Cosine(_DecayToAFloor):
    restart: bool = setting("At each end, start again from the top, as Trax does.", default=False)

    def progress(self, lengths: float) -> float:
        return lengths % 1 if self.restart else min(lengths, 1)

    def remaining(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2


class Polynomial(_DecayToAFloor):
    power: float = setting("1 is a linear decay.", default=1.0, gt=0)
    cycle: bool = setting("Past its end, stretch it to the next multiple.", default=False)

    def remaining(self, progress: float) -> float:
        return math.pow(1 - progress, self.power)

    def progress(self, lengths: float) -> float:
        return lengths / max(math.ceil(lengths), 1) if self.cycle else min(lengths, 1)


class Exponential(_Decay):
    decay_factor: float = setting("Multiplies the rate once in each period.", gt=0, le=1)
    decay_every: Interval = setting("The period.")
    staircase: bool = setting("Drop at the end of each period, not smoothly.", default=False)

    def factor(self, step: int, clock: Clock) -> float:
        periods = max(step - self.start(clock), 0) / clock.steps(self.decay_every)
        return math.pow(self.decay_factor, math.floor(periods) if self.staircase else periods)


class Stepwise(Schedule):
    boundaries: tuple[Duration, ...] = setting("Where the rate changes, in order.", min_length=1)
    factors: tuple[pydantic.NonNegativeFloat, ...] = setting(
        "For each boundary, the rate after it over `learning_rate`."
    )
    boundary_keeps_old_rate: bool = setting(
        "Change the rate one step after each boundary, as Model Garden does.", default=False
    )

    def factor(self, step: int, clock: Clock) -> float:
        steps = [clock.steps(boundary) for boundary in self.boundaries]
        if steps != sorted(steps):
            raise ConfigError(f"schedule.boundaries are at steps {steps}. Put them in order.")
        passed = sum(at + self.boundary_keeps_old_rate <= step for at in steps)
        return (1.0, *self.factors)[passed]

    def milestones(self, clock: Clock) -> dict[str, int]:
        # A rate that starts at step N is first used by update N + 1.
        steps = {f"the rate after {b}": clock.steps(b) + 1 for b in self.boundaries}
        return super().milestones(clock) | steps

    @pydantic.model_validator(mode="after")
    def _one_factor_a_boundary(self) -> Self:
        if len(self.factors) != len(self.boundaries):
            raise ValueError(
                f"give one factor for each boundary: there are {len(self.boundaries)} boundaries "
                f"and {len(self.factors)} factors."
            )
        return self


class InverseSqrt(Schedule):
    timescale: Interval | None = setting(
        "The rate holds until here, then falls as 1 / sqrt(step). Unset: the warm-up.", default=None
    )

    def factor(self, step: int, clock: Clock) -> float:
        timescale = max(clock.steps(self.timescale or self.warmup), 1)
        return math.sqrt(timescale / max(step, timescale))


class Power(Schedule):
    """`learning_rate` times the steps since `offset`, at least 1, to a power."""

    power: float = setting("-0.5 is the inverse square root.", default=-0.5, ge=-10, le=10)
    offset: Duration = setting("Where the steps are counted from.", default=0)
    max_rate: float | None = setting("A cap, and the rate until `offset`.", default=None, gt=0)
    zero_at: Interval | None = setting(
        "Also fall linearly, to 0 this long after `offset`.", default=None
    )
    linear_share: float = setting(
        "The last share of that time, in which it does.", default=0.1, gt=0, le=1
    )

    def factor(self, step: int, clock: Clock) -> float:
        since = step - clock.steps(self.offset)
        factor = math.pow(max(since, 1), self.power)
        if self.zero_at is not None:
            left = 1 - since / clock.steps(self.zero_at)
            factor *= min(max(left / self.linear_share, 0), 1)
        if self.max_rate is None or not self.learning_rate:
            return factor
        cap = self.max_rate / self.learning_rate
        return min(factor, cap) if since > 0 else cap

    def inert_settings(self) -> dict[str, str]:
        idle = {} if self.zero_at else {"linear_share": "zero_at is not set"}
        return super().inert_settings() | idle
