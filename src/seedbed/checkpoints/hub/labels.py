"""The names of published models' classes."""

import functools
from collections.abc import Collection, Sequence
from importlib import resources


@functools.cache
def imagenet_classes() -> dict[str, str]:
    """ImageNet's 1,000 classes in their usual order: WordNet's words, by WordNet's id."""
    lines = resources.files(__package__).joinpath("imagenet_classes.tsv").read_text("utf-8")
    rows = (line.partition("\t") for line in lines.splitlines() if not line.startswith("#"))
    return {synset: words for synset, _, words in rows}


def distinct(names: Sequence[str]) -> list[str]:
    """ImageNet has crane twice. A name that was used before gains its class's id."""
    first = {name: number for number, name in reversed(list(enumerate(names)))}
    return [name if first[name] == n else f"{name} ({n})" for n, name in enumerate(names)]


def spelt_as(used: Collection[str], classes: Sequence[str]) -> list[str]:
    """The classes, in the first of their spellings that has all the labels in use."""
    spellings = [*_spellings(classes), [str(number) for number in range(len(classes))]]
    return next((each for each in spellings if set(used) <= set(each)), spellings[0])


def respelt(classes: Sequence[str], used: Collection[str]) -> list[str]:
    """The classes, each in the spelling that `used` has for it, if it has one.

    Numbers count only if there is one for every class: ten digits are not ImageNet's first ten.
    """
    known, numbers = set(used), [str(number) for number in range(len(classes))]
    if known == set(numbers) and known != set(classes):
        return numbers
    unclaimed = known - set(classes)
    return [
        names[0] if names[0] in known else next((x for x in names if x in unclaimed), names[0])
        for names in zip(*_spellings(classes), strict=True)
    ]


def _spellings(classes: Sequence[str]) -> list[list[str]]:
    """The names in full, up to their first comma, and for ImageNet as WordNet's ids."""
    spellings = [list(classes), distinct([name.partition(", ")[0] for name in classes])]
    if classes[0].startswith("tench") and len(classes) == len(imagenet_classes()):
        spellings.append(list(imagenet_classes()))
    return spellings
