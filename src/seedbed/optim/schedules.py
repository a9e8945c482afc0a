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
    """The base class of learning-rate schedules, which adds the warm-up that all share."""

    types: ClassVar[Mapping[str, str]] = {
        "constant": "seedbed.optim.schedules:ConstantSchedule",
        "cosine": "seedbed.optim.schedules:Cosine",
        "polynomial": "seedbed.optim.schedules:Polynomial",
        "exponential": "seedbed.optim.schedules:Exponential",
        "stepwise": "seedbed.optim.schedules:Stepwise",
        "inverse_sqrt": "seedbed.optim.schedules:InverseSqrt",
        "power": "seedbed.optim.schedules:Power",
    }

    learning_rate: float = setting("The peak or base learning rate.", ge=0)
    warmup: Duration = setting(
        "The length of the warm-up, in which the rate rises linearly to the schedule's.", default=0
    )
    warmup_from: float = setting("The rate at step 0 of the warm-up.", default=0.0, ge=0)
    warmup_power: float | None = setting(
        "Rise as (step / warm-up) to this power instead, with step 0 taken as 1.",
        default=None,
        gt=0,
    )
    min_rate: float = setting(
        "A lower bound on the rate, which also applies during the warm-up.", default=0.0, ge=0
    )
    time_decay: float = setting("Divide the rate by 1 + this * step.", default=0.0, ge=0)
    float32_step: bool = setting(
        "Round the step to float32, as Model Garden does. This matters after 2^24 steps.",
        default=False,
    )
    first_step: Literal[0, 1] = setting(
        "The number of the first update: 0 in most stacks, 1 in Trax.", default=0
    )

    @abc.abstractmethod
    def factor(self, step: int, clock: Clock) -> float:
        """Returns the factor on `learning_rate` at this step, once the warm-up is over."""

    def rate(self, updates_done: int, clock: Clock) -> float:
        """Returns the learning rate of the update that follows `updates_done` completed ones."""
        step = updates_done + self.first_step
        if self.float32_step:
            step = int(np.float32(step))
        warmup = clock.steps(self.warmup)
        rate = self.learning_rate * self.factor(max(step, warmup), clock)
        if step < warmup:
            power = self.warmup_power
            progress = math.pow(max(step, 1) / warmup, power) if power else step / warmup
            rate = self.warmup_from + (rate - self.warmup_from) * progress
        return max(rate / (1 + self.time_decay * step), self.min_rate)

    def milestones(self, clock: Clock) -> dict[str, int]:
        """Returns the steps, by description, that a run must reach to follow the schedule."""
        return {"the end of the warm-up": clock.steps(self.warmup)}

    def inert_settings(self) -> dict[str, str]:
        keys = ("warmup_from", "warmup_power") if self.warmup == 0 else ()
        return dict.fromkeys(keys, "there is no warm-up")


class ConstantSchedule(Schedule):
    """Holds the learning rate constant after the warm-up."""

    def factor(self, step: int, clock: Clock) -> float:
        return 1.0


class _Decay(Schedule):
    decay_start: Duration | None = setting(
        "The step at which the decay starts. If unset, it starts after the warm-up. Model Garden "
        "uses 0.",
        default=None,
    )

    def start(self, clock: Clock) -> int:
        """Returns the step at which the decay starts."""
        return clock.steps(self.warmup if self.decay_start is None else self.decay_start)

    def milestones(self, clock: Clock) -> dict[str, int]:
        stated = {} if self.decay_start is None else {"the start of the decay": self.start(clock)}
        return super().milestones(clock) | stated


