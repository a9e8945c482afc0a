"""Learns statistics and vocabularies from the training rows, and encodes rows for the model."""

import base64
from typing import Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from jax import Array
from jaxtyping import Float, Int, UInt32

from seedbed.config import Config, setting
from seedbed.data.tables.marks import Mark
from seedbed.data.tables.rows import Rows
from seedbed.data.tables.schema import AUTO, Format, Schema

Scaling = Literal["standard", "log", "none"]

MAX_ROWS = 2**31 - 2**20
"""Ids are int32, and bins and padding need room."""
_MAX_DEVIATIONS = 10
_ROWS_PER_VALUE = 16
_MIN_ROWS = 1024
_MAX_FREQUENT = 2**19
"""The limit for all columns together, which keeps the stored config small enough to load."""
_MAX_OTHERS_PER_COLUMN = 2**11
_MAX_OTHERS = 2**16
_SIZES_TRIED = 64
_FEW_VALUES = 1024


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
        return _decoded(self.frequent)

    @property
    def other_codes(self) -> np.ndarray:
        """The codes that training saw and that have no row of their own, if they were kept."""
        return _decoded(self.others)

    @pydantic.model_validator(mode="after")
    def _check_codes(self) -> Self:
        if self.frequent is not None and len(self.codes) + 1 != self.rows:
            raise ValueError("rows does not fit the frequent codes. Set task.features=null.")
        _decoded(self.others)
        return self


class Features(Config):
    """Everything that a run learned about its table's columns."""

    label: str = setting("The name of the label column.")
    numeric: tuple[Number, ...] = setting("The numeric columns, in the model's order.", default=())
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

    @pydantic.model_validator(mode="after")
    def _edges_fit(self) -> Self:
        if any(len(each.edges) > max(self.bins - 1, 0) for each in self.numeric):
            raise ValueError("a column has too many edges for the bins. Set task.features=null.")
        return self

    def as_schema(self, time: str | None = None) -> Schema:
        """Returns the schema that reads a table for this model. `time` is as in `task.columns`."""
        numeric = tuple(column.name for column in self.numeric)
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
        )


