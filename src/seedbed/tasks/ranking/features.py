"""Learns statistics and vocabularies from the training rows."""

import base64
from typing import Any, Self

import numpy as np
import pydantic

from seedbed.config import Config, setting
from seedbed.data.tables.marks import Mark
from seedbed.data.tables.rows import Rows
from seedbed.data.tables.schema import (
    AUTO,
    DateColumn,
    Format,
    LabelType,
    ListColumn,
    Schema,
    Target,
)

MAX_ROWS = 2**31 - 2**20
"""Ids are int32, and bins and padding need room."""
_ROWS_PER_VALUE = 16
_MIN_ROWS = 1024
MAX_FREQUENT = 2**19
"""The limit for all columns together, which keeps the stored config small enough to load."""
_MAX_OTHERS_PER_COLUMN = 2**11
_MAX_OTHERS = 2**16
_SIZES_TRIED = 64
_FEW_VALUES = 1024
_ROUNDS_OF_SHARING = 8


class Number(Config):
    """The statistics of one numeric column."""

    name: str = setting("The name of the column.")
    mean: float = setting("The mean of the column's logarithms.", default=0.0)
    deviation: float = setting(
        "The standard deviation of the column's logarithms.", default=1.0, gt=0
    )
    edges: tuple[float, ...] = setting(
        "The values at which the second and later bins start.", default=()
    )
    limits: tuple[float, float] | None = setting(
        "The range to which values are clipped, so that a later date looks like the latest.",
        default=None,
    )


class Category(Config):
    """The embedding rows and the vocabulary of one categorical column."""

    name: str = setting("The name of the column.")
    rows: int = setting(
        "The number of rows that the column has in the embedding table.", gt=0, le=MAX_ROWS
    )
    frequent: str | None = setting(
        "The codes that have their own rows, which follow the row that all other codes share. "
        "They are sorted little-endian uint32 in base64. If unset, all codes are hashed.",
        default=None,
    )
    others: str | None = setting(
        "The other codes that training saw, in the same form, which tell what is unseen. It is "
        "unset if there were too many to keep.",
        default=None,
    )

    @property
    def codes(self) -> np.ndarray:
        """The codes that have their own rows."""
        return _decode_codes(self.frequent)

    @property
    def other_codes(self) -> np.ndarray:
        """The codes that training saw and that have no row of their own, if they were kept."""
        return _decode_codes(self.others)

    @pydantic.model_validator(mode="after")
    def _check_codes(self) -> Self:
        if self.frequent is not None and len(self.codes) + 1 != self.rows:
            raise ValueError("rows does not fit the frequent codes. Set task.features=null.")
        _decode_codes(self.others)
        return self


