"""Turns the arrays that a program passes to `predict` into records."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from seedbed.data.image_decoding import current_decoding
from seedbed.data.images import upright_rgb
from seedbed.data.source import Record, Source
from seedbed.errors import InputError

_CHANNELS = (1, 3, 4)


class Records(Source):
    """A source with one record per item of `values`, or a single record if `is_one(values)`."""

    def __init__(
        self, values: Any, is_one: Callable[[Any], bool], make: Callable[[Any], Record]
    ) -> None:
        items = [values] if is_one(values) else values
        if not hasattr(items, "__len__") or hasattr(items, "keys"):
            raise InputError(f"Cannot predict for a {type(values).__name__}. Give files or arrays.")
        self._records = []
        for index in range(len(items)):
            try:
                self._records.append(make(items[index]))
            except InputError as error:
                raise InputError(f"Input {index} {error}") from None

    def __len__(self) -> int:
        return len(self._records)

    def read(self, index: int) -> Record:
        return self._records[index]


class Frames:
    """A video whose frames are already decoded."""

    def __init__(self, frames: Sequence[Any]) -> None:
        if not hasattr(frames, "__len__") or not len(frames) or is_one_image(frames):
            raise InputError("is no video. Give its frames, as (frames, height, width, 3).")
        peak = _peak(frames)  # A dark frame alone could pass for fractions.
        self._frames = [as_image(frame, peak) for frame in frames]

    def __len__(self) -> int:
        return len(self._frames)

    def frames(self, indices: Sequence[int]) -> Any:
        """Yields the frames at these indices."""
        return (self._frames[index] for index in indices)


def images_in(values: Any) -> Source:
    """Returns a source of the given image, or of each image in a sequence or a data set."""
    if is_hub_dataset(values):
        columns = [name for name, x in values.features.items() if type(x).__name__ == "Image"]
        if len(columns) != 1:
            raise InputError("The data set has no single column of images. Give dataset[NAME].")
        values = values.with_format(None)[columns[0]]
    peak = _peak(values) if isinstance(values, np.ndarray) else None
    return Records(values, is_one_image, lambda value: {"image": as_image(value, peak)})


def videos_in(values: Any) -> Source:
    """Returns a source of the given video, or of each video in a sequence."""
    return Records(values, _is_one_video, lambda value: {"video": Frames(value)})


def is_hub_dataset(value: Any) -> bool:
    """Returns whether the value is a Hugging Face `Dataset`, without importing that library."""
    return isinstance(value, getattr(sys.modules.get("datasets.arrow_dataset"), "Dataset", ()))


def is_one_image(value: Any) -> bool:
    """Returns whether the value is a single image, as opposed to a sequence of images."""
    shape: Sequence[int] = getattr(value, "shape", ())
    in_colour = len(shape) == 3 and shape[-1] in _CHANNELS
    return isinstance(value, Image.Image) or len(shape) == 2 or in_colour


def as_image(value: Any, peak: float | None = None) -> np.ndarray:
    """Converts an array or a Pillow image to the pixels that `read_image` would give.

    Floats run from 0 to 1 if none is above 1, and otherwise from 0 to 255. `peak` is the largest
    float of the batch or the video that the image is part of, which then decides for all of it.
    """
    if isinstance(value, Image.Image):
        try:
            return upright_rgb(value)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot be read: {error}.") from None
    if not is_one_image(value) or not np.asarray(value).size:
        found = f"has the shape {tuple(value.shape)}" if hasattr(value, "shape") else "is no array"
        raise InputError(f"{found}. An image is (height, width, 3), grey, RGBA, or Pillow's.")
    pixels = np.asarray(value)
    decoding = current_decoding()
    if decoding.value_range and pixels.dtype.kind in "iuf" and pixels.dtype != np.uint8:
        if pixels.shape[2:] == (4,) and decoding.fourth_band != "ignored":
            raise InputError(f"has four channels of {pixels.dtype}. Give its colours alone.")
        pixels = decoding.levels(pixels)
    if pixels.dtype != np.uint8:
        pixels = _as_bytes(pixels, _peak(pixels) if peak is None else peak)
    if pixels.shape[2:] == (1,):
        pixels = pixels[..., 0]
    return upright_rgb(Image.fromarray(pixels))


def _peak(values: Any) -> float:
    """Returns the largest float in an array or a sequence of arrays, or 0 if there is none."""
    if not hasattr(values, "shape"):
        return max((_peak(x) for x in values if hasattr(x, "shape")), default=0)
    array = np.asarray(values)
    if array.dtype == object:
        return _peak(list(array.flat))
    return float(array.max(initial=0)) if array.dtype.kind == "f" else 0


def _as_bytes(pixels: np.ndarray, peak: float) -> np.ndarray:
    if pixels.dtype.kind not in "biuf":
        raise InputError(f"holds {pixels.dtype}, but pixels are numbers.")
    if not 0 <= pixels.min() <= pixels.max() <= 255:
        raise InputError(
            f"has pixels from {pixels.min():g} to {pixels.max():g}. Give them from 0 to 255, or "
            "as floats from 0 to 1; the model normalises them itself."
        )
    if 1 < peak < 2 and pixels.max() > 1:  # Read as 0 to 255, the image would be black.
        raise InputError(
            f"has floats up to {pixels.max():.8g}. Clip them if they are meant to run from 0 to "
            "1, and otherwise give them as uint8."
        )
    scale = 255 if pixels.dtype.kind in "bf" and peak <= 1 else 1
    return np.asarray(np.rint(pixels.astype(np.float32) * scale), np.uint8)


def _is_one_video(value: Any) -> bool:
    if is_one_image(value):  # `Frames` says what is wrong with it.
        return True
    return hasattr(value, "__len__") and len(value) > 0 and is_one_image(next(iter(value)))
