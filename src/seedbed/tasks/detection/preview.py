"""What `seedbed data` shows of a detection data set: outlined objects, and their classes."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from seedbed.data import Example, Source
from seedbed.data.catalogue import Category
from seedbed.task import Outline, Tile
from seedbed.task.labels import stored_classes
from seedbed.tasks.detection.classes import Classes


def outlined_tile(
    example: Example, caption: str, names: Sequence[str], outputs: Sequence[int]
) -> Tile:
    """Returns an example's image with its objects. `outputs` holds the head's output per class."""
    outlines = []
    for row in np.flatnonzero(example["classes"]):
        class_id = outputs.index(example["classes"][row])
        has_mask = "masks" in example and example["has_mask"][row]
        mask = example["masks"][row] if has_mask else None
        outlines.append(Outline(example["boxes"][row], class_id, names[class_id], mask))
    return Tile([example["image"]], caption, outlines)


def object_classes(
    source: Source, names: Sequence[str], category_ids: Sequence[int] | None
) -> Iterator[Sequence[str]]:
    """Yields the classes of each record's objects, under the detector's names where it has any."""
    if not source.catalogue:
        return stored_classes(source)
    classes = Classes(names, category_ids)

    @functools.cache
    def name_of(category: Category) -> str:
        index = classes.index(category)
        if index is None:
            return category.name_or_id
        return names[index]

    return (list(map(name_of, categories)) for categories in source.catalogue.contents)