class Features(Config):
    """Everything that a run learned about its table's columns."""

    label: str = setting("The name of the label column.")
    numeric: tuple[Number, ...] = setting(
        "The numeric columns and then the parts of the dates, in the model's order.", default=()
    )
    categorical: tuple[Category, ...] = setting(
        "The categorical columns, in the model's order.", default=()
    )
    order: tuple[str, ...] = setting("The columns of the training file, in its order.", default=())
    prepared: bool = setting(
        "Whether the table was prepared, as in `task.columns.prepared`.", default=False
    )
    bins: int = setting(
        "The value of `task.bins` when the features were learned.", default=0, ge=0, le=256
    )
    min_count: int | None = setting(
        "The value of `task.min_count` when the features were learned.", default=None, gt=0
    )
    time: str | None = setting("The column with the time of the event.", default=None)
    formats: dict[str, Format] | None = setting(
        "The columns whose cells are normalised to one spelling. If unset, none are, and a typed "
        "value is spelled as Arrow spells it.",
        default=None,
    )
    decimal_mark: Mark | None = setting(
        "The training file's decimal mark, for other files whose cells do not show their own.",
        default=None,
    )
    target: Target | None = setting(
        "What the label holds. If unset, it is 0 or 1, and the run is older than other labels.",
        default=None,
    )
    label_mean: float = setting("The mean of a label that is a number.", default=0.0)
    label_deviation: float = setting("The standard deviation of such a label.", default=1.0, gt=0)
    weight: str | None = setting("The column with the weight of each row.", default=None)
    group: str | None = setting("The column with the group of each row.", default=None)
    lists: dict[str, ListColumn] = setting(
        "The categorical columns that have several values per cell.", default={}
    )
    dates: dict[str, DateColumn] = setting("The columns of dates, and their parts.", default={})
    unique: tuple[str, ...] = setting(
        "The columns that were left out because each row has a value of its own.", default=()
    )

    @property
    def label_type(self) -> LabelType:
        """Whether the label has two values, several classes or a number."""
        return (self.target or Target()).type

    @pydantic.model_validator(mode="after")
    def _edges_fit(self) -> Self:
        if any(len(each.edges) > max(self.bins - 1, 0) for each in self.numeric):
            raise ValueError("a column has too many edges for the bins. Set task.features=null.")
        return self

    def as_schema(self, time: str | None = None) -> Schema:
        """Returns the schema that reads a table for this model. `time` is as in `task.columns`."""
        parts = sum(len(each.parts) for each in self.dates.values())
        numeric = tuple(column.name for column in self.numeric[: len(self.numeric) - parts])
        categorical = tuple(column.name for column in self.categorical)
        known = {column.name: column.frequent for column in self.categorical if column.frequent}
        return Schema(
            self.label,
            numeric,
            categorical,
            self.order,
            self.time if time == AUTO else time,
            self.prepared,
            time_is_inferred=time == AUTO and bool(self.time),
            formats=self.formats,
            known_codes=known if self.formats is None else {},
            decimal_mark=self.decimal_mark,
            target=self.target or Target(),
            weight=self.weight,
            group=self.group,
            lists=self.lists,
            dates=self.dates,
            unique=self.unique,
        )


def learn(
    train: Rows, table_rows: tuple[int, ...] | None, bins: int, min_count: int | None
) -> Features:
    """Learns the features from a sample of the training rows."""
    schema = train.schema
    sample = train.sample()
    columns = list(codes_by_column(sample, schema).items())
    if table_rows is not None:
        categorical = _categories(schema, table_rows)
    elif schema.prepared:
        categorical = _categories(schema, tuple(code + 1 for code, _ in train.largest_codes))
    elif min_count:
        limit = MAX_FREQUENT // max(len(columns), 1)
        categorical = tuple(_with_frequent(*column, min_count, limit) for column in columns)
    else:
        sizes = tuple(_rows_for(np.unique(codes)) for _, codes in columns)
        categorical = _categories(schema, sizes)
    if not schema.prepared and len(sample) == len(train):  # A sample misses some rare values.
        limit = min(_MAX_OTHERS_PER_COLUMN, _MAX_OTHERS // max(len(columns), 1))
        with_codes = zip(categorical, columns, strict=True)
        categorical = tuple(_with_others(column, codes, limit) for column, (_, codes) in with_codes)
    numeric = tuple(
        _number(name, values[~np.isnan(values)], schema, bins)
        for name, values in zip(schema.number_names, sample["numbers"].T, strict=True)
    )
    features = Features(
        numeric=numeric,
        categorical=categorical,
        min_count=min_count,
        bins=bins,
        time=schema.time,
        formats=None if schema.formats is None else dict(schema.formats),
        decimal_mark=schema.decimal_mark,
        **_roles_in(schema),
    )
    if schema.target.type != "number":
        return features
    mean, deviation = _rounded_moments(sample["label"].astype(np.float64))
    return features.replace(label_mean=mean, label_deviation=deviation)


def unlearned(schema: Schema, table_rows: tuple[int, ...] | None, bins: int) -> Features:
    """Returns placeholder features for a schema, for a run without data."""
    return Features(
        numeric=tuple(Number(name=name) for name in schema.number_names),
        categorical=_categories(schema, table_rows or (_MIN_ROWS,) * len(schema.categorical)),
        bins=bins,
        **_roles_in(schema),
    )


def codes_by_column(rows: np.ndarray, schema: Schema) -> dict[str, np.ndarray]:
    """Returns all the codes of each categorical column, without the padding of its lists."""
    columns = {name: rows["codes"][:, slots].ravel() for name, slots in schema.code_slots.items()}
    return columns | {name: columns[name][columns[name] != 0] for name in schema.lists}


def _roles_in(schema: Schema) -> dict[str, Any]:
    names = ("label", "order", "prepared", "target", "weight", "group", "lists", "dates", "unique")
    return {name: getattr(schema, name) for name in names}


def _categories(schema: Schema, rows: tuple[int, ...]) -> tuple[Category, ...]:
    columns = zip(schema.categorical, rows, strict=True)
    return tuple(Category(name=name, rows=size) for name, size in columns)


def _with_frequent(name: str, codes: np.ndarray, min_count: int, limit: int) -> Category:
    """Gives a row to each of the `limit` most common codes that occur `min_count` times or more."""
    distinct, counts = np.unique(codes, return_counts=True)
    most_common = np.argsort(-counts, kind="stable")[:limit]
    kept = np.sort(distinct[most_common[counts[most_common] >= min_count]])
    return Category(name=name, rows=len(kept) + 1, frequent=encode_codes(kept))


def _with_others(column: Category, codes: np.ndarray, limit: int) -> Category:
    """Remembers the codes that have no row of their own, unless there are more than `limit`."""
    others = np.setdiff1d(codes, column.codes)
    return column.replace(others=encode_codes(others)) if len(others) <= limit else column


def encode_codes(codes: np.ndarray) -> str:
    """Returns sorted codes in the form that a `Category` stores."""
    return base64.b64encode(codes.astype("<u4").tobytes()).decode()


def _decode_codes(text: str | None) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text or "", validate=True), "<u4")


