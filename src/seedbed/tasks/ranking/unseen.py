"""Measures how often a table has categories that the model has not learned."""

from typing import NamedTuple

import numpy as np

from seedbed.data import Source
from seedbed.errors import some_of
from seedbed.scores import Scores
from seedbed.tasks.ranking.features import Features

_BATCH_ROWS = 2**16


class UnknownShares(NamedTuple):
    """The share of rows, by column, whose value is not among those that the run remembers."""

    unseen: dict[str, float]
    """The columns whose training values are all remembered, so that any other value is new."""
    unseen_or_rare: dict[str, float]
    """The columns that remember only frequent values, so that a rare one looks like a new one."""

    def as_scores(self) -> Scores:
        """Returns the entries of an evaluation's scores. An empty `unseen_or_rare` is left out."""
        scores = {"unseen": dict(self.unseen)}
        if self.unseen_or_rare:
            scores["unseen_or_rare"] = dict(self.unseen_or_rare)
        return scores


def unknown_shares(features: Features, source: Source) -> UnknownShares:
    """Compares a table with the values that the run remembers.

    A hashed column with too many values to remember is left out.
    """
    shares = UnknownShares({}, {})
    for position, count in _count_unknown(features, source).items():
        column = features.categorical[position]
        group = shares.unseen_or_rare if column.others is None else shares.unseen
        group[column.name] = count / len(source)
    return shares


def list_columns(shares: dict[str, float]) -> str:
    """Lists the columns whose share is above zero, the largest first. The result may be empty."""
    largest_first = sorted(shares.items(), key=lambda item: -item[1])
    listed = [f"{name} {100 * share:.3g}%" for name, share in largest_first if share]
    return some_of(listed, 10) if listed else ""


def _count_unknown(features: Features, source: Source) -> dict[int, int]:
    """Returns the number of rows with an unknown value, by the position of the column."""
    known = {
        position: np.concatenate([column.codes, column.other_codes])
        for position, column in enumerate(features.categorical)
        if column.frequent is not None or column.others is not None
    }
    if not known or not len(source):
        return {}
    counts = dict.fromkeys(known, 0)
    slots = list(features.as_schema().code_slots.values())
    for first in range(0, len(source), _BATCH_ROWS):
        batch = source.read_batch(np.arange(first, min(first + _BATCH_ROWS, len(source))))
        if batch is None:  # Generated examples have no categories to miss.
            return {}
        for position, codes in known.items():
            cells = batch["codes"][:, slots[position]]
            is_unknown = np.isin(cells, codes, invert=True)
            if features.categorical[position].name in features.lists:
                is_unknown &= cells != 0
            counts[position] += int(is_unknown.any(1).sum())
    return counts
