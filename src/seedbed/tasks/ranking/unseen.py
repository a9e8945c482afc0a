"""Measures how many of a table's categories the run has never seen."""

import numpy as np

from seedbed.data import Source
from seedbed.errors import some_of
from seedbed.tasks.ranking.features import Features

_BATCH_ROWS = 2**16


def unseen_shares(features: Features, source: Source) -> dict[str, float]:
    """Returns, by column, the share of rows whose value is not among those the run remembers.

    A hashed column with too many values to remember is left out.
    """
    known = {
        place: np.concatenate([column.codes, column.other_codes])
        for place, column in enumerate(features.categorical)
        if column.frequent is not None or column.others is not None
    }
    if not known or not len(source):
        return {}
    counts = dict.fromkeys(known, 0)
    for first in range(0, len(source), _BATCH_ROWS):
        batch = source.read_batch(np.arange(first, min(first + _BATCH_ROWS, len(source))))
        if batch is None:  # Generated examples have no categories to miss.
            return {}
        for place, codes in known.items():
            counts[place] += int(np.isin(batch["codes"][:, place], codes, invert=True).sum())
    return {features.categorical[place].name: n / len(source) for place, n in counts.items()}


def describe_unseen(shares: dict[str, float]) -> str:
    """Returns a phrase that lists the columns with unseen values, the worst first, or ''."""
    worst_first = sorted(shares.items(), key=lambda item: -item[1])
    listed = [f"{name} {100 * share:.3g}%" for name, share in worst_first if share]
    return f"values unseen in training, by column: {some_of(listed, 10)}" if listed else ""
