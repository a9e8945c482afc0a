"""Learning-rate schedules.

They run on the host, in float64, and the step takes the rate as an argument. So a schedule is
plain Python, and changing it or the run's length compiles nothing.
"""

import abc
import math
from collections.abc import Mapping
from typing import ClassVar, Literal, Self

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
    }

    learning_rate: float = setting("The peak or base rate.", ge=0)
    warmup: Duration = setting("A linear rise to the rate at which it ends.", default=0)
    warmup_from: float = setting("The rate at step 0 of the warm-up.", default=0.0, ge=0)
    first_step: Literal[0, 1] = setting(
        "The number of the first update: 0 in most stacks, 1 in Trax.", default=0
    )

    @abc.abstractmethod
    def factor(self, step: int, clock: Clock) -> float:
        """What multiplies `learning_rate` at this step, once the warm-up is over."""

    def rate(self, updates_done: int, clock: Clock) -> float:
        """The rate of the update that is made when `updates_done` are done."""
        step, warmup = updates_done + self.first_step, clock.steps(self.warmup)
        rate = self.learning_rate * self.factor(max(step, warmup), clock)
        if step < warmup:
            return self.warmup_from + (rate - self.warmup_from) * step / warmup
        return rate

    def milestones(self, clock: Clock) -> dict[str, int]:
        """The steps that the run should reach for the schedule to act as stated."""
        return {"the end of the warm-up": clock.steps(self.warmup)}

    def inert_settings(self) -> dict[str, str]:
        return {"warmup_from": "there is no warm-up"} if self.warmup == 0 else {}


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

    def factor(self, step: int, clock: Clock) -> float:
        progress = min(max(step - self.start(clock), 0) / self._length(clock), 1)
        return self.final_factor + (1 - self.final_factor) * self.remaining(progress)

    def milestones(self, clock: Clock) -> dict[str, int]:
        end = {"the end of the decay": self.start(clock) + self._length(clock)}
        return super().milestones(clock) | ({} if self.decay_length is None else end)

    def _length(self, clock: Clock) -> int:
        if self.decay_length is None:
            return max(clock.total_steps - self.start(clock), 1)
        return clock.steps(self.decay_length)


class Cosine(_DecayToAFloor):
    def remaining(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2


class Polynomial(_DecayToAFloor):
    power: float = setting("1 is a linear decay.", default=1.0, gt=0)

    def remaining(self, progress: float) -> float:
        return math.pow(1 - progress, self.power)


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
