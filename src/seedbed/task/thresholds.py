"""The optional protocol of a task that reports what scores above a threshold."""

from typing import Literal, Protocol, runtime_checkable

from seedbed.task.base import Task

Threshold = float | Literal["best"] | None
"""The threshold that a set is scored at.

It is "best" for the validation split, which chooses it, and None if that split could not.
"""

BEST_THRESHOLD = "best_threshold"


@runtime_checkable
class HasThreshold(Protocol):
    """A `Task` for which `eval` chooses a threshold on validation, and applies it to all sets."""

    def scored_at(self, threshold: Threshold) -> Task:
        """Returns a copy whose scores include `best_threshold`, and the scores at it."""

    def reporting_down_to(self, min_score: float) -> Task:
        """Returns a task that predicts all that its scores count at this threshold.

        That is the task itself, unless its settings leave some of those predictions out.
        """
