"""The 1,797 handwritten digits that ship with scikit-learn (Alpaydin and Kaynak, UCI)."""

import functools
import importlib.util
from pathlib import Path
from typing import Literal

import numpy as np

from seedbed.config import setting
from seedbed.data.holdout import hold_out_by_name
from seedbed.data.records.cached import Columns, cached
from seedbed.data.source import Record, Source, SourceConfig


class Digits(SourceConfig):
    split: Literal["train", "validation", "test"] = setting(
        "70%, 15% and 15% of each class.", default="train"
    )

    def open(self) -> Source:
        return _splits()[self.split]


@functools.cache
def _splits() -> dict[str, Source]:
    train, rest = hold_out_by_name(_AllDigits(), 0.3)
    validation, test = hold_out_by_name(rest, 0.5)
    return {"train": train, "validation": validation, "test": test}


def _from_scikit_learn() -> Columns:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return {"grey": np.round(digits.images * (255 / 16)).astype(np.uint8), "labels": digits.target}


class _AllDigits(Source):
    labels: list[str]

    def __init__(self) -> None:
        # Cached, since scikit-learn takes seconds to import.
        package = getattr(importlib.util.find_spec("sklearn"), "origin", None) or __file__
        digits = cached(Path(package), ("digits",), _from_scikit_learn)
        self._images = np.repeat(digits["grey"][..., None], 3, axis=-1)
        self._images.flags.writeable = False  # Every run in the process shares them.
        self.labels = [str(label) for label in digits["labels"]]

    def __len__(self) -> int:
        return len(self._images)

    def read(self, index: int) -> Record:
        return {"image": self._images[index], "label": self.labels[index]}

    def place(self, index: int) -> str:
        return f"built-in digit {index}"
