"""Rows generated from the built-in digits, for trying a ranking model without data."""

from typing import ClassVar

import numpy as np

from seedbed.config import setting
from seedbed.data.digits import Digits
from seedbed.data.source import SourceConfig
from seedbed.data.split_names import SplitName
from seedbed.data.tables.rows import Rows
from seedbed.data.tables.schema import Schema

_SCHEMA = Schema("odd", tuple(f"ink{n}" for n in range(8)), tuple(f"shape{n}" for n in range(8)))


class DigitRows(SourceConfig):
    """A generated table for predicting whether a digit is odd.

    The numeric columns are the ink in each pixel column, and the categories are the shapes of the
    pixel rows.
    """

    data_kind: ClassVar[str] = "table"
    default_recipe: ClassVar[str] = "quick_dlrm"

    split: SplitName = setting("The split of `digits` to use.", default="train")

    def open(self) -> Rows:
        digits = Digits(split=self.split).open()
        records = [digits.read(index) for index in range(len(digits))]
        grey = np.stack([record["image"][..., 0] for record in records])
        rows = np.zeros(len(grey), _SCHEMA.dtype)
        rows["origin"] = np.arange(len(grey))
        rows["numbers"] = grey.sum(1)
        rows["codes"] = np.packbits(grey > 127, axis=2)[..., 0]
        rows["label"] = [int(record["label"]) % 2 for record in records]
        return Rows(_SCHEMA, lambda: [rows], lambda origin, _: f"generated row {origin + 1}")
