"""Clips generated from the built-in digits, whose classes differ only in how they move."""

import functools
from collections.abc import Iterator, Sequence
from typing import ClassVar

import cv2
import numpy as np

from seedbed.config import setting
from seedbed.data.digests import digest_of
from seedbed.data.digits import Digits
from seedbed.data.source import Record, Source, SourceConfig
from seedbed.data.split_names import SplitName
from seedbed.seeding import generator

_STEPS = {"down": (1, 0), "left": (0, -1), "right": (0, 1), "up": (-1, 0)}
_SIDE = 32
_DIGIT = 16
_FRAMES = 16


class MovingDigits(SourceConfig):
    """Generated clips of a sliding digit that wraps around, so no one frame shows its class."""

    data_kind: ClassVar[str] = "videos"
    default_recipe: ClassVar[str] = "quick_video"

    split: SplitName = setting("The split of the built-in digits to use.", default="train")

    def open(self) -> Source:
        return _Clips(Digits(split=self.split).open(), self.split)


class _Clips(Source):
    has_videos = True
    labels: list[str]

    def __init__(self, digits: Source, split: str) -> None:
        self._digits, self._split = digits, split
        self.labels = [list(_STEPS)[index % len(_STEPS)] for index in range(len(digits))]

    def __len__(self) -> int:
        return len(self._digits)

    def read(self, index: int) -> Record:
        canvas = np.zeros((_SIDE, _SIDE, 3), np.uint8)
        canvas[:_DIGIT, :_DIGIT] = cv2.resize(self._digits.read(index)["image"], (_DIGIT, _DIGIT))
        label = self.labels[index]
        rng = generator(0, "motion", self._split, index)
        start = rng.integers(_SIDE, size=2)
        step = rng.integers(1, 3) * np.array(_STEPS[label])
        return {"video": _Sliding(np.roll(canvas, start, (0, 1)), step), "label": label}

    def place(self, index: int) -> str:
        return f"generated clip {index}"

    def digests(self) -> np.ndarray:
        return self._digests

    @functools.cached_property
    def _digests(self) -> np.ndarray:
        # The first two frames decide all the others.
        starts = (self.read(index)["video"].frames([0, 1]) for index in range(len(self)))
        return np.array([digest_of(*(x.tobytes() for x in start)) for start in starts], np.uint64)


class _Sliding:
    """A video that shifts its first frame by `step` pixels per frame."""

    def __init__(self, first: np.ndarray, step: np.ndarray) -> None:
        self._first, self._step = first, step

    def __len__(self) -> int:
        return _FRAMES

    def frames(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        return (np.roll(self._first, index * self._step, (0, 1)) for index in indices)
