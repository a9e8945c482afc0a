"""Decides where DETR puts an image in its frame."""

import numpy as np

from seedbed.config import setting
from seedbed.tasks.detection.preparation import JitterConfig, Placement, Size

_SIDES_BEFORE_CROP = (400, 500, 600)
_CROP_SIDES = (384, 600)


def fitted_size(original: Size, frame: Size, shortest_side: float | None) -> Size:
    """Returns the size that has this shorter side, or less if it would not fit the frame.

    It rounds as Transformers does, because one more pixel can change a score.
    """
    short = min(original)
    side = min(limit * short / own for limit, own in zip(frame, original, strict=True))
    side = min(side, shortest_side or side)
    height, width = (round(side) if own == short else int(side * own / short) for own in original)
    return max(height, 1), max(width, 1)


class DetrAugment(JitterConfig):
    """Random scaling and flipping of training images, and DETR's random crop."""

    crop: float = setting(
        "The probability that only a random part of the image is used, and enlarged. Its sides are "
        "384 to 600 pixels of a copy whose shorter side is 400, 500 or 600.",
        default=0.0,
        ge=0,
        le=1,
    )

    def place(
        self, original: Size, frame: Size, shortest_side: int | None, rng: np.random.Generator
    ) -> Placement:
        """Draws a placement. `scale` multiplies the size that evaluation would give the part."""
        start, part = self._part(original, rng)
        room = fitted_size(part, frame, shortest_side) if shortest_side else frame
        placed = self.draw(part, room, rng)
        scaled = np.maximum(np.round(placed.scale * original), placed.scaled).astype(int)
        offset = np.minimum(placed.scale * start, scaled - placed.scaled).astype(int)
        return placed._replace(
            original=original,
            scaled=tuple(scaled.tolist()),
            frame=tuple(np.minimum(placed.scaled, room).tolist()),
            offset=tuple((offset + placed.offset).tolist()),
        )

    def _part(self, original: Size, rng: np.random.Generator) -> tuple[np.ndarray, Size]:
        """Returns the top left corner and the size of the part of the image that is used."""
        if rng.random() >= self.crop:
            return np.zeros(2), original
        scale = rng.choice(_SIDES_BEFORE_CROP) / min(original)
        smallest, largest = np.divide(_CROP_SIDES, scale)
        size = np.ceil(rng.uniform(smallest, np.minimum(original, largest))).astype(int)
        height, width = size.tolist()
        return rng.random(2) * (original - size), (height, width)
