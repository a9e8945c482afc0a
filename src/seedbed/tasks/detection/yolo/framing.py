"""Crops and resizes an image together with its boxes, on the host."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from seedbed.data.transforms import ImageFormat

Size = tuple[int, int]
Rectangle = Float[np.ndarray, "2 2"]
"""The top left and bottom right corners, each as (y, x) in pixels."""

GREY = 114
_MIN_SIDE = 2
_MAX_ASPECT = 20


class Scene(NamedTuple):
    """An image with the boxes and classes of its objects."""

    image: np.ndarray
    boxes: Float[np.ndarray, "n 4"]
    """Each box is (y0, x0, y1, x1) in pixels."""
    classes: Int[np.ndarray, " n"]

    @property
    def bounds(self) -> Rectangle:
        """The rectangle that covers the whole image."""
        return np.array([(0, 0), self.image.shape[:2]], np.float64)

    def mirrored(self) -> "Scene":
        """Returns the scene flipped horizontally."""
        boxes = self.boxes[:, [0, 3, 2, 1]] * [1, -1, 1, -1] + [0, self.image.shape[1]] * 2
        return Scene(self.image[:, ::-1], boxes, self.classes)


class View(NamedTuple):
    """Maps the `source` rectangle of an image onto the `target` rectangle of the frame."""

    source: Int[np.ndarray, "2 2"]
    target: Int[np.ndarray, "2 2"]
    frame: Size

    @classmethod
    def through(cls, window: Rectangle, content: Rectangle, frame: Size) -> "View":
        """Returns the view in which `window` fills the frame and only `content` is visible."""
        source = np.round(np.clip(window, *content))
        target = (source - window[0]) * frame / (window[1] - window[0])
        return cls(source.astype(int), np.clip(np.round(target), 0, frame).astype(int), frame)

    @classmethod
    def whole(cls, size: Size, frame: Size, letterbox: bool) -> "View":
        """Returns the view of a whole image, either letterboxed or stretched."""
        fitted = np.maximum(np.round(np.min(np.divide(frame, size)) * np.array(size)), 1)
        sides = fitted.astype(int) if letterbox else np.array(frame)
        start = (frame - sides) // 2
        return cls(np.array([(0, 0), size]), np.array([start, start + sides]), frame)

    @property
    def scale(self) -> Float[np.ndarray, " 2"]:
        """The target's height and width divided by the source's."""
        return (self.target[1] - self.target[0]) / (self.source[1] - self.source[0])

    def show(
        self, scene: Scene, format_: ImageFormat, least_visible: float = 0, drop_thin: bool = True
    ) -> Scene:
        """Renders a scene into the frame, with grey around the image.

        With `least_visible`, boxes that are slivers are dropped too. Without `drop_thin`, a box
        counts as a sliver only if cropping has made it one.
        """
        canvas = np.full((*self.frame, 3), GREY, np.float32)
        if (np.diff([self.source, self.target], axis=1) <= 0).any():
            return Scene(canvas, scene.boxes[:0], scene.classes[:0])
        place = canvas[_slices(self.target)]
        visible = np.ascontiguousarray(scene.image[_slices(self.source)])
        place[:] = format_.resize(visible, place.shape[:2])

        moved = (scene.boxes.reshape(-1, 2, 2) - self.source[0]) * self.scale + self.target[0]
        clipped = np.clip(moved, *self.target)
        whole = moved[:, 1] - moved[:, 0]
        sides = clipped[:, 1] - clipped[:, 0]
        kept = sides.prod(1) > least_visible * whole.prod(1)
        if least_visible:
            is_sliver = _is_thin(sides) if drop_thin else _is_thin(sides) & ~_is_thin(whole)
            kept &= ~is_sliver
        return Scene(canvas, clipped[kept].reshape(-1, 4), scene.classes[kept])


def _is_thin(sides: Float[np.ndarray, "n 2"]) -> np.ndarray:
    return (sides.min(1) < _MIN_SIDE) | (sides.max(1) >= _MAX_ASPECT * sides.min(1))


def _slices(rectangle: np.ndarray) -> tuple[slice, ...]:
    return tuple(slice(*span) for span in rectangle.T.tolist())
