"""Training's progress: a bar on a terminal, and plain lines elsewhere."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from seedbed.cli.terminal import console
from seedbed.training.recent_steps import RecentSteps

if TYPE_CHECKING:
    from seedbed.training.loop import StepReport

_SECONDS_BETWEEN_LINES = 10


@contextlib.contextmanager
def progress_display(as_lines: bool = False) -> Iterator[Callable[[StepReport], None]]:
    """Yields the function that shows each step's progress."""
    if as_lines or not console.is_interactive:
        yield _Lines()
        return
    columns = (BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}"))
    with Progress(*columns, console=console, refresh_per_second=4, transient=True) as bar:
        task = bar.add_task("starting", total=None)
        recent = RecentSteps()

        def advance(report: StepReport) -> None:
            recent.add(report)
            bar.update(task, completed=report.step, total=report.last_step, description=str(recent))

        yield advance


class _Lines:
    def __init__(self) -> None:
        self._recent = RecentSteps()
        self._printed = -math.inf

    def __call__(self, report: StepReport) -> None:
        self._recent.add(report)
        now = time.monotonic()
        if now - self._printed >= _SECONDS_BETWEEN_LINES or report.step == report.last_step:
            console.print(f"step {report.step}/{report.last_step}  {self._recent}")
            self._printed = now
