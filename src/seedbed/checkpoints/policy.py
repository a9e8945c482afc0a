"""When to save, and which checkpoints to keep."""

from collections.abc import Container
from typing import Literal

from seedbed.config import Clock, Config, Interval, setting


class CheckpointConfig(Config):
    """When checkpoints are saved, and which of them are kept."""

    every: Interval | None = setting(
        "How often to save. If null, a checkpoint is saved only when the run ends or stops.",
        default="10%",
    )
    every_minutes: float | None = setting(
        "Also save when this long has passed since the last save.", default=None, gt=0
    )
    keep_last: int = setting("How many of the newest checkpoints to keep.", default=2, gt=0)
    keep_every: Interval | None = setting(
        "Also save and keep a checkpoint at each multiple of this interval.", default=None
    )
    keep_steps: tuple[Interval, ...] = setting(
        "Also save and keep a checkpoint at each of these steps.", default=()
    )
    best: str | None = setting(
        "Also keep the best checkpoint by this score: `top1`, or `SET/top1` among several sets.",
        default=None,
        min_length=1,
    )
    best_is: Literal["highest", "lowest"] | None = setting(
        "Which value of the score is best. By default this follows from its name.", default=None
    )
    patience: int | None = setting(
        "End the run after this many evaluations without a new best.", default=None, gt=0
    )

    def is_due(self, step: int, clock: Clock) -> bool:
        """Returns whether a checkpoint is saved at this step."""
        return clock.is_due(self.every, step) or self.keeps(step, clock)

    def expired(self, steps: list[int], clock: Clock, kept: Container[int] = ()) -> list[int]:
        """Returns the steps to delete: those that are not new, in `kept` or kept by a setting."""
        older = steps[: -self.keep_last]
        return [step for step in older if step not in kept and not self.keeps(step, clock)]

    def inert_settings(self) -> dict[str, str]:
        return {} if self.best else dict.fromkeys(("best_is", "patience"), "best is not set")

    def keeps(self, step: int, clock: Clock) -> bool:
        """Returns whether `keep_every` or `keep_steps` names this step."""
        return clock.is_due(self.keep_every, step) or step in map(clock.steps, self.keep_steps)
