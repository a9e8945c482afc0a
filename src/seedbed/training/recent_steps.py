"""The loss, the speed and the time left, as every display of progress words them."""

from __future__ import annotations

import collections
import datetime
import statistics
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from seedbed.training.loop import StepReport

_RECENT_STEPS = 100


class RecentSteps:
    """Tracks the loss and speed of recent steps. The first one compiles, and is not timed."""

    def __init__(self) -> None:
        self._recent: collections.deque[tuple[float, StepReport]]
        self._recent = collections.deque(maxlen=_RECENT_STEPS)

    def add(self, report: StepReport) -> None:
        """Takes the report of the next step."""
        if self._recent and report.step <= self._recent[-1][1].step:  # The run has gone back.
            self._recent.clear()
        self._recent.append((time.perf_counter(), report))

    @property
    def loss(self) -> str:
        """The mean loss, after its name."""
        return f"loss {statistics.fmean(report.loss for _, report in self._recent):.4f}"

    def __str__(self) -> str:
        (start, first), (now, last) = self._recent[0], self._recent[-1]
        if first is last:
            return self.loss
        seconds_per_step = (now - start) / (last.step - first.step)
        left = datetime.timedelta(seconds=round(seconds_per_step * (last.last_step - last.step)))
        speed = last.batch_size / seconds_per_step
        return f"{self.loss}  {speed:,.1f} examples/s  {left} left"
