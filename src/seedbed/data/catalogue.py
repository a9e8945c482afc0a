"""The categories and object counts of a detection data set."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Category(NamedTuple):
    """A class of objects, which a data set identifies by number, by name or by both."""

    id: int | None
    name: str | None

    @property
    def name_or_id(self) -> str:
        """The name, or the id as text if there is no name."""
        return self.name or str(self.id)


class Catalogue(NamedTuple):
    """Describes the objects in a source, as far as that is known without decoding an image."""

    categories: frozenset[Category]
    """All the categories that the source knows."""
    used: frozenset[Category]
    """The categories that some object has."""
    is_listed: bool
    """Whether the format lists its categories, so that the data can have no others."""
    counts: np.ndarray
    """The number of objects in each record, not counting crowds."""
    masks: np.ndarray
    """The number of those objects that have a mask."""
    order: tuple[Category, ...] = ()
    """The categories, in the order in which the format lists them."""
    contents: Sequence[Sequence[Category]] = ()
    """The categories of each record's objects, including crowds, if the source keeps them."""

    def of(self, indices: np.ndarray) -> "Catalogue":
        """Returns the catalogue of the records at these indices."""
        kept = [self.contents[index] for index in indices] if self.contents else ()
        return self._replace(counts=self.counts[indices], masks=self.masks[indices], contents=kept)
