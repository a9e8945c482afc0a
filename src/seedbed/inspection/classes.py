"""Counts each split's classes, and finds the labels that do not belong."""

import collections
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence

from seedbed.data import Source
from seedbed.data.findings import Finding
from seedbed.data.source import Category
from seedbed.errors import some_of
from seedbed.task import TaskConfig
from seedbed.tasks.classification.classes import names_in
from seedbed.tasks.classification.config import ClassificationConfig
from seedbed.tasks.detection.classes import Classes
from seedbed.tasks.detection.config import DetectionConfig

_NEARLY_ALL = 0.9


def balance(source: Source, task: TaskConfig | None) -> dict[str, int]:
    """The task's classes by id, and then any others."""
    counts = collections.Counter(name for names in _by_record(source, task) for name in names)
    known = getattr(task, "classes", None) or ()
    return {name: counts[name] for name in (*known, *sorted(counts))}


def absent_from_training(
    sources: Mapping[str, Source], task: TaskConfig | None
) -> Iterator[Finding]:
    if "train" in sources:
        learned = {name for names in _by_record(sources["train"], task) for name in names}
        yield from _other_than(learned, sources, task, "has no example in train")


def out_of_range(sources: Mapping[str, Source], task: ClassificationConfig) -> Iterator[Finding]:
    """Of the classes that the config states, or else of the numbers that nearly all labels are."""
    if task.classes:
        yield from _other_than(set(task.classes), sources, task, "is not among task.classes")
        return
    counts = collections.Counter(balance(next(iter(sources.values())), task))
    first = 0 if counts["0"] else 1
    usual = list(itertools.takewhile(counts.get, map(str, itertools.count(first))))
    if task.num_classes and len(counts) > task.num_classes:
        usual = usual[: task.num_classes]
    elif sum(counts[name] for name in usual) < _NEARLY_ALL * counts.total():
        return
    if len(usual) > 1:
        yield from _other_than(set(usual), sources, task, f"is outside {first} to {usual[-1]}")


def _other_than(
    known: set[str], sources: Mapping[str, Source], task: TaskConfig | None, complaint: str
) -> Iterator[Finding]:
    for split, source in sources.items():
        places = collections.defaultdict(list)
        for index, names in enumerate(_by_record(source, task)):
            for name in sorted(set(names) - known):
                places[name].append(source.place(index))
        for name, own in places.items():
            message = f"In {split}, the class {name!r} {complaint}: {some_of(own, 3)}."
            yield Finding("bad_label", message, own, len(own))


def _by_record(source: Source, task: TaskConfig | None) -> Iterator[Sequence[str]]:
    """No record is decoded for this, so it always covers the whole split."""
    if not source.catalogue:
        return map(names_in, source.labels or ())
    names = (isinstance(task, DetectionConfig) and task.classes) or ()
    classes = Classes(names, getattr(task, "category_ids", None))

    @functools.cache
    def name_of(category: Category) -> str:
        index = classes.index(category)
        return category.name or str(category.id) if index is None else names[index]

    return (list(map(name_of, each)) for each in source.catalogue.contents)
