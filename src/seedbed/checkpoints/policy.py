"""When to save, and which checkpoints to keep."""

from collections.abc import Container
from typing import Literal

from seedbed.config import Clock, Config, Interval, setting


class CheckpointConfig(Config):
    every: Interval | None = setting("Unset: only when the run ends or stops.", default="10%")
    every_minutes: float | None = setting(
        "Also save when this long has passed since the last save.", default=None, gt=0
    )
    keep_last: int = setting("How many of the newest to keep.", default=2, gt=0)
    keep_every: Interval | None = setting("Also save and keep its multiples.", default=None)
    keep_steps: tuple[Interval, ...] = setting("Also save and keep these.", default=())
    best: str | None = setting(
        "Also keep the best by this score: `top1`, or `SET/top1` among several sets.",
        default=None,
        min_length=1,
    )
    best_is: Literal["highest", "lowest"] | None = setting(
        "Unset: known from the score's name.", default=None
    )
    patience: int | None = setting(
        "End the run after this many evaluations without a new best.", default=None, gt=0
    )

    def is_due(self, step: int, clock: Clock) -> bool:
        return clock.is_due(self.every, step) or self.keeps(step, clock)

    def expired(self, steps: list[int], clock: Clock, kept: Container[int] = ()) -> list[int]:
        """The steps to delete: those that are neither new, in `kept`, nor kept by a setting."""
        older = steps[: -self.keep_last]
        return [step for step in older if step not in kept and not self.keeps(step, clock)]

    def inert_settings(self) -> dict[str, str]:
        return {} if self.best else dict.fromkeys(("best_is", "patience"), "best is not set")

    def keeps(self, step: int, clock: Clock) -> bool:
        """Whether `keep_every` or `keep_steps` names this step."""
        return clock.is_due(self.keep_every, step) or step in map(clock.steps, self.keep_steps)