def learn(
    train: Rows, table_rows: tuple[int, ...] | None, bins: int, min_count: int | None
) -> Features:
    """Learns the features from a sample of the training rows."""
    schema = train.schema
    sample = train.sample()
    columns = list(zip(schema.categorical, sample["codes"].T, strict=True))
    if table_rows is not None:
        categorical = _categories(schema, table_rows)
    elif schema.prepared:
        categorical = _categories(schema, tuple(code + 1 for code, _ in train.largest_codes))
    elif min_count:
        limit = _MAX_FREQUENT // max(len(columns), 1)
        categorical = tuple(_with_frequent(*column, min_count, limit) for column in columns)
    else:
        sizes = tuple(_rows_for(np.unique(codes)) for _, codes in columns)
        categorical = _categories(schema, sizes)
    if not schema.prepared and len(sample) == len(train):  # A sample misses some rare values.
        limit = min(_MAX_OTHERS_PER_COLUMN, _MAX_OTHERS // max(len(columns), 1))
        with_codes = zip(categorical, sample["codes"].T, strict=True)
        categorical = tuple(_with_others(column, codes, limit) for column, codes in with_codes)
    numeric = tuple(
        _number(name, values[~np.isnan(values)], schema.prepared, bins)
        for name, values in zip(schema.numeric, sample["numbers"].T, strict=True)
    )
    return Features(
        label=schema.label,
        numeric=numeric,
        categorical=categorical,
        min_count=min_count,
        order=schema.order,
        prepared=schema.prepared,
        bins=bins,
        time=schema.time,
        formats=None if schema.formats is None else dict(schema.formats),
        decimal_mark=schema.decimal_mark,
    )


def unlearned(schema: Schema, table_rows: tuple[int, ...] | None, bins: int) -> Features:
    """Returns placeholder features for a schema, for a run without data."""
    return Features(
        label=schema.label,
        numeric=tuple(Number(name=name) for name in schema.numeric),
        categorical=_categories(schema, table_rows or (_MIN_ROWS,) * len(schema.categorical)),
        order=schema.order,
        prepared=schema.prepared,
        bins=bins,
    )


class Encoder:
    """Turns a batch into scaled numbers and embedding ids.

    All columns share one embedding table, in which each column has a range of rows.
    """

    def __init__(self, features: Features, scaling: Scaling) -> None:
        self._features = features
        self._scaling = scaling
        self._bins = features.bins
        self.sizes = np.array([each.rows for each in features.categorical], np.uint32)
        ranges = self.sizes.tolist()
        if features.bins:
            ranges += [features.bins + 1] * len(features.numeric)
        self.rows = sum(ranges)
        self.vectors = len(ranges)
        self._starts = np.cumsum([0, *ranges[:-1]]).astype(np.int32)

    def numbers(self, raw: Float[Array, "batch numeric"]) -> Float[Array, "batch numeric"]:
        """Scales the numbers. The result is finite, and a missing value becomes 0."""
        x = raw
        numeric = self._features.numeric
        if self._scaling != "none" and not self._features.prepared:
            if self._scaling == "log":
                x = jnp.maximum(x, 0)
            x = jnp.sign(x) * jnp.log1p(jnp.abs(x))
        if self._scaling == "standard":
            x -= np.array([each.mean for each in numeric], np.float32)
            x /= np.array([each.deviation for each in numeric], np.float32)
            x = jnp.clip(x, -_MAX_DEVIATIONS, _MAX_DEVIATIONS)
        return jnp.where(jnp.isnan(raw), 0, x)

    def ids(
        self, codes: UInt32[Array, "batch categorical"], raw: Float[Array, "batch numeric"]
    ) -> Int[Array, "batch vectors"]:
        """Returns the embedding row of each category, and then of each number's bin.

        A hashed code's row is its remainder by the column's size. A number's first row stands for a
        missing value, and its bins follow.
        """
        within = (codes % self.sizes).astype(jnp.int32)
        is_listed = np.array([each.frequent is not None for each in self._features.categorical])
        if is_listed.any():
            within = jnp.where(is_listed, self._vocabulary_rows(codes), within)
        if self._bins:
            edges = np.full((len(self._features.numeric), self._bins - 1), np.inf, np.float32)
            for row, each in zip(edges, self._features.numeric, strict=True):
                row[: len(each.edges)] = each.edges
            bins = jnp.where(jnp.isnan(raw), 0, 1 + (raw[..., None] >= edges).sum(-1))
            within = jnp.concatenate([within, bins], axis=1)
        return within + self._starts

    def _vocabulary_rows(self, codes: Array) -> Array:
        """Returns each code's position among the frequent codes, from 1, or 0 if it is not one."""
        lists = [each.codes for each in self._features.categorical]
        known = np.full((len(lists), max(map(len, lists)) + 1), 2**32 - 1, np.uint32)
        for row, each in zip(known, lists, strict=True):
            row[: len(each)] = each
        places = jax.vmap(jnp.searchsorted, (0, 1), 1)(known, codes)
        is_known = jnp.take_along_axis(known.T, places, axis=0) == codes
        return jnp.where(is_known & (places < np.array(list(map(len, lists)))), places + 1, 0)


def _categories(schema: Schema, rows: tuple[int, ...]) -> tuple[Category, ...]:
    columns = zip(schema.categorical, rows, strict=True)
    return tuple(Category(name=name, rows=size) for name, size in columns)


def _with_frequent(name: str, codes: np.ndarray, min_count: int, limit: int) -> Category:
    """Gives a row to each of the `limit` most common codes that occur `min_count` times or more."""
    distinct, counts = np.unique(codes, return_counts=True)
    most_common = np.argsort(-counts, kind="stable")[:limit]
    kept = np.sort(distinct[most_common[counts[most_common] >= min_count]])
    return Category(name=name, rows=len(kept) + 1, frequent=_encoded(kept))


def _with_others(column: Category, codes: np.ndarray, limit: int) -> Category:
    """Remembers the codes that have no row of their own, unless there are more than `limit`."""
    others = np.setdiff1d(codes, column.codes)
    return column.replace(others=_encoded(others)) if len(others) <= limit else column


def _encoded(codes: np.ndarray) -> str:
    return base64.b64encode(codes.astype("<u4").tobytes()).decode()


def _decoded(text: str | None) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text or "", validate=True), "<u4")


def _number(name: str, values: np.ndarray, prepared: bool, bins: int) -> Number:
    if not len(values):
        return Number(name=name)
    logs = values.astype(np.float64)
    if not prepared:
        logs = np.sign(logs) * np.log1p(np.abs(logs))
    edges = np.unique(np.quantile(values, np.arange(1, bins) / max(bins, 1), method="higher"))
    # The statistics are rounded, so that another machine's logarithms give the same config.
    deviation = float(f"{logs.std():.3g}") if values.min() < values.max() else 1.0
    return Number(
        name=name,
        mean=round(float(logs.mean()), 3 - int(np.floor(np.log10(deviation or 1)))),
        deviation=max(deviation, 1e-30),
        edges=tuple(float(str(edge)) for edge in edges if edge > values.min()),
    )


def _rows_for(distinct: np.ndarray) -> int:
    """Returns a table size with room to spare. For few values, it picks one with few collisions."""
    smallest = max(_ROWS_PER_VALUE * len(distinct), _MIN_ROWS) | 1
    tries = _SIZES_TRIED if len(distinct) <= _FEW_VALUES else 1
    sizes = range(smallest, smallest + 2 * tries, 2)
    return max(sizes, key=lambda size: len(np.unique(distinct % size)))
