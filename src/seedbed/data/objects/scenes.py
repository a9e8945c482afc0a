"""Generated scenes, so that a detector trains without any data."""

import functools
from typing import ClassVar

import cv2
import numpy as np

from seedbed.config import setting
from seedbed.data.catalogue import Category
from seedbed.data.digests import digest_of
from seedbed.data.digits import Digits
from seedbed.data.objects.annotations import Annotation, Objects, ObjectSource
from seedbed.data.source import Record, Source, SourceConfig
from seedbed.data.split_names import SplitName
from seedbed.seeding import generator

_SIDE = 96
_CELL = _SIDE // 2


class DigitScenes(SourceConfig):
    """Generated pictures of one to four handwritten digits, with boxes and masks."""

    data_kind: ClassVar[str] = "boxes"
    default_recipe: ClassVar[str] = "quick_retinanet"

    split: SplitName = setting(
        "The split of `digits` that they are made from, with one picture per digit.",
        default="train",
    )

    def open(self) -> Source:
        return _scenes_of(Digits(split=self.split).open(), self.split)


@functools.cache
def _scenes_of(digits: Source, split: str) -> Source:
    """Caches the source, because opening it draws every scene to count its objects."""
    return _Scenes(digits, split)


class _Scenes(ObjectSource):
    def __init__(self, digits: Source, split: str) -> None:
        self._digits = digits
        self._split = split
        self._digests = np.zeros(len(digits), np.uint64)
        kept = []
        for index in range(len(digits)):
            scene = self.read(index)
            self._digests[index] = digest_of(scene["image"].tobytes())
            # The masks are drawn again when they are read.
            hashes = [digest_of(mask.tobytes()) for mask in scene["objects"].masks]
            kept.append(scene["objects"]._replace(masks=hashes))
        super().__init__(kept, [Category(None, str(digit)) for digit in range(10)])

    def read(self, index: int) -> Record:
        rng = generator(0, "scene", self._split, index)
        image = np.full((_SIDE, _SIDE, 3), rng.uniform(0, 80, 3), np.float32)
        found = []
        for cell in rng.permutation(4)[: rng.integers(1, 5)]:
            digit = self._digits.read(int(rng.integers(len(self._digits))))
            side = int(rng.integers(_CELL // 2, _CELL + 1))
            top, left = _CELL * np.array(divmod(cell, 2)) + rng.integers(_CELL - side + 1, size=2)
            resized = cv2.resize(digit["image"][..., 0] / 255, (side, side))
            ink = np.zeros((_SIDE, _SIDE), np.float32)
            ink[top : top + side, left : left + side] = resized
            image += ink[..., None] * (rng.uniform(140, 255, 3).astype(np.float32) - image)
            mask = (ink > 0.3).astype(np.uint8)
            x, y, width, height = cv2.boundingRect(mask)
            box = (y, x, y + height, x + width)
            found.append(Annotation(box, Category(None, digit["label"]), mask=mask))
        return {"image": image.astype(np.uint8), "objects": Objects.of(found)}

    def digests(self) -> np.ndarray:
        return self._digests

    def place(self, index: int) -> str:
        return f"generated scene {index}"
