"""Training's progress: a bar on a terminal, and plain lines elsewhere."""

from __future__ import annotations

import collections
import contextlib
import datetime
import math
import statistics
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from seedbed.cli.terminal import console

if TYPE_CHECKING:
    from seedbed.training.loop import StepReport

_SECONDS_BETWEEN_LINES = 10
_RECENT_STEPS = 100


@contextlib.contextmanager
def progress_display(as_lines: bool = False) -> Iterator[Callable[[StepReport], None]]:
    """Yields the function that shows each step's progress."""
    if as_lines or not console.is_interactive:
        yield _Lines()
        return
    columns = (BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}"))
    with Progress(*columns, console=console, refresh_per_second=4, transient=True) as bar:
        task = bar.add_task("starting", total=None)
        recent = _RecentSteps()

        def advance(report: StepReport) -> None:
            recent.add(report)
            bar.update(task, completed=report.step, total=report.last_step, description=str(recent))

        yield advance


class _Lines:
    def __init__(self) -> None:
        self._recent = _RecentSteps()
        self._printed = -math.inf

    def __call__(self, report: StepReport) -> None:
        self._recent.add(report)
        now = time.monotonic()
        if now - self._printed >= _SECONDS_BETWEEN_LINES or report.step == report.last_step:
            console.print(f"step {report.step}/{report.last_step}  {self._recent}")
            self._printed = now


class _RecentSteps:
    """Tracks the loss and speed of recent steps. The first one compiles, and is not timed."""

    def __init__(self) -> None:
        self._recent: collections.deque[tuple[float, StepReport]]
        self._recent = collections.deque(maxlen=_RECENT_STEPS)

    def add(self, report: StepReport) -> None:
        if self._recent and report.step <= self._recent[-1][1].step:  # The run has gone back.
            self._recent.clear()
        self._recent.append((time.perf_counter(), report))

    def __str__(self) -> str:
        (start, first), (now, last) = self._recent[0], self._recent[-1]
        loss = f"loss {statistics.fmean(report.loss for _, report in self._recent):.4f}"
        if first is last:
            return loss
        seconds_per_step = (now - start) / (last.step - first.step)
        left = datetime.timedelta(seconds=round(seconds_per_step * (last.last_step - last.step)))
        return f"{loss}  {last.batch_size / seconds_per_step:,.1f} examples/s  {left} left"
