"""Crops, flips and resizing of single images, on the host."""

import abc
import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import cv2
import numpy as np
import pydantic
from PIL import Image

from seedbed.config import Choice, setting
from seedbed.data.image_decoding import ImageDecoding
from seedbed.data.pixel_ops import to_bytes


def _square_if_single(size: Any) -> Any:
    return (size, size) if isinstance(size, int | float | str) else size


def _ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("give the smaller bound first.")
    return bounds


_Side = Annotated[int, pydantic.Field(gt=0, le=16384)]
_Positive = pydantic.PositiveFloat
_Fraction = Annotated[float, pydantic.Field(gt=0, le=1)]
Size = Annotated[tuple[_Side, _Side], pydantic.BeforeValidator(_square_if_single)]
Shares = Annotated[tuple[_Fraction, _Fraction], pydantic.AfterValidator(_ascending)]
Bounds = Annotated[tuple[_Positive, _Positive], pydantic.AfterValidator(_ascending)]

Levels = Literal["whole", "fractional", "unbounded"]
"""What is known of an image's pixels. `whole` ones are integers from 0 to 255 in an image of the
model's size, `fractional` ones are within that range, and `unbounded` ones may be outside it."""


class ImageFormat(ImageDecoding):
    """The decoding, the size and the normalisation of the images that a model takes."""

    size: Size = setting("The height and width, or one number for a square.", default=(224, 224))
    interpolation: Literal["bilinear", "area", "antialiased"] = setting(
        "bilinear has half-pixel centres and no antialiasing, like TensorFlow's. area averages "
        "when it shrinks, which suits photos much larger than `size`. antialiased is Pillow's "
        "bilinear filter, which PyTorch's models are trained with.",
        default="bilinear",
    )
    mean: tuple[float, float, float] = setting(
        "The mean to subtract from RGB values in the range 0 to 1.", default=(0.485, 0.456, 0.406)
    )
    std: tuple[_Positive, _Positive, _Positive] = setting(
        "The standard deviation to divide them by afterwards.", default=(0.229, 0.224, 0.225)
    )

    def resize(self, image: np.ndarray, size: tuple[int, int] | None = None) -> np.ndarray:
        """Returns float32 pixels from 0 to 255, resized to `size` or else to the model's size.

        They are not rounded to uint8, since the upstream frameworks do not round either.
        """
        size = size or self.size
        if self.interpolation == "antialiased":  # Pillow takes and returns only bytes.
            picture = Image.fromarray(to_bytes(image))
            image = np.asarray(picture.resize(size[::-1], Image.Resampling.BILINEAR))
        image = image.astype(np.float32, copy=False)
        if image.shape[:2] == size:
            return image
        shrinks = image.shape[0] >= size[0] and image.shape[1] >= size[1]
        method = cv2.INTER_AREA if self.interpolation == "area" and shrinks else cv2.INTER_LINEAR
        return cv2.resize(image, size[::-1], interpolation=method)

    def normalise(self, pixels: Any) -> Any:
        """Subtracts the mean from pixels in 0 to 255, and divides by the standard deviation."""
        mean, std = np.array([self.mean, self.std], np.float32) * 255
        return (pixels - mean) / std


class Box(NamedTuple):
    """A rectangle in an image, in pixels."""

    top: int
    left: int
    height: int
    width: int

    def crop(self, image: np.ndarray) -> np.ndarray:
        """Returns the part of the image inside the box, as a view."""
        return image[self.top : self.top + self.height, self.left : self.left + self.width]


class ImageTransform(Choice):
    """One step of augmentation or preprocessing, applied to a single image."""

    types: ClassVar[Mapping[str, str]] = {
        "random_resized_crop": "seedbed.data.transforms:RandomResizedCrop",
        "pad_and_crop": "seedbed.data.transforms:PadAndCrop",
        "flip": "seedbed.data.transforms:Flip",
        "center_crop": "seedbed.data.transforms:CenterCrop",
        "resize_and_crop": "seedbed.data.transforms:ResizeAndCrop",
        "scale_and_crop": "seedbed.data.scaling:ScaleAndCrop",
        "rand_augment": "seedbed.data.distortions:RandAugment",
        "auto_augment": "seedbed.data.distortions:AutoAugment",
        "color_jitter": "seedbed.data.distortions:ColorJitter",
        "random_erasing": "seedbed.data.distortions:RandomErasing",
    }

    @abc.abstractmethod
    def __call__(
        self, image: np.ndarray, target: ImageFormat, rng: np.random.Generator
    ) -> np.ndarray:
        """Transforms (height, width, 3) pixels from 0 to 255, without modifying `image`."""

    def levels_after(self, levels: Levels) -> Levels:
        """Says what is known of the result's pixels, which decides whether bytes can hold them."""
        return "unbounded"


def levels_after(transforms: Iterable[ImageTransform]) -> Levels:
    """Says what is known of the pixels after these transforms and the final resizing."""
    levels: Levels = "fractional"
    for transform in transforms:
        # A user's subclass may do anything, whatever the class that it extends does.
        is_known = "levels_after" in vars(type(transform))
        levels = transform.levels_after(levels) if is_known else "unbounded"
    return levels


class CenterCrop(ImageTransform):
    """Crops the central square, and resizes it."""

    fraction: _Fraction = setting(
        "The square's side as a fraction of the image's shorter side.", default=0.875
    )

    def __call__(
        self, image: np.ndarray, target: ImageFormat, rng: np.random.Generator
    ) -> np.ndarray:
        return target.resize(self.box(*image.shape[:2]).crop(image))

    def levels_after(self, levels: Levels) -> Levels:
        return "fractional" if levels == "whole" else levels

    def box(self, height: int, width: int) -> Box:
        """Returns the square to crop from an image of this size."""
        side = max(self.fraction * min(height, width), 1)
        return Box(int((height - side) / 2), int((width - side) / 2), int(side), int(side))


