"""The 1,797 handwritten digits that ship with scikit-learn (Alpaydin and Kaynak, UCI)."""

from typing import Literal

import numpy as np

from seedbed.config import setting
from seedbed.data.holdout import hold_out
from seedbed.data.source import Record, Source, SourceConfig


class Digits(SourceConfig):
    split: Literal["train", "validation", "test"] = setting(
        "70%, 15% and 15% of each class.", default="train"
    )

    def open(self) -> Source:
        train, rest = hold_out(_AllDigits(), 0.3)
        validation, test = hold_out(rest, 0.5)
        return {"train": train, "validation": validation, "test": test}[self.split]


class _AllDigits(Source):
    labels: list[str]

    def __init__(self) -> None:
        from sklearn.datasets import load_digits  # Slow to import, and only needed here.

        digits = load_digits()
        grey = np.round(digits.images * (255 / 16)).astype(np.uint8)
        self._images = np.repeat(grey[..., None], 3, axis=-1)
        self.labels = [str(label) for label in digits.target]

    def __len__(self) -> int:
        return len(self._images)

    def read(self, index: int) -> Record:
        return {"image": self._images[index], "label": self.labels[index]}

    def place(self, index: int) -> str:
        return f"built-in digit {index}"
