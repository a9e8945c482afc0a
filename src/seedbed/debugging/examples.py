"""Finds the examples that make a step fail, by trying the step with some of them replaced.

An experiment is needed because no array tells: batch norm spreads one NaN to every row, and a
model may keep its examples along any axis.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from seedbed.data import Batch

MAX_EXAMPLES = 8


class Culprits(NamedTuple):
    """The rows of a batch that make its step fail."""

    rows: list[int]
    are_all: bool
    """Whether the step succeeds once these rows are replaced."""


def find_culprits(
    batch: Batch, others: Iterable[Batch], fails: Callable[[Batch], bool]
) -> Culprits | None:
    """Returns up to `MAX_EXAMPLES` rows that fail by themselves, or None if every batch fails.

    `others` are other batches of the run, from which the replacements come if one of them is sound.
    """
    sound = next((each for each in _candidates(batch, others) if not fails(each)), None)
    if sound is None:
        return None

    def fails_with(rows: np.ndarray) -> bool:
        return fails({name: _with_rows(x, batch[name], rows) for name, x in sound.items()})

    def search(rows: np.ndarray) -> Iterator[int]:
        if len(rows) == 1:
            yield int(rows[0])
            return
        for half in np.array_split(rows, 2):
            if fails_with(half):
                yield from search(half)

    every_row = np.arange(_size(batch))
    found = [row for _, row in zip(range(MAX_EXAMPLES), search(every_row), strict=False)]
    return Culprits(found, bool(found) and not fails_with(np.setdiff1d(every_row, found)))


def _candidates(batch: Batch, others: Iterable[Batch]) -> Iterator[Batch]:
    """Yields the other batches, and then ones that repeat ever smaller parts of this batch.

    In a small data set, every batch holds the bad record.
    """
    yield from others
    size = part = _size(batch)
    while part := part // 2:
        for start in (0, size - part):
            rows = start + np.arange(size) % part
            yield {name: x[rows] for name, x in batch.items()}


def _with_rows(base: np.ndarray, source: np.ndarray, rows: np.ndarray) -> np.ndarray:
    mixed = base.copy()
    mixed[rows] = source[rows]
    return mixed


def _size(batch: Batch) -> int:
    return len(batch["id"])
