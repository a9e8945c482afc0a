"""Encodes an image as one token for each of its values, and decodes samples into pictures."""

import math
import os
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import cv2
import numpy as np
import pydantic

from seedbed.config import setting
from seedbed.data import Record, Source
from seedbed.data.image_decoding import ImageDecoding, decoding_as
from seedbed.data.images import is_image, read_image
from seedbed.data.in_memory import images_in
from seedbed.data.transforms import Box, ImageFormat, ImageTransform, Size
from seedbed.errors import DataError, InputError, UnreadableRecordError
from seedbed.task.exported_images import colour_chart
from seedbed.tasks.sequence.positions import MAX_LENGTH, Extent
from seedbed.tasks.sequence.tokens import Row, TokensConfig


class Pixels(TokensConfig, ImageDecoding):
    """An image's values in row-major order, with channels last. 0 is a value, not padding."""

    reads: ClassVar[tuple[str, ...]] = ("image",)
    key: ClassVar[str] = "task.tokens"

    size: Size = setting(
        "The height and width, or one number for both. Other images are cropped to that aspect "
        "ratio and resized.",
        default=(32, 32),
    )
    channels: Literal[1, 3] = setting(
        "The number of channels. With 1, images are converted to grey.", default=3
    )
    augment: tuple[ImageTransform, ...] = setting(
        "The transforms applied to training images after resizing.", default=()
    )
    label: bool = setting(
        "Whether to append the class id as a last token. Evaluation then scores only that token.",
        default=False,
    )
    pixel_weight: float = setting(
        "The weight of each pixel in training, where the label has a weight of 1.",
        default=0.01,
        ge=0,
    )
    classes: tuple[str, ...] | None = setting(
        "The class names in the order of their ids. If unset, they come from the data.",
        default=None,
    )

    @property
    def shape(self) -> tuple[int, int, int]:
        """The height, width and number of channels of an image."""
        return (*self.size, self.channels)

    @property
    def extent(self) -> Extent:
        length = math.prod(self.shape)
        return Extent.flat(length + 1) if self.label else Extent(length, self.shape)

    @property
    def vocabulary(self) -> int:
        classes = len(self.classes or ()) if self.label else 0
        return max(256, classes)

    def encode(self, record: Record, rng: np.random.Generator, training: bool) -> Row:
        image = self._fitted(record["image"])
        if training:
            for transform in self.augment:
                image = transform(image, self._format, rng)
        tokens = self._flat(image)
        if not self.label:
            return tokens, np.ones(len(tokens))
        weights = np.full(len(tokens), self.pixel_weight if training else 0.0)
        return np.append(tokens, self._class_id(record)), np.append(weights, 1)

    def read(self, file: Path) -> Record:
        self._refuse_to_predict_labels()
        return {"image": read_image(file)}

    def records_in(self, values: Any) -> Source:
        self._refuse_to_predict_labels()
        return images_in(values)

    def example_input(self, vocabulary: int) -> Any:
        return colour_chart(self.size)

    def prompt(self, text: str) -> np.ndarray:
        try:
            with decoding_as(self):
                tokens = self._flat(self._fitted(read_image(os.path.expanduser(text))))
        except UnreadableRecordError as error:
            raise InputError(
                f"{text} {error}. For this run, --prompt names an image, whose upper half is kept."
            ) from None
        return tokens[: self.size[0] // 2 * self.size[1] * self.channels]

    def decode(self, tokens: np.ndarray) -> np.ndarray:
        picture = np.zeros(math.prod(self.shape), np.uint8)
        picture[: len(tokens)] = tokens[: len(picture)]
        return picture.reshape(self.shape if self.channels == 3 else self.size)

    def drawable(self, vocabulary: int) -> range:
        return range(256)

    def takes(self, file: str) -> bool:
        return is_image(file)

    def for_data(self, train: Source) -> Self:
        if not self.label or self.classes:
            return self
        if train.labels is None:
            raise DataError(f"{train.place(0)}: has no label. Set task.tokens.label=false.")
        return self.replace(classes=train.classes or sorted(set(map(str, train.labels))))

    def inert_settings(self) -> dict[str, str]:
        return {} if self.label else dict.fromkeys(("pixel_weight", "classes"), "label is false")

    @property
    def _format(self) -> ImageFormat:
        return ImageFormat(size=self.size, interpolation="area")

    def _fitted(self, image: np.ndarray) -> np.ndarray:
        """Crops the centre of an image to the right aspect ratio, and resizes it."""
        shape = np.array(image.shape[:2])
        kept = np.maximum(np.rint(min(shape / self.size) * np.array(self.size)), 1).astype(int)
        return self._format.resize(Box(*(shape - kept) // 2, *kept).crop(image))

    def _flat(self, image: np.ndarray) -> np.ndarray:
        image = self._format.resize(image)
        if self.channels == 1:
            image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        return np.rint(image).clip(0, 255).astype(np.int32).ravel()

    def _refuse_to_predict_labels(self) -> None:
        if self.label:
            raise InputError("This run scores only labels, which files lack. Use eval --data.")

    def _class_id(self, record: Record) -> int:
        label = record.get("label")
        classes = self.classes or ()
        if label not in classes:
            raise DataError(f"The label {label!r} is not among task.tokens.classes. Add it there.")
        return classes.index(label)

    @pydantic.model_validator(mode="after")
    def _within_limits(self) -> Self:
        if math.prod(self.shape) >= MAX_LENGTH:
            raise ValueError(f"size gives more than the limit of {MAX_LENGTH:,} tokens.")
        return self
