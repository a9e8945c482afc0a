"""Which column is what: as a config states it, and as a table is then read."""

import json
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pydantic

from seedbed.config import Config, setting
from seedbed.data.delimited import column_key

TERABYTE_ROWS = (
    *(39_884_406, 39_043, 17_289, 7420, 20_263, 3, 7120, 1543, 63, 38_532_951, 2_953_546),
    *(403_346, 10, 2208, 11_938, 155, 4, 976, 14, 39_979_771, 25_641_295, 39_664_984),
    *(585_935, 12_972, 108, 36),
)
"""The sizes of Model Garden's vocabularies for Criteo's terabyte of logs."""

AUTO = "auto"
"""The value of `Columns.time` that asks for the column to be found."""

Format = Literal["text", "number", "boolean", "date", "date_day_first"]
"""How the cells of a column are brought to one spelling."""


class Columns(Config):
    """A column that is named nowhere is numeric if it mostly holds numbers, or else categorical."""

    label: str | None = setting(
        "0 or 1, or true or false. Unset: label, click, clicked, target or y.", default=None
    )
    numeric: tuple[str, ...] = setting("Columns of numbers.", default=())
    categorical: tuple[str, ...] = setting("Columns of categories or ids.", default=())
    ignored: tuple[str, ...] = setting("Columns that the model must not see.", default=())
    time: str | None = setting(
        "The time of the event. `data.holdout` takes the latest rows, and it is an input only if "
        "listed as one. auto: the column that evidently is one, if any. null: there is none.",
        default=AUTO,
    )
    formats: dict[str, Format | None] = setting(
        "How these columns of categories or times are spelled, such as date_day_first; null takes "
        "the text as it is. Others get a format from their cells.",
        default={},
    )
    prepared: bool | None = setting(
        "As in Model Garden: numbers have had their logarithm taken, and ids are table rows. "
        "Unset: true for Criteo's layout with decimal ids and no header.",
        default=None,
    )

    @pydantic.model_validator(mode="after")
    def _one_role_each(self) -> Self:
        names = [*filter(None, [self.label]), *self.numeric, *self.categorical, *self.ignored]
        keys = [column_key(name) for name in names]
        if twice := [name for name, key in zip(names, keys, strict=True) if keys.count(key) > 1]:
            raise ValueError(f"{twice[0]} is named twice. Give each column one role.")
        return self


class Schema(NamedTuple):
    label: str
    numeric: tuple[str, ...]
    categorical: tuple[str, ...]
    order: tuple[str, ...] = ()
    """All the columns of the training file, which name those of a file without a header."""
    time: str | None = None
    prepared: bool = False
    is_labelled: bool = True
    """False for rows that are only to be scored."""
    time_is_inferred: bool = False
    """The user did not name the time, so a row without one is no error."""
    formats: Mapping[str, Format] | None = None
    """By column, for those that need one. None for a run that was stored without formats."""
    known_codes: Mapping[str, str] = {}
    """For such a run: by column, the codes that it has learned, as its config stores them."""

    def as_text(self) -> str:
        """Returns text that is equal for equal schemas, for a cache's key."""
        return json.dumps(self, sort_keys=True)

    def of_one_column(self, name: str) -> "Schema":
        """Returns the schema that reads only this column of the same files, as a category."""
        return Schema(self.label, (), (name,), self.order, is_labelled=False, formats={})

    @property
    def dtype(self) -> np.dtype[Any]:
        """Of one converted row. `origin` is its number in the files."""
        return np.dtype(
            [
                ("origin", "<i8"),
                ("time", "<f8", (int(self.time is not None),)),
                ("label", "<f4"),
                ("numbers", "<f4", (len(self.numeric),)),
                ("codes", "<u4", (len(self.categorical),)),
            ]
        )


def criteo_schema(numeric: int = 13, categorical: int = 26) -> Schema:
    """The label, the numbers and then the categories, under the names of Criteo's contest."""
    numbers = tuple(f"I{n + 1}" for n in range(numeric))
    categories = tuple(f"C{n + 1}" for n in range(categorical))
    return Schema("label", numbers, categories, ("label", *numbers, *categories))
