"""The role of each column of a table, as a config states it and as the table is then read."""

import itertools
import json
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pydantic

from seedbed.config import Config, setting
from seedbed.config.base import plain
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

LabelType = Literal["binary", "classes", "number"]
DatePart = Literal["days", "weekday", "month", "day", "hour"]
"""`days` counts from 1970, `weekday` is 1 on Monday, and `day` is the day of the month."""

MAX_CLASSES = 1000
MAX_LIST_SIZE = 1024


class Target(Config):
    """What a label column holds."""

    type: LabelType = setting("Two values, several classes or a number.", default="binary")
    classes: tuple[str, ...] = setting(
        "The classes by id. Of two values, the second is the positive one. It is empty for a "
        "number, and for 0 and 1 or true and false.",
        default=(),
        max_length=MAX_CLASSES,
    )


class ListColumn(Config):
    """A categorical column with several values per cell."""

    separator: str | None = setting(
        "What separates the values in text. If unset, it is found from the cells, or is a bar.",
        default=None,
        min_length=1,
    )
    size: int | None = setting(
        "The most values that are read from a cell. If unset, it is that of the longest cell near "
        "the start of the training data, up to 64.",
        default=None,
        gt=0,
        le=MAX_LIST_SIZE,
    )


class DateColumn(Config):
    """A column of dates, whose parts are numeric inputs."""

    written_as: Literal["date", "unix", "yyyymmdd", "yymmddhh"] = setting(
        "How a cell that is a number stands for a date.", default="date"
    )
    parts: tuple[DatePart, ...] = setting("The parts, in UTC.", default=("days",), min_length=1)


class Columns(Config):
    """The roles of a table's columns.

    The role of a column that is not named here is found from its name and its cells.
    """

    label: str | None = setting(
        "The column of labels. Unset: the one called label, click, clicked, target or y.",
        default=None,
    )
    label_type: LabelType | None = setting(
        "Whether the label has two values, several classes or a number. Unset: its cells decide.",
        default=None,
    )
    weight: str | None = setting(
        "The column with each row's weight in the loss and the scores.", default=None
    )
    group: str | None = setting(
        "The column of users or queries, within which rows are ranked for `ndcg`, `mrr` and "
        "`group_auc`. A holdout keeps each group on one side.",
        default=None,
    )
    numeric: tuple[str, ...] = setting("Columns of numbers.", default=())
    categorical: tuple[str, ...] = setting("Columns of categories or ids.", default=())
    lists: dict[str, ListColumn] = setting(
        "Columns with several categories per cell, such as Comedy|Drama.", default={}
    )
    dates: tuple[str, ...] = setting(
        "Columns of dates, whose weekday, hour and other parts are inputs.", default=()
    )
    ignored: tuple[str, ...] = setting("Columns that the model must not see.", default=())
    time: str | None = setting(
        "The column of event times, by which `data.holdout` takes the latest rows. Its parts are "
        "inputs, unless it is listed in another role. auto: detect it. null: there is none.",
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

    @property
    def names(self) -> list[str]:
        """The columns that have been given a role. The time and the group may have a second."""
        inputs = (*self.numeric, *self.categorical, *self.lists, *self.dates)
        return [*filter(None, [self.label, self.weight]), *inputs, *self.ignored]

    @pydantic.model_validator(mode="after")
    def _one_role_each(self) -> Self:
        names = self.names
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
    target: Target = Target()
    weight: str | None = None
    group: str | None = None
    lists: Mapping[str, ListColumn] = {}
    """Those of the categorical columns that have several values per cell."""
    dates: Mapping[str, DateColumn] = {}
    unique: tuple[str, ...] = ()
    """The columns that are left out because nearly every row has a value of its own."""

    @property
    def number_names(self) -> tuple[str, ...]:
        """The names of a row's `numbers`: the numeric columns, and then the parts of the dates."""
        parts = (f"{name}.{part}" for name, each in self.dates.items() for part in each.parts)
        return (*self.numeric, *parts)

    @property
    def number_slots(self) -> dict[str, slice]:
        """Where each numeric column, and each column of dates, lies among a row's `numbers`."""
        parts = {name: len(each.parts) for name, each in self.dates.items()}
        return _side_by_side(dict.fromkeys(self.numeric, 1) | parts)

    @property
    def code_slots(self) -> dict[str, slice]:
        """Where each categorical column lies among a row's `codes`. A list is padded with 0."""
        sizes = {name: each.size or 1 for name, each in self.lists.items()}
        return _side_by_side({name: sizes.get(name, 1) for name in self.categorical})

    def roles(self) -> dict[str, str]:
        """Returns the role of each column, such as `numeric` or `ignored`."""
        named = {
            "ignored": self.order,
            "unique": self.unique,
            "dates": self.dates,
            "time": [self.time],
            "numeric": self.numeric,
            "categorical": self.categorical,
            "lists": self.lists,
            "group": [self.group],
            "weight": [self.weight],
            "label": [self.label],
        }
        return {name: role for role, names in named.items() for name in names if name}

    def gives_batches_like(self, other: "Schema") -> bool:
        """Returns whether every place in a batch means the same under both schemas."""
        return all(
            getattr(self, name) == getattr(other, name)
            for name in ("number_names", "categorical", "code_slots", "target", "weight", "group")
        )

    def as_batch(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Returns the `numbers`, `codes` and `label` of converted rows, and any weight or group."""
        batch = {name: rows[name] for name in ("numbers", "codes", "label")}
        batch |= {name: rows[name][:, 0] for name in ("weight", "group") if getattr(self, name)}
        return {name: np.ascontiguousarray(column) for name, column in batch.items()}

    def as_text(self) -> str:
        """Returns text that is equal for equal schemas, for a cache's key."""
        return json.dumps([self, list(self.dates)], sort_keys=True, default=plain)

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
                ("numbers", "<f4", (len(self.number_names),)),
                ("codes", "<u4", (sum(x.stop - x.start for x in self.code_slots.values()),)),
                ("weight", "<f4", (int(self.weight is not None),)),
                ("group", "<u4", (int(self.group is not None),)),
            ]
        )


def _side_by_side(sizes: Mapping[str, int]) -> dict[str, slice]:
    bounds = itertools.pairwise(itertools.accumulate(sizes.values(), initial=0))
    return {name: slice(*pair) for name, pair in zip(sizes, bounds, strict=True)}


def criteo_schema(numeric: int = 13, categorical: int = 26) -> Schema:
    """Returns Criteo's layout: the label, the numeric columns, and then the categorical ones."""
    numbers = tuple(f"I{n + 1}" for n in range(numeric))
    categories = tuple(f"C{n + 1}" for n in range(categorical))
    return Schema("label", numbers, categories, ("label", *numbers, *categories))
