"""Finds the records whose content is the same."""

from collections.abc import Iterator, Mapping

import numpy as np

from seedbed.data.findings import Finding
from seedbed.errors import some_of
from seedbed.inspection.records import Scan
from seedbed.task.labels import names_in

Copy = tuple[str, int]
"""The name of a split, and the index of a record in it."""


def copies_among(scans: Mapping[str, Scan]) -> Iterator[Finding]:
    """Finds copies across splits, copies within a split, and copies with different labels."""
    for group in _groups(scans):
        places = [scans[name].source.place(index) for name, index in group]
        splits = list(dict.fromkeys(name for name, _ in group))
        labels = [_label(scans[name], index) for name, index in group]
        if len(splits) > 1:
            message = f"In {' and '.join(splits)}: {some_of(places, separator=' = ')}"
            yield Finding("duplicate", message, places, len(places))
        if len(set(labels)) > 1:
            each = [f"{place} is {label!r}" for place, label in zip(places, labels, strict=True)]
            message = f"One example has several classes: {some_of(each, separator='; ')}."
            yield Finding("bad_label", message, places, len(places))
        elif len(splits) == 1:
            message = f"In {splits[0]}: {some_of(places, separator=' = ')}"
            yield Finding("repeat", message, places, len(places))


def _groups(scans: Mapping[str, Scan]) -> list[list[Copy]]:
    """Returns each group of identical records, in the order of their first members."""
    distinct, counts = np.unique(
        np.concatenate([scan.digests for scan in scans.values()]), return_counts=True
    )
    groups: dict[int, list[Copy]] = {}
    for name, scan in scans.items():
        rows = np.isin(scan.digests, distinct[counts > 1])
        for digest, index in zip(scan.digests[rows], scan.indices[rows].tolist(), strict=True):
            groups.setdefault(digest, []).append((name, index))
    return list(groups.values())


def _label(scan: Scan, index: int) -> str:
    labels = scan.source.labels
    return "" if labels is None else ", ".join(sorted(names_in(labels[index])))
