"""Moves an image, its boxes and its masks together into the model's frame, on the host."""

from typing import NamedTuple

import numpy as np
import pydantic
from jaxtyping import Float, UInt8

from seedbed.config import Config, setting
from seedbed.config.stored import Placeholder
from seedbed.data.distortions import DrawnOperations
from seedbed.data.transforms import Bounds, ImageFormat, ImageTransform

Size = tuple[int, int]


class Placement(NamedTuple):
    """Where an image goes in the frame: it is flipped, scaled, and cropped at `offset`."""

    original: Size
    scaled: Size
    frame: Size
    offset: Size = (0, 0)
    flips: tuple[bool, bool] = (False, False)
    """Whether the image is flipped vertically, and whether horizontally."""

    @classmethod
    def fitting(cls, original: Size, frame: Size, zoom: float = 1) -> "Placement":
        """Places an image in the top left corner, as large as fits in `zoom` times the frame."""
        scale = (np.round(zoom * np.array(frame)) / original).min()
        height, width = np.maximum(np.round(scale * np.array(original)), 1).astype(int).tolist()
        return cls(original, (height, width), frame)

    @property
    def scale(self) -> Float[np.ndarray, " 2"]:
        """The scaled height and width divided by the original ones."""
        return np.array(self.scaled) / self.original

    def image(self, pixels: np.ndarray, format_: ImageFormat, padded: Size) -> np.ndarray:
        """Returns the placed image, padded with the mean colour, which normalises to 0."""
        top, left = self.offset
        height, width = self.frame
        scaled = format_.resize(np.ascontiguousarray(self._flipped(pixels)), self.scaled)
        visible = scaled[top : top + height, left : left + width]
        canvas = np.empty((*padded, 3), np.float32)
        canvas[:] = np.array(format_.mean, np.float32) * 255
        canvas[: len(visible), : visible.shape[1]] = visible
        return canvas

    def boxes(self, boxes: Float[np.ndarray, "n 4"]) -> Float[np.ndarray, "n 4"]:
        """Returns the placed boxes, clipped to the frame, so that those outside it are empty."""
        corners = boxes.reshape(-1, 2, 2)
        corners = np.where(self.flips, self.original - corners[:, ::-1], corners)
        return np.clip(corners * self.scale - self.offset, 0, self.frame).reshape(-1, 4)

    def mask(
        self, mask: UInt8[np.ndarray, "height width"], box: Float[np.ndarray, " 4"], side: int
    ) -> UInt8[np.ndarray, "side side"]:
        """Crops a mask to a placed box, sampling from corner to corner. Values are 0 to 255."""
        last = np.array(self.original) - 1
        ends = (box.reshape(2, 2) + self.offset) / self.scaled * last
        points = np.linspace(ends[0], ends[1], side).T
        low = np.clip(points.astype(int), 0, last[:, None])
        high = np.minimum(low + 1, last[:, None])
        fraction = points - low
        mask = self._flipped(mask)
        rows = [
            mask[np.ix_(y, low[1])] * (1 - fraction[1]) + mask[np.ix_(y, high[1])] * fraction[1]
            for y in (low[0], high[0])
        ]
        interpolated = rows[0] + fraction[0, :, None] * (rows[1] - rows[0])
        return np.round(255 * interpolated).astype(np.uint8)

    def _flipped(self, pixels: np.ndarray) -> np.ndarray:
        return np.flip(pixels, tuple(np.flatnonzero(self.flips)))


class JitterConfig(Config):
    """Random scaling, cropping and flipping of training images."""

    scale: Bounds = setting(
        "The image is fitted to a random multiple of `image.size` in this range. If it is then "
        "too large, it is cropped at random.",
        default=(1.0, 1.0),
    )
    flip: bool = setting("Whether to flip half of the images horizontally.", default=True)
    vertical_flip: bool = setting("Whether to flip half of the images vertically.", default=False)
    policy: ImageTransform | None = setting(
        "`rand_augment` or `auto_augment`, applied first, at the image's own size. Boxes and masks "
        "move with the pixels.",
        default=None,
    )

    def draw(self, original: Size, frame: Size, rng: np.random.Generator) -> Placement:
        """Draws a random placement of an image in the frame."""
        fitted = Placement.fitting(original, frame, rng.uniform(*self.scale))
        spare = np.maximum(np.subtract(fitted.scaled, frame), 0)
        top, left = (spare * rng.random(2)).astype(int).tolist()
        vertical, horizontal = (rng.random(2) < 0.5).tolist()
        flips = (self.vertical_flip and vertical, self.flip and horizontal)
        return fitted._replace(offset=(top, left), flips=flips)

    @pydantic.field_validator("scale")
    @classmethod
    def _fits_in_memory(cls, scale: tuple[float, float]) -> tuple[float, float]:
        if scale[1] > 16:
            raise ValueError("the upper bound must not exceed 16.")
        return scale

    @pydantic.field_validator("policy")
    @classmethod
    def _can_move_boxes(cls, policy: ImageTransform | None) -> ImageTransform | None:
        if policy is not None and not isinstance(policy, DrawnOperations | Placeholder):
            raise ValueError("only rand_augment and auto_augment can move boxes with the pixels.")
        return policy
