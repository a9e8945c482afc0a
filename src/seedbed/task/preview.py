"""The optional protocols of a task that shows its training examples in `seedbed data`."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
from jaxtyping import Float, UInt8

from seedbed.data import Example

_FRAMES_PER_CLIP = 4


class Outline(NamedTuple):
    """A named box that is drawn over a `Tile`."""

    box: Float[np.ndarray, " 4"]
    """Its (y0, x0, y1, x1), in pixels of the frame."""
    class_id: int
    """Chooses the colour."""
    name: str
    mask: UInt8[np.ndarray, "side side"] | None = None
    """Values from 0 to 255, which are stretched to fill the box."""


class Tile(NamedTuple):
    """One training example on the contact sheet."""

    frames: Sequence[np.ndarray]
    """One image, or several that are shown side by side, with values from 0 to 255."""
    caption: str
    outlines: Sequence[Outline] | None = None
    """A tile that can have outlines is drawn larger, even if the list is empty."""

    @classmethod
    def of(cls, pixels: np.ndarray, caption: str) -> Self:
        """Makes the tile of an image, or of a few evenly spaced frames of a clip."""
        if pixels.ndim < 4:
            return cls([pixels], caption)
        shown = np.unique(np.linspace(0, len(pixels) - 1, _FRAMES_PER_CLIP).round().astype(int))
        return cls(list(pixels[shown]), caption)


@runtime_checkable
class PreviewsPictures(Protocol):
    """A `TaskConfig` that draws its own tiles. Any other is shown by its examples' `image`."""

    def preview_tile(self, example: Example, caption: str) -> Tile:
        """Returns the tile of a training example. `caption` is its record's label, or its key."""


@runtime_checkable
class PreviewsWithoutLabels(Protocol):
    """A `TaskConfig` whose pictures do not depend on the labels.

    Its examples are made from records without their `label`, so there is a contact sheet even for
    a data set whose labels the task refuses.
    """

    def for_unlabelled_preview(self) -> Self:
        """Returns a config that can be built, whether or not `for_data` has succeeded."""


@runtime_checkable
class PreviewsText(Protocol):
    """A `TaskConfig` whose examples can be printed, for data that has no pictures."""

    def preview_text(self, example: Example) -> str:
        """Returns the start of a training example, decoded."""
