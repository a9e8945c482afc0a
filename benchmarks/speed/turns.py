"""A program's side of the timing: python -m speed.turns MODULE PROGRAM SHAPE

It does one round of work for each line of input, and answers with a line of JSON.
"""

import importlib
import json
import os
import resource
import sys
import time
from collections.abc import Callable


class Turns:
    def __init__(self) -> None:
        self._answers = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)  # Frameworks print.
        self._started = time.perf_counter()

    def take(self, work: Callable[[], object], **facts: float) -> None:
        while True:
            work()
            self.pass_on(**facts)

    def pass_on(self, **facts: float) -> None:
        """Reports the time since the turn began, and waits for the next."""
        seconds = time.perf_counter() - self._started
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        print(
            json.dumps({"seconds": seconds, "peak": peak, **facts}), file=self._answers, flush=True
        )
        if not sys.stdin.readline():
            sys.exit()
        self._started = time.perf_counter()


if __name__ == "__main__":
    turns, (module, program, shape) = Turns(), sys.argv[1:]
    getattr(importlib.import_module(f"speed.with_{module}"), program)(turns, **json.loads(shape))
