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
    spellings = [list(classes), distinct([name.partition(", ")[0] for name in classes])]
    if classes[0].startswith("tench") and len(classes) == len(imagenet_classes()):
        spellings.append(list(imagenet_classes()))
    spellings.append([str(number) for number in range(len(classes))])
    return next((each for each in spellings if set(used) <= set(each)), spellings[0])
