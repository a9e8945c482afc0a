"""Times a step in one of several processes that compile at once and then take turns."""

import statistics
import sys
import time

READY = "ready"
ROUNDS = 5


def seconds_per_step(step, wait, steps):
    """Warms up, waits for a line on standard input, and returns the median of several rounds."""
    for _ in range(3):
        step()
    wait()
    print(READY, flush=True)
    if not sys.stdin.readline():
        sys.exit("The benchmark has ended.")
    rounds = []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        for _ in range(steps):
            step()
        wait()
        rounds.append((time.perf_counter() - started) / steps)
    return statistics.median(rounds)
