"""Moves an image, its boxes and its masks together into the model's frame, on the host."""

from typing import NamedTuple

import numpy as np
import pydantic
from jaxtyping import Float, UInt8

from seedbed.config import Config, setting
from seedbed.data.transforms import Bounds, ImageFormat

Size = tuple[int, int]


class Placement(NamedTuple):
    """An image is flipped, scaled, and cut to `frame` at `offset`."""

    original: Size
    scaled: Size
    frame: Size
    offset: Size = (0, 0)
    flips: tuple[bool, bool] = (False, False)
    """Upside down; left to right."""

    @classmethod
    def fitting(cls, original: Size, frame: Size, zoom: float = 1) -> "Placement":
        """As large as fits `zoom` times the frame, in the top left corner."""
        scale = (np.round(zoom * np.array(frame)) / original).min()
        height, width = np.maximum(np.round(scale * np.array(original)), 1).astype(int).tolist()
        return cls(original, (height, width), frame)

    @property
    def scale(self) -> Float[np.ndarray, " 2"]:
        return np.array(self.scaled) / self.original

    def image(self, pixels: np.ndarray, format_: ImageFormat, padded: Size) -> np.ndarray:
        """Padded with the mean colour, which the model's normalisation makes 0."""
        (top, left), (height, width) = self.offset, self.frame
        scaled = format_.resize(np.ascontiguousarray(self._flipped(pixels)), self.scaled)
        seen = scaled[top : top + height, left : left + width]
        canvas = np.empty((*padded, 3), np.float32)
        canvas[:] = np.array(format_.mean, np.float32) * 255
        canvas[: len(seen), : seen.shape[1]] = seen
        return canvas

    def boxes(self, boxes: Float[np.ndarray, "n 4"]) -> Float[np.ndarray, "n 4"]:
        """Clipped to the frame, so that those outside it are empty."""
        corners = boxes.reshape(-1, 2, 2)
        corners = np.where(self.flips, self.original - corners[:, ::-1], corners)
        return np.clip(corners * self.scale - self.offset, 0, self.frame).reshape(-1, 4)

    def mask(
        self, mask: UInt8[np.ndarray, "height width"], box: Float[np.ndarray, " 4"], side: int
    ) -> UInt8[np.ndarray, "side side"]:
        """What a placed box holds of a mask, from 0 to 255, sampled from corner to corner."""
        last = np.array(self.original) - 1
        ends = (box.reshape(2, 2) + self.offset) / self.scaled * last
        at = np.linspace(ends[0], ends[1], side).T
        low = np.clip(at.astype(int), 0, last[:, None])
        high, share = np.minimum(low + 1, last[:, None]), at - low
        mask = self._flipped(mask)
        rows = [
            mask[np.ix_(y, low[1])] * (1 - share[1]) + mask[np.ix_(y, high[1])] * share[1]
            for y in (low[0], high[0])
        ]
        return np.round(255 * (rows[0] + share[0, :, None] * (rows[1] - rows[0]))).astype(np.uint8)

    def _flipped(self, pixels: np.ndarray) -> np.ndarray:
        return np.flip(pixels, tuple(np.flatnonzero(self.flips)))


class JitterConfig(Config):
    scale: Bounds = setting(
        "The image is fitted to between these multiples of `image.size`. What is then too large "
        "is cropped at random.",
        default=(1.0, 1.0),
    )
    flip: bool = setting("Mirror half of the images, left to right.", default=True)
    vertical_flip: bool = setting("StepInputs half of them upside down.", default=False)

    def draw(self, original: Size, frame: Size, rng: np.random.Generator) -> Placement:
        fitted = Placement.fitting(original, frame, rng.uniform(*self.scale))
        spare = np.maximum(np.subtract(fitted.scaled, frame), 0)
        top, left = (spare * rng.random(2)).astype(int).tolist()
        down, across = (rng.random(2) < 0.5).tolist()
        flips = (self.vertical_flip and down, self.flip and across)
        return fitted._replace(offset=(top, left), flips=flips)

    @pydantic.field_validator("scale")
    @classmethod
    def _fits_in_memory(cls, scale: tuple[float, float]) -> tuple[float, float]:
        if scale[1] > 16:
            raise ValueError("the limit is 16.")
        return scale
