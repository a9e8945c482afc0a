"""Measures how fast the steps run, and how long they wait for input."""

import dataclasses
import logging

logger = logging.getLogger(__name__)

SECONDS_TO_JUDGE = 20
TOO_MUCH_WAITING = 0.25


@dataclasses.dataclass
class _Span:
    steps: int = 0
    seconds: float = 0.0
    waiting: float = 0.0

    def add(self, steps: int, seconds: float, waiting: float) -> None:
        self.steps += steps
        self.seconds += seconds
        self.waiting += waiting


class ThroughputMeter:
    """Accumulates step times for the log, and warns once if loading data is the bottleneck."""

    def __init__(self) -> None:
        self._since_row = _Span()
        self._since_check = _Span()
        self._has_begun = False
        self._has_warned = False

    def add(self, steps: int, seconds: float, waiting: float) -> None:
        """Records a dispatch. `waiting` is the part of `seconds` in which no batch was ready."""
        self._since_row.add(steps, seconds, waiting)
        # The first batch cannot have been prefetched, so it says nothing about the input.
        if self._has_begun:
            self._since_check.add(steps, seconds, waiting)
        self._has_begun = True
        if self._since_check.seconds >= SECONDS_TO_JUDGE:
            self._warn_if_input_bound(self._since_check.waiting / self._since_check.seconds)
            self._since_check = _Span()

    def drain(self, batch_size: int, flops_per_step: int | None) -> dict[str, float]:
        """Returns the log's speed fields for the steps since the previous call."""
        span = self._since_row
        self._since_row = _Span()
        speeds = {"examples_per_second": round(span.steps * batch_size / span.seconds, 1)}
        if flops_per_step is not None:
            speeds["flops_per_second"] = float(f"{span.steps * flops_per_step / span.seconds:.4g}")
        return speeds | {"input_wait": round(span.waiting / span.seconds, 3)}

    def _warn_if_input_bound(self, waiting_fraction: float) -> None:
        if waiting_fraction > TOO_MUCH_WAITING and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "Input is the limit: training spends %.0f%% of its time waiting for batches. If "
                "cores are idle, raise data.workers; otherwise store the data smaller, or on a "
                "faster disk, or augment less.",
                100 * waiting_fraction,
            )
