"""The 1,797 built-in handwritten digits, of 8 x 8 pixels.

They are the test set of "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak
(UCI Machine Learning Repository), licensed under CC BY 4.0
(https://creativecommons.org/licenses/by/4.0/). When the package is built, `hatch_build.py` takes
them from scikit-learn, rescales the grey levels from 0-16 to 0-255, and writes `digits.npz`.
"""

import functools
from pathlib import Path
from typing import Literal

import numpy as np

from seedbed.config import setting
from seedbed.data.holdout import hold_out_by_name
from seedbed.data.source import Record, Source, SourceConfig
from seedbed.errors import DataError

_FILE = Path(__file__).with_name("digits.npz")


class Digits(SourceConfig):
    """Selects one split of the built-in handwritten digits."""

    split: Literal["train", "validation", "test"] = setting(
        "The split to read. The three hold 70%, 15% and 15% of each class.", default="train"
    )

    def open(self) -> Source:
        return _splits()[self.split]


@functools.cache
def _splits() -> dict[str, Source]:
    train, rest = hold_out_by_name(_AllDigits(), 0.3)
    validation, test = hold_out_by_name(rest, 0.5)
    return {"train": train, "validation": validation, "test": test}


class _AllDigits(Source):
    labels: list[str]

    def __init__(self) -> None:
        if not _FILE.exists():
            raise DataError(
                f"{_FILE}: is missing. Installing Seedbed writes it, so run `pip install -e .` in "
                "the source folder."
            )
        with np.load(_FILE) as digits:
            self._images = np.repeat(digits["grey"][..., None], 3, axis=-1)
            self.labels = [str(label) for label in digits["labels"]]
        self._images.flags.writeable = False  # Every run in the process shares them.

    def __len__(self) -> int:
        return len(self._images)

    def read(self, index: int) -> Record:
        return {"image": self._images[index], "label": self.labels[index]}

    def place(self, index: int) -> str:
        return f"built-in digit {index}"
