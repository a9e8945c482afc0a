"""The names of published models' classes."""

import functools
from collections.abc import Collection, Sequence
from importlib import resources


@functools.cache
def imagenet_classes() -> dict[str, str]:
    """Returns the names of ImageNet's 1,000 classes by WordNet id, in their usual order."""
    lines = resources.files(__package__).joinpath("imagenet_classes.tsv").read_text("utf-8")
    rows = (line.partition("\t") for line in lines.splitlines() if not line.startswith("#"))
    return {synset: words for synset, _, words in rows}


def distinct(names: Sequence[str]) -> list[str]:
    """Appends the class's number to a name that was used before. ImageNet has crane twice."""
    seen: set[str] = set()
    unique = []
    for number, name in enumerate(names):
        unique.append(f"{name} ({number})" if name in seen else name)
        seen.add(name)
    return unique


def spelt_as(used: Collection[str], classes: Sequence[str]) -> list[str]:
    """Returns the classes in the first of their spellings that has all the labels in use."""
    spellings = [*_spellings(classes), [str(number) for number in range(len(classes))]]
    return next((each for each in spellings if set(used) <= set(each)), spellings[0])


def respelt(classes: Sequence[str], used: Collection[str]) -> list[str]:
    """Returns the classes, each in the spelling that `used` has for it, if it has one.

    Numbers count only if there is one for every class: ten digits are not ImageNet's first ten.
    """
    known = set(used)
    numbers = [str(number) for number in range(len(classes))]
    if known == set(numbers) and known != set(classes):
        return numbers
    unclaimed = known - set(classes)
    chosen = []
    for spellings in zip(*_spellings(classes), strict=True):
        full_name = spellings[0]
        if full_name in known:
            chosen.append(full_name)
        else:
            chosen.append(next((name for name in spellings if name in unclaimed), full_name))
    return chosen


def _spellings(classes: Sequence[str]) -> list[list[str]]:
    """Returns the names in full, up to their first comma, and for ImageNet as WordNet's ids."""
    spellings = [list(classes), distinct([name.partition(", ")[0] for name in classes])]
    if classes[0].startswith("tench") and len(classes) == len(imagenet_classes()):
        spellings.append(list(imagenet_classes()))
    return spellings
