"""Scales a whole image as TensorFlow does, and then crops it."""

from typing import Literal

import cv2
import numpy as np

from seedbed.config import setting
from seedbed.data.transforms import ImageFormat, ImageTransform, Levels


class ScaleAndCrop(ImageTransform):
    """Scales the whole image and then crops it, as Uncertainty Baselines and big_vision do."""

    fraction: float = setting(
        "The crop's side as a fraction of the scaled image's side.", default=0.875, ge=0.05, le=1
    )
    keep_aspect: bool = setting(
        "Keep the aspect ratio, and average over each new pixel's area. If false, the image is "
        "squeezed to the crop's shape with `image.interpolation`.",
        default=True,
    )
    position: Literal["centre", "random"] = setting("Where the crop is.", default="centre")

    def __call__(
        self, image: np.ndarray, target: ImageFormat, rng: np.random.Generator
    ) -> np.ndarray:
        size, shape = np.array(target.size), np.array(image.shape[:2])
        scaled = np.rint(size / self.fraction).astype(int)
        if self.keep_aspect:
            scaled = np.rint(shape * (scaled / shape).max()).astype(int)
        spare = scaled - size
        top, left = spare // 2 if self.position == "centre" else rng.integers(spare + 1)
        if not self.keep_aspect:
            whole = target.resize(image, (scaled[0], scaled[1]))
        elif (scaled <= shape).all():
            whole = cv2.resize(image.astype(np.float32), scaled[::-1], interpolation=cv2.INTER_AREA)
        else:  # Only the crop is made, since a thin strip would grow to gigabytes.
            return _enlarged_crop(image, (top, left), target.size, scaled)
        return whole[top : top + size[0], left : left + size[1]]

    def levels_after(self, levels: Levels) -> Levels:
        return "fractional" if levels == "whole" else levels


def _enlarged_crop(
    image: np.ndarray, corner: tuple[int, int], size: tuple[int, int], scaled: np.ndarray
) -> np.ndarray:
    """Returns a crop of the enlarged image, in which a pixel covers at most two by two old ones."""
    for axis in np.argsort(image.shape[:2])[::-1]:  # The longer side is cut first.
        side = image.shape[axis]
        width = side / scaled[axis]
        starts = (corner[axis] + np.arange(size[axis])) * width
        first = starts.astype(int)
        share = np.minimum((first + 1 - starts) / width, 1).astype(np.float32)
        share = np.expand_dims(share, (1 - axis, 2))
        before, after = (image.take(x, axis, mode="clip") for x in (first, first + 1))
        image = share * before + (1 - share) * after
    return image
