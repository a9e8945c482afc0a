"""The role of each column of a table, as a config states it and as the table is then read."""

import json
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pydantic

from seedbed.config import Config, setting
from seedbed.data.delimited import column_key
from seedbed.data.tables.marks import Mark

TERABYTE_ROWS = (
    *(39_884_406, 39_043, 17_289, 7420, 20_263, 3, 7120, 1543, 63, 38_532_951, 2_953_546),
    *(403_346, 10, 2208, 11_938, 155, 4, 976, 14, 39_979_771, 25_641_295, 39_664_984),
    *(585_935, 12_972, 108, 36),
)
"""The sizes of Model Garden's vocabularies for Criteo's terabyte of logs."""

AUTO = "auto"
"""The value of `Columns.time` that asks for the column to be found."""

Format = Literal[
    "text", "number", "boolean", "date", "date_day_first", "decimal_point", "decimal_comma"
]
"""How the cells of a column are brought to one spelling."""


class Columns(Config):
    """The roles of a table's columns.

    A column that is not named here is numeric if it mostly holds numbers, and otherwise
    categorical.
    """

    label: str | None = setting(
        "The column of labels, which are 0 or 1, or true or false. Unset: the one called label, "
        "click, clicked, target or y.",
        default=None,
    )
    numeric: tuple[str, ...] = setting("Columns of numbers.", default=())
    categorical: tuple[str, ...] = setting("Columns of categories or ids.", default=())
    ignored: tuple[str, ...] = setting("Columns that the model must not see.", default=())
    time: str | None = setting(
        "The column of event times, by which `data.holdout` takes the latest rows. It is an input "
        "only if it is also listed as one. auto: detect it. null: there is none.",
        default=AUTO,
    )
    formats: dict[str, Format | None] = setting(
        "How these columns are spelled, such as date_day_first, or decimal_comma for numbers; null "
        "takes the text as it is. Others get a format from their cells.",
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
    """The roles of all the columns that are read, once they have been inferred."""

    label: str
    numeric: tuple[str, ...]
    categorical: tuple[str, ...]
    order: tuple[str, ...] = ()
    """All the columns of the training file, which name those of a file without a header."""
    time: str | None = None
    prepared: bool = False
    is_labelled: bool = True
    """It is False for rows that are only to be scored."""
    time_is_inferred: bool = False
    """Whether the time column was detected. If so, a row without a time is not an error."""
    formats: Mapping[str, Format] | None = None
    """The format of each column that needs one, or None for a run stored without formats."""
    known_codes: Mapping[str, str] = {}
    """The codes that such a run has learned for each column, as its config stores them."""
    decimal_mark: Mark | None = None
    """That of the training file, for another whose cells do not show their own."""

    def as_text(self) -> str:
        """Returns text that is equal for equal schemas, for a cache's key."""
        return json.dumps(self, sort_keys=True)

    def of_one_column(self, name: str) -> "Schema":
        """Returns the schema that reads only this column of the same files, as a category."""
        return Schema(self.label, (), (name,), self.order, is_labelled=False, formats={})

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of one converted row. `origin` is the row's position in the files."""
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
    """Returns Criteo's layout: the label, the numeric columns, and then the categorical ones."""
    numbers = tuple(f"I{n + 1}" for n in range(numeric))
    categories = tuple(f"C{n + 1}" for n in range(categorical))
    return Schema("label", numbers, categories, ("label", *numbers, *categories))
