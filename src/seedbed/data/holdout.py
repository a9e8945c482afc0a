"""Splits a part off a source, for validation."""

import collections

import numpy as np

from seedbed.data.source import Source, Subset
from seedbed.seeding import stable_hash


def hold_out(source: Source, share: float) -> tuple[Source, Source]:
    """The rest, and `share` of each class.

    The records' names decide, not the seed or their order, so that all runs on one data set are
    scored on the same part. A class of two or more has records on both sides.
    """
    if parts := source.parted(share):
        return parts
    by_label = collections.defaultdict(list)
    for index in range(len(source)):
        by_label[None if source.labels is None else source.labels[index]].append(index)
    held = np.zeros(len(source), bool)
    for indices in by_label.values():
        indices.sort(key=lambda index: stable_hash("holdout", source.key(index)))
        count = min(max(round(share * len(indices)), 1), len(indices) - 1)
        held[indices[:count]] = True
    return Subset(source, np.flatnonzero(~held)), Subset(source, np.flatnonzero(held))
