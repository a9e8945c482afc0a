"""Training's progress bar in a notebook. It is plain HTML, so it needs no widgets."""

from __future__ import annotations

import contextlib
import math
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from seedbed.training.recent_steps import RecentSteps

if TYPE_CHECKING:
    from seedbed.training.loop import OnStep, StepReport

_SECONDS_BETWEEN_UPDATES = 0.25


@contextlib.contextmanager
def with_notebook_progress(on_step: OnStep | None) -> Iterator[OnStep | None]:
    """Yields a function that also moves a bar in a Jupyter kernel, and elsewhere just `on_step`."""
    ipython = sys.modules.get("IPython")  # A kernel has imported it.
    if not (ipython and hasattr(ipython.get_ipython(), "kernel")):
        yield on_step
        return
    bar = _Bar(ipython.display.DisplayHandle())

    def advance(report: StepReport) -> None:
        bar.advance(report)
        if on_step:
            on_step(report)

    try:
        yield advance
    except BaseException:
        bar.end("stopped")
        raise
    bar.end("done")


class _Bar:
    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self._recent = RecentSteps()
        self._last: StepReport | None = None
        self._shown = -math.inf
        handle.display(_bundle("", "starting"), raw=True)

    def advance(self, report: StepReport) -> None:
        self._recent.add(report)
        self._last = report
        if time.monotonic() - self._shown >= _SECONDS_BETWEEN_UPDATES:
            self._show(report, str(self._recent))

    def end(self, state: str) -> None:
        if self._last:
            self._show(self._last, f"{self._recent.loss}  {state}")
        else:
            self._handle.update(_bundle('value="0"', f"{state}, without a step"), raw=True)

    def _show(self, report: StepReport, text: str) -> None:
        position = f'value="{report.step}" max="{report.last_step}"'
        self._handle.update(
            _bundle(position, f"{report.step}/{report.last_step}  {text}"), raw=True
        )
        self._shown = time.monotonic()


def _bundle(position: str, text: str) -> dict[str, str]:
    html = (
        f'<progress {position} style="width: 20em; max-width: 100%; vertical-align: middle">'
        f'</progress> <span style="white-space: pre; font-family: monospace">{text}</span>'
    )
    return {"text/html": html, "text/plain": text}
