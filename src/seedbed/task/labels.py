"""The optional protocol of a task whose classes `seedbed data` counts and checks."""

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Protocol, runtime_checkable

from seedbed.data import Source
from seedbed.data.findings import Finding
from seedbed.data.source import Label
from seedbed.errors import some_of


@runtime_checkable
class ChecksLabels(Protocol):
    """A `TaskConfig` with classes of its own. Any other is counted by `stored_classes`."""

    @property
    def classes(self) -> Sequence[str] | None:
        """The class names by id, if they are known."""

    def classes_by_record(self, source: Source) -> Iterable[Sequence[str]]:
        """Returns the names of each record's classes, without decoding any record."""

    def label_findings(self, sources: Mapping[str, Source]) -> Iterable[Finding]:
        """Finds the labels in these splits that look wrong. It is called before `for_data`."""


def names_in(label: Label) -> tuple[str, ...]:
    """Returns the class names in a label, which is either one name or several."""
    return (label,) if isinstance(label, str) else label


def stored_classes(source: Source) -> Iterator[Sequence[str]]:
    """Yields the classes of each record, or of its objects, as the data set names them."""
    if source.catalogue:
        for categories in source.catalogue.contents:
            yield [category.name_or_id for category in categories]
    else:
        yield from map(names_in, source.labels or ())


def unknown_classes(
    split: str, source: Source, by_record: Iterable[Sequence[str]], known: Set[str], problem: str
) -> Iterator[Finding]:
    """Yields a finding for each class that is not `known`, with the records that have it."""
    places_by_class = collections.defaultdict(list)
    for index, names in enumerate(by_record):
        for name in sorted(set(names) - known):
            places_by_class[name].append(source.place(index))
    for name, places in places_by_class.items():
        message = f"In {split}, the class {name!r} {problem}: {some_of(places, 3)}."
        yield Finding("bad_label", message, places, len(places))