class ResizeAndCrop(ImageTransform):
    """Resizes with Pillow's antialiasing, then takes the centre, as timm and Hugging Face do."""

    fraction: _Fraction = setting(
        "The crop's side as a fraction of the resized image's side.", default=0.875
    )
    filter: Literal["bilinear", "bicubic"] = setting(
        "Pillow's resampling filter.", default="bilinear"
    )
    keep_aspect: bool = setting(
        "Keep the aspect ratio. If false, the image is squeezed to the crop's shape.", default=True
    )
    odd_margin: Literal["floor", "round"] = setting(
        "How an odd margin is halved: floor (Hugging Face), or round to even (timm).",
        default="floor",
    )

    def __call__(
        self, image: np.ndarray, target: ImageFormat, rng: np.random.Generator
    ) -> np.ndarray:
        size, shape = np.array(target.size), np.array(image.shape[:2])
        scaled = (size / self.fraction + 1e-6).astype(int)
        if self.keep_aspect:
            tight = np.argmax(scaled / shape)
            scaled = scaled[tight] * shape // shape[tight]
        margin = (scaled - size) / 2
        corner = np.floor(margin) if self.odd_margin == "floor" else np.rint(margin)
        photo = Image.fromarray(to_bytes(image))
        method = Image.Resampling[self.filter.upper()]
        if scaled.prod() <= 100 * size.prod():
            whole = np.asarray(photo.resize(tuple(scaled[::-1]), method))
            return Box(int(corner[0]), int(corner[1]), *target.size).crop(whole)
        # A thin strip would grow to gigabytes. Resizing only its crop may round differently.
        top, left = corner * shape / scaled
        bottom, right = (corner + size) * shape / scaled
        return np.asarray(photo.resize(target.size[::-1], method, (left, top, right, bottom)))

    def levels_after(self, levels: Levels) -> Levels:
        return "whole"


class RandomResizedCrop(ImageTransform):
    """Crops and resizes a box of random area and shape, or the centre if none fits."""

    area: Shares = setting("The bounds of the box's share of the image.", default=(0.08, 1.0))
    aspect: Bounds = setting("The bounds of its width over its height.", default=(3 / 4, 4 / 3))
    uniform_in: Literal["area", "height"] = setting(
        "area, with a log-uniform aspect, is PyTorch's draw. height, with a uniform aspect, is "
        "TensorFlow's; it favours small boxes and never takes the whole image.",
        default="area",
    )
    attempts: int = setting(
        "The number of boxes to try before cropping the centre.", default=10, gt=0, le=1000
    )
    resize: bool = setting("Resize the crop. If false, a later transform does that.", default=True)

    def __call__(
        self, image: np.ndarray, target: ImageFormat, rng: np.random.Generator
    ) -> np.ndarray:
        cropped = self.box(image.shape[0], image.shape[1], rng).crop(image)
        return target.resize(cropped) if self.resize else cropped

    def levels_after(self, levels: Levels) -> Levels:
        return "fractional" if levels == "whole" else levels

    def box(self, height: int, width: int, rng: np.random.Generator) -> Box:
        """Draws the box to crop from an image of this size."""
        draw = self._draw_area if self.uniform_in == "area" else self._draw_height
        for _ in range(self.attempts):
            rows, columns = draw(height, width, rng)
            if self.uniform_in == "height" and (rows, columns) == (height, width):
                break
            if 0 < rows <= height and 0 < columns <= width:
                top, left = rng.integers([height - rows + 1, width - columns + 1])
                return Box(int(top), int(left), rows, columns)
        return CenterCrop().box(height, width)

    def _draw_area(self, height: int, width: int, rng: np.random.Generator) -> tuple[int, int]:
        area = rng.uniform(*self.area) * height * width
        aspect = math.exp(rng.uniform(math.log(self.aspect[0]), math.log(self.aspect[1])))
        return round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))

    def _draw_height(self, height: int, width: int, rng: np.random.Generator) -> tuple[int, int]:
        aspect = rng.uniform(*self.aspect)
        least, most = (math.sqrt(share * height * width / aspect) for share in self.area)
        shortest = math.ceil(least)
        tallest = int(min(most, height, (width + 0.5) / aspect))
        rows = int(rng.integers(shortest, tallest + 1)) if shortest <= tallest else 0
        return rows, round(rows * aspect)


class PadAndCrop(ImageTransform):
    """Resizes, then shifts by a random number of pixels."""

    pixels: int = setting("The padding on each side.", default=4, gt=0, le=4096)
    fill: Literal["black", "reflect"] = setting("How to fill the padding.", default="black")

    def __call__(
        self, image: np.ndarray, target: ImageFormat, rng: np.random.Generator
    ) -> np.ndarray:
        border = cv2.BORDER_CONSTANT if self.fill == "black" else cv2.BORDER_REFLECT_101
        pad = self.pixels
        padded = cv2.copyMakeBorder(target.resize(image), pad, pad, pad, pad, border)
        top, left = rng.integers(2 * pad + 1, size=2)
        return Box(top, left, *target.size).crop(padded)

    def levels_after(self, levels: Levels) -> Levels:
        return levels


class Flip(ImageTransform):
    """Flips the image horizontally at random."""

    probability: float = setting("The probability of a flip.", default=0.5, ge=0, le=1)

    def __call__(
        self, image: np.ndarray, target: ImageFormat, rng: np.random.Generator
    ) -> np.ndarray:
        return cv2.flip(image, 1) if rng.random() < self.probability else image

    def levels_after(self, levels: Levels) -> Levels:
        return levels