def _number(name: str, values: np.ndarray, schema: Schema, bins: int) -> Number:
    if not len(values):
        return Number(name=name)
    logs = values.astype(np.float64)
    if not schema.prepared:
        logs = np.sign(logs) * np.log1p(np.abs(logs))
    mean, deviation = _rounded_moments(logs)
    lowest, highest = _as_written(np.array([values.min(), values.max()]))
    limits = None if name in schema.numeric else (lowest, highest)
    edges = _as_written(_bin_edges(values, bins))
    return Number(name=name, mean=mean, deviation=deviation, edges=edges, limits=limits)


def _rounded_moments(values: np.ndarray) -> tuple[float, float]:
    """Returns the mean and the deviation, rounded so that another machine gets the same config."""
    deviation = float(f"{values.std():.3g}") if values.min() < values.max() else 1.0
    mean = round(float(values.mean()), 3 - int(np.floor(np.log10(deviation or 1))))
    return mean, max(deviation, 1e-30)


def _bin_edges(values: np.ndarray, bins: int) -> np.ndarray:
    """Returns where the second and later bins start, so that all hold about as many rows.

    A common value counts as one bin's worth of rows. With plain quantiles, a column that is mostly
    0 would have a single bin for all its other values.
    """
    distinct, counts = np.unique(values, return_counts=True)
    if not bins:
        return distinct[:0]
    per_bin = len(values) / bins
    for _ in range(_ROUNDS_OF_SHARING):
        per_bin = max(np.minimum(counts, per_bin).sum() / bins, 1)
    capped = np.minimum(counts, per_bin)
    bin_of = ((capped.cumsum() - capped / 2) / capped.sum() * bins).astype(np.int64)
    return distinct[1:][np.diff(bin_of) > 0]


def _as_written(values: np.ndarray) -> tuple[float, ...]:
    """Returns float32 values with no more digits than they need."""
    return tuple(float(str(value)) for value in values)


def _rows_for(distinct: np.ndarray) -> int:
    """Returns a table size with room to spare. For few values, it picks one with few collisions."""
    smallest = max(_ROWS_PER_VALUE * len(distinct), _MIN_ROWS) | 1
    tries = _SIZES_TRIED if len(distinct) <= _FEW_VALUES else 1
    sizes = range(smallest, smallest + 2 * tries, 2)
    return max(sizes, key=lambda size: len(np.unique(distinct % size)))
