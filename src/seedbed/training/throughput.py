"""How fast the steps go, and whether the input holds them up."""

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


class ThroughputMeter:
    def __init__(self) -> None:
        self._since_row, self._since_judged = _Span(), _Span()
        self._has_begun = self._has_warned = False

    def add(self, steps: int, seconds: float, waiting: float) -> None:
        """`waiting` is the part of `seconds` in which no batch was ready."""
        # The first batch cannot have been made ahead, so it says nothing about the input.
        for span in (self._since_row, self._since_judged)[: 1 + self._has_begun]:
            span.steps += steps
            span.seconds += seconds
            span.waiting += waiting
        self._has_begun = True
        if self._since_judged.seconds >= SECONDS_TO_JUDGE:
            self._check_step(self._since_judged.waiting / self._since_judged.seconds)
            self._since_judged = _Span()

    def drain(self, batch_size: int, flops_per_step: int) -> dict[str, float]:
        """The log's fields, for the steps since the last call."""
        span, self._since_row = self._since_row, _Span()
        return {
            "examples_per_second": round(span.steps * batch_size / span.seconds, 1),
            "flops_per_second": float(f"{span.steps * flops_per_step / span.seconds:.4g}"),
            "input_wait": round(span.waiting / span.seconds, 3),
        }

    def _check_step(self, share: float) -> None:
        if share > TOO_MUCH_WAITING and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "Input is the limit: training spends %.0f%% of its time waiting for batches. If "
                "cores are idle, raise data.workers; otherwise store the data smaller, or on a "
                "faster disk, or augment less.",
                100 * share,
            )