class _DecayToAFloor(_Decay):
    decay_length: Interval | None = setting(
        "The length of the decay. If unset, it lasts until the run ends.", default=None
    )
    final_factor: float = setting(
        "The final rate, as a multiple of `learning_rate`.", default=0.0, ge=0
    )

    @abc.abstractmethod
    def remaining(self, progress: float) -> float:
        """Returns a value that falls from 1 to 0 as `progress` goes from 0 to 1."""

    def progress(self, lengths: float) -> float:
        """Maps the time since the decay began, in decay lengths, to a value from 0 to 1."""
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
    """Decays the learning rate along half a cosine wave."""

    restart: bool = setting(
        "Restart from the peak rate each time that the decay ends, as Trax does.", default=False
    )

    def progress(self, lengths: float) -> float:
        return lengths % 1 if self.restart else min(lengths, 1)

    def remaining(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2


class Polynomial(_DecayToAFloor):
    """Decays the learning rate as (1 - progress) to a power."""

    power: float = setting("The exponent; 1 gives a linear decay.", default=1.0, gt=0)
    cycle: bool = setting(
        "After the decay ends, stretch it to the next multiple of its length.", default=False
    )

    def remaining(self, progress: float) -> float:
        return math.pow(1 - progress, self.power)

    def progress(self, lengths: float) -> float:
        return lengths / max(math.ceil(lengths), 1) if self.cycle else min(lengths, 1)


class Exponential(_Decay):
    """Multiplies the learning rate by a fixed factor per period."""

    decay_factor: float = setting("The factor by which the rate falls per period.", gt=0, le=1)
    decay_every: Interval = setting("The length of a period.")
    staircase: bool = setting("Drop at the end of each period, not smoothly.", default=False)

    def factor(self, step: int, clock: Clock) -> float:
        periods = max(step - self.start(clock), 0) / clock.steps(self.decay_every)
        return math.pow(self.decay_factor, math.floor(periods) if self.staircase else periods)


class Stepwise(Schedule):
    """Holds the learning rate constant between given steps."""

    boundaries: tuple[Duration, ...] = setting(
        "The steps at which the rate changes, in order.", min_length=1
    )
    factors: tuple[pydantic.NonNegativeFloat, ...] = setting(
        "For each boundary, the rate after it, as a multiple of `learning_rate`."
    )
    boundary_keeps_old_rate: bool = setting(
        "Change the rate one step after each boundary, as Model Garden does.", default=False
    )

    def factor(self, step: int, clock: Clock) -> float:
        steps = [clock.steps(boundary) for boundary in self.boundaries]
        if steps != sorted(steps):
            raise ConfigError(f"schedule.boundaries are at steps {steps}. Put them in order.")
        delay = 1 if self.boundary_keeps_old_rate else 0
        passed = sum(boundary + delay <= step for boundary in steps)
        return self.factors[passed - 1] if passed else 1.0

    def milestones(self, clock: Clock) -> dict[str, int]:
        # A rate that starts at step N is first used by update N + 1.
        steps = {
            f"the rate after {boundary}": clock.steps(boundary) + 1 for boundary in self.boundaries
        }
        return super().milestones(clock) | steps

    @pydantic.model_validator(mode="after")
    def _one_factor_per_boundary(self) -> Self:
        if len(self.factors) != len(self.boundaries):
            raise ValueError(
                f"give one factor for each boundary: there are {len(self.boundaries)} boundaries "
                f"and {len(self.factors)} factors."
            )
        return self


class InverseSqrt(Schedule):
    """Decays the learning rate with the inverse square root of the step."""

    timescale: Interval | None = setting(
        "The rate is constant until this step, and then falls as 1 / sqrt(step). If unset, it is "
        "the length of the warm-up.",
        default=None,
    )

    def factor(self, step: int, clock: Clock) -> float:
        timescale = max(clock.steps(self.timescale or self.warmup), 1)
        return math.sqrt(timescale / max(step, timescale))


class Power(Schedule):
    """Multiplies `learning_rate` by a power of the steps since `offset`, taken as at least 1."""

    power: float = setting(
        "The exponent; -0.5 gives the inverse square root.", default=-0.5, ge=-10, le=10
    )
    offset: Duration = setting("The step from which steps are counted.", default=0)
    max_rate: float | None = setting(
        "An upper bound on the rate, which is also the rate until `offset`.", default=None, gt=0
    )
    zero_at: Interval | None = setting(
        "Also decay linearly, to reach 0 this long after `offset`.", default=None
    )
    linear_share: float = setting(
        "The final fraction of `zero_at` over which the linear decay runs.", default=0.1, gt=0, le=1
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
        inert = {} if self.zero_at else {"linear_share": "zero_at is not set"}
        return super().inert_settings() | inert
