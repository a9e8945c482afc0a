"""The categories and object counts of a detection data set."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Category(NamedTuple):
    """A kind of object, as a data set knows it: by number, by name or by both."""

    id: int | None
    name: str | None


class Catalogue(NamedTuple):
    """What a source of objects knows without decoding an image."""

    categories: frozenset[Category]
    used: frozenset[Category]
    is_listed: bool
    """The format lists its categories, so that the data can have no others."""
    counts: np.ndarray
    """Each record's objects, without crowds."""
    masks: np.ndarray
    """How many of those have a mask."""
    order: tuple[Category, ...] = ()
    """The categories as the format lists them."""
    contents: Sequence[Sequence[Category]] = ()
    """The category of each record's objects, with crowds, if the source keeps them."""

    def of(self, indices: np.ndarray) -> "Catalogue":
        kept = [self.contents[index] for index in indices] if self.contents else ()
        return self._replace(counts=self.counts[indices], masks=self.masks[indices], contents=kept)
