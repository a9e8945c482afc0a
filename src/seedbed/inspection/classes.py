"""Counts each split's classes, and finds those that the training split lacks."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from seedbed.data import Source
from seedbed.data.findings import Finding
from seedbed.task import ChecksLabels, TaskConfig
from seedbed.task.labels import stored_classes, unknown_classes


def class_counts(source: Source, task: TaskConfig | None) -> dict[str, int]:
    """Counts the examples or objects of each class: the task's classes by id, then any others."""
    counts = collections.Counter(itertools.chain.from_iterable(_by_record(source, task)))
    known = task.classes if isinstance(task, ChecksLabels) else None
    return {name: counts[name] for name in (*(known or ()), *sorted(counts))}


def absent_from_training(
    sources: Mapping[str, Source], task: TaskConfig | None
) -> Iterator[Finding]:
    """Yields a finding for each class of a split that has no training example."""
    if "train" not in sources:
        return
    trained = set(itertools.chain.from_iterable(_by_record(sources["train"], task)))
    for split, source in sources.items():
        by_record = _by_record(source, task)
        yield from unknown_classes(split, source, by_record, trained, "has no example in train")


def _by_record(source: Source, task: TaskConfig | None) -> Iterable[Sequence[str]]:
    """Returns each record's classes. It decodes nothing, so it always covers the whole split."""
    if isinstance(task, ChecksLabels):
        return task.classes_by_record(source)
    return stored_classes(source)
