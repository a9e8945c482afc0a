"""Finds the labels of a classification data set that are outside its range of classes."""

import collections
import itertools
from collections.abc import Iterator, Mapping, Sequence

from seedbed.data import Source
from seedbed.data.findings import Finding
from seedbed.task.labels import stored_classes, unknown_classes

_NEARLY_ALL = 0.9


def labels_out_of_range(
    sources: Mapping[str, Source], classes: Sequence[str] | None, num_classes: int | None
) -> Iterator[Finding]:
    """Finds labels that are not among `classes`, or else not in the data's run of class numbers."""
    if classes:
        known, problem = classes, "is not among task.classes"
    else:
        known = _usual_numbers(next(iter(sources.values())), num_classes)
        if len(known) < 2:
            return
        problem = f"is outside {known[0]} to {known[-1]}"
    for split, source in sources.items():
        yield from unknown_classes(split, source, stored_classes(source), set(known), problem)


def _usual_numbers(train: Source, num_classes: int | None) -> list[str]:
    """Returns the consecutive numbers from 0 or 1 that nearly all labels are, if there are such."""
    counts = collections.Counter(itertools.chain.from_iterable(stored_classes(train)))
    first = 0 if counts["0"] else 1
    numbers = list(itertools.takewhile(counts.get, map(str, itertools.count(first))))
    if num_classes and len(counts) > num_classes:
        return numbers[:num_classes]
    if sum(counts[name] for name in numbers) < _NEARLY_ALL * counts.total():
        return []
    return numbers
