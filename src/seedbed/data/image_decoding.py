"""The settings that give meaning to an image's stored values, and the scope in which they hold.

They belong to a model and not to a source, since predictions and other data sets must be read as
training read its images. Whoever reads records for a task therefore enters `decoding_as`, which
reaches every reader that calls `read_image`, a user's own included.
"""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import ClassVar, Literal, NamedTuple

import numpy as np
import pydantic

from seedbed.config import Config, setting


class ImageDecoding(Config):
    """How images of more than 8 bits, or of four bands, become RGB from 0 to 255."""

    key: ClassVar[str] = "task.image"
    """Where these settings are in a config, for messages."""

    value_range: tuple[pydantic.FiniteFloat, pydantic.FiniteFloat] | None = setting(
        "The stored values that become 0 and 255 in images of more than 8 bits, such as [0, 4095]. "
        "If unset, a new run takes it from the training split, or else 16 bits count in full.",
        default=None,
    )
    fourth_band: Literal["transparency", "ignored"] | None = setting(
        "What an image's alpha band is. If unset, it is transparency, unless a new run finds that "
        "the training images keep something else in it, such as infrared.",
        default=None,
    )

    @pydantic.field_validator("value_range")
    @classmethod
    def _ascending(cls, bounds: tuple[float, float] | None) -> tuple[float, float] | None:
        if bounds and bounds[0] >= bounds[1]:
            raise ValueError("give the smaller bound first.")
        return bounds

    def decodes_like(self, other: "ImageDecoding") -> bool:
        """Returns whether both give the same pixels for every image."""
        same_band = (self.fourth_band == "ignored") == (other.fourth_band == "ignored")
        return same_band and self.value_range == other.value_range

    def levels(self, values: np.ndarray) -> np.ndarray:
        """Converts stored values to bytes. Those outside the range are clipped, and NaN is 0."""
        if values.dtype == np.uint8:
            return values
        if self.value_range is None:
            if values.dtype.itemsize != 2 or values.dtype.kind == "f":
                raise ValueError(
                    f"its 32-bit values have no set range; set {self.key}.value_range, or save it "
                    "with 8 or 16 bits"
                )
            return ((values.astype(np.int32) - np.iinfo(values.dtype).min) >> 8).astype(np.uint8)
        low, high = self.value_range
        within = np.nan_to_num(values.astype(np.float32), nan=low).clip(low, high)
        return np.rint((within - low) * (255 / (high - low))).astype(np.uint8)


class StoredPixels(NamedTuple):
    """An image's values as its file holds them."""

    colours: np.ndarray
    """Of shape (height, width, 1 or 3)."""
    alpha: np.ndarray | None = None
    """Of shape (height, width), in an unsigned type whose largest value means opaque."""


Observer = Callable[[StoredPixels], None]

_DEFAULT = ImageDecoding()
_DECODING: ContextVar[ImageDecoding | None] = ContextVar("image_decoding", default=None)
_OBSERVER: ContextVar[Observer | None] = ContextVar("image_observer", default=None)


@contextlib.contextmanager
def decoding_as(decoding: ImageDecoding | None) -> Iterator[None]:
    """Makes this thread decode images with these settings."""
    token = _DECODING.set(decoding)
    try:
        yield
    finally:
        _DECODING.reset(token)


def current_decoding() -> ImageDecoding:
    """Returns the settings of the innermost `decoding_as`, or the default ones."""
    return _DECODING.get() or _DEFAULT


@contextlib.contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """Shows the observer each image that this thread decodes and that the settings can affect."""
    token = _OBSERVER.set(observer)
    try:
        yield
    finally:
        _OBSERVER.reset(token)


def notify_observer(stored: StoredPixels) -> None:
    """Calls the observer of the innermost `observing`, if there is one."""
    if observer := _OBSERVER.get():
        observer(stored)
