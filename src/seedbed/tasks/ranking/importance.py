"""Permutation importance: how much worse a model gets when one column is shuffled."""

from typing import NamedTuple

import numpy as np

from seedbed.data import Batch, Record, Source
from seedbed.data.tables.schema import Schema
from seedbed.seeding import generator
from seedbed.task import ScoredSplit
from seedbed.task.evaluation import concatenated
from seedbed.tasks.ranking.objectives import Objective

SHUFFLES = 3

_MAX_ROWS = 10_000
_MAX_CELLS = 400_000
_MIN_ROWS = 500


class Importance(NamedTuple):
    """How much the error rises when a column is shuffled."""

    column: str
    rise: float
    deviation: float
    """The standard deviation of the rise among the shuffles."""


def permutation_importance(
    split: ScoredSplit, schema: Schema, objective: Objective
) -> tuple[list[Importance], int]:
    """Returns the columns from the most important down, and the number of rows that were scored.

    The values of a list, and the parts of a date, are shuffled together.
    """
    places = [(name, "numbers", slots) for name, slots in schema.number_slots.items()]
    places += [(name, "codes", slots) for name, slots in schema.code_slots.items()]
    rng = generator(0, "importance")
    count = min(max(_MAX_CELLS // len(places), _MIN_ROWS), _MAX_ROWS, len(split.source))
    rows = split.source.read_batch(np.sort(rng.choice(len(split.source), count, replace=False)))
    assert rows is not None

    def error(batch: Batch) -> float:
        predictions = concatenated(list(split.predictions_for(_Rows(batch))))
        return objective.error(predictions, batch["label"], batch.get("weight", np.ones(count)))

    def error_with_shuffled(key: str, slots: slice) -> float:
        values = rows[key].copy()
        values[:, slots] = values[rng.permutation(count), slots]
        return error(rows | {key: values})

    unshuffled = error(rows)
    found = []
    for name, key, slots in places:
        errors = np.array([error_with_shuffled(key, slots) for _ in range(SHUFFLES)])
        found.append(Importance(name, float(errors.mean() - unshuffled), float(errors.std())))
    return sorted(found, key=lambda each: -each.rise), count


class _Rows(Source):
    """A batch in memory, as a source."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch

    def __len__(self) -> int:
        return len(self._batch["label"])

    def read(self, index: int) -> Record:
        return {name: column[index] for name, column in self._batch.items()}

    def read_batch(self, indices: np.ndarray) -> Batch:
        return {name: column[indices] for name, column in self._batch.items()}
