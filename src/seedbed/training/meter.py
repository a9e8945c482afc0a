"""Averages the train step's measurements between two lines of the log."""

import dataclasses
import time
from collections.abc import Mapping


@dataclasses.dataclass
class Meter:
    """`sums` and `steps` are saved with a checkpoint, so a resumed run logs the same means."""

    sums: dict[str, float] = dataclasses.field(default_factory=dict)
    steps: int = 0
    _examples: int = 0
    _seconds: float = 0.0
    _started: float = dataclasses.field(default_factory=time.perf_counter)

    def start_step(self) -> None:
        """Time before this call, spent on evaluation or saving, is not training time."""
        self._started = time.perf_counter()

    def add(self, measurements: Mapping[str, float], examples: int) -> None:
        self.sums = {name: self.sums.get(name, 0.0) + x for name, x in measurements.items()}
        self.steps += 1
        self._examples += examples
        self._seconds += time.perf_counter() - self._started

    def drain(self) -> dict[str, float]:
        means = {name: total / self.steps for name, total in self.sums.items()}
        speed = round(self._examples / self._seconds, 1)
        self.sums, self.steps, self._examples, self._seconds = {}, 0, 0, 0.0
        return means | {"examples_per_second": speed}
