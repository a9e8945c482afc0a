"""What is learned from the training rows, and how a row then becomes the model's input."""

import base64
from typing import Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from jax import Array
from jaxtyping import Float, Int, UInt32

from seedbed.config import Config, setting
from seedbed.data.tables.rows import Rows
from seedbed.data.tables.schema import AUTO, Format, Schema

Scaling = Literal["standard", "log", "none"]

MAX_ROWS = 2**31 - 2**20
"""Ids are int32, and bins and padding need room."""
_MAX_DEVIATIONS = 10
_ROWS_A_VALUE, _MIN_ROWS = 16, 1024
_MAX_FREQUENT = 2**19
"""Of all columns together, so that the config stays within its limit."""
_MAX_OTHERS_IN_A_COLUMN, _MAX_OTHERS = 2**11, 2**16
_SIZES_TRIED, _FEW_VALUES = 64, 1024


class Number(Config):
    name: str = setting("Of the column.")
    mean: float = setting("Of its logarithms.", default=0.0)
    deviation: float = setting("Of its logarithms.", default=1.0, gt=0)
    edges: tuple[float, ...] = setting("Where its second and later bins start.", default=())


class Category(Config):
    name: str = setting("Of the column.")
    rows: int = setting("Its share of the embedding table.", gt=0, le=MAX_ROWS)
    frequent: str | None = setting(
        "The codes that have a row each, after the one that all others share: sorted, "
        "little-endian uint32 in base64. Unset: all are hashed.",
        default=None,
    )
    others: str | None = setting(
        "The other codes that training saw, in the same form, to tell which values are unseen. "
        "Unset: they were too many to keep.",
        default=None,
    )

    @property
    def codes(self) -> np.ndarray:
        """The codes that have a row each."""
        return _decoded(self.frequent)

    @property
    def other_codes(self) -> np.ndarray:
        """The codes that training saw and that have no row of their own, if they were kept."""
        return _decoded(self.others)

    @pydantic.model_validator(mode="after")
    def _a_row_each(self) -> Self:
        if self.frequent is not None and len(self.codes) + 1 != self.rows:
            raise ValueError("rows does not fit the frequent codes. Set task.features=null.")
        _decoded(self.others)
        return self


class Features(Config):
    label: str = setting("The column.")
    numeric: tuple[Number, ...] = setting("In the model's order.", default=())
    categorical: tuple[Category, ...] = setting("In the model's order.", default=())
    order: tuple[str, ...] = setting("The training file's columns.", default=())
    prepared: bool = setting("As in `task.columns`.", default=False)
    bins: int = setting("As in `task`.", default=0, ge=0, le=256)
    min_count: int | None = setting("As in `task`.", default=None, gt=0)
    time: str | None = setting("The column with the time of the event.", default=None)
    formats: dict[str, Format] | None = setting(
        "The columns whose cells are brought to one spelling. Unset: none, and a typed value is "
        "spelled as Arrow spells it.",
        default=None,
    )

    @pydantic.model_validator(mode="after")
    def _edges_fit(self) -> Self:
        if any(len(each.edges) > max(self.bins - 1, 0) for each in self.numeric):
            raise ValueError("a column has too many edges for the bins. Set task.features=null.")
        return self

    def as_schema(self, time: str | None = None) -> Schema:
        """Returns the schema that reads a table for this model. `time` is as in `task.columns`."""
        numeric, categorical = (
            tuple(x.name for x in each) for each in (self.numeric, self.categorical)
        )
        known = {x.name: x.frequent for x in self.categorical if x.frequent}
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
        )


def learn(
    train: Rows, table_rows: tuple[int, ...] | None, bins: int, min_count: int | None
) -> Features:
    schema, sample = train.schema, train.sample()
    columns = list(zip(schema.categorical, sample["codes"].T, strict=True))
    if table_rows is not None:
        categorical = _categories(schema, table_rows)
    elif schema.prepared:
        categorical = _categories(schema, tuple(x + 1 for x, _ in train.largest_codes))
    elif min_count:
        limit = _MAX_FREQUENT // max(len(columns), 1)
        categorical = tuple(_with_frequent(*column, min_count, limit) for column in columns)
    else:
        categorical = _categories(schema, tuple(_rows_for(np.unique(x)) for _, x in columns))
    if not schema.prepared:
        limit = min(_MAX_OTHERS_IN_A_COLUMN, _MAX_OTHERS // max(len(columns), 1))
        with_codes = zip(categorical, sample["codes"].T, strict=True)
        categorical = tuple(_with_others(column, codes, limit) for column, codes in with_codes)
    numeric = zip(schema.numeric, sample["numbers"].T, strict=True)
    return Features(
        label=schema.label,
        numeric=tuple(_number(name, x[~np.isnan(x)], schema.prepared, bins) for name, x in numeric),
        categorical=categorical,
        min_count=min_count,
        order=schema.order,
        prepared=schema.prepared,
        bins=bins,
        time=schema.time,
        formats=None if schema.formats is None else dict(schema.formats),
    )


def unlearned(schema: Schema, table_rows: tuple[int, ...] | None, bins: int) -> Features:
    return Features(
        label=schema.label,
        numeric=tuple(Number(name=name) for name in schema.numeric),
        categorical=_categories(schema, table_rows or (_MIN_ROWS,) * len(schema.categorical)),
        order=schema.order,
        prepared=schema.prepared,
        bins=bins,
    )


class Encoder:
    """All columns share one table, in which each has a range of rows."""

    def __init__(self, features: Features, scaling: Scaling) -> None:
        self._features, self._scaling = features, scaling
        self._bins = bins = features.bins
        self.sizes = np.array([each.rows for each in features.categorical], np.uint32)
        ranges = [*self.sizes.tolist(), *[bins + 1] * (len(features.numeric) if bins else 0)]
        self.rows, self.vectors = sum(ranges), len(ranges)
        self._starts = np.cumsum([0, *ranges[:-1]]).astype(np.int32)

    def numbers(self, raw: Float[Array, "batch numeric"]) -> Float[Array, "batch numeric"]:
        """Finite, with 0 for a missing value."""
        x, numeric = raw, self._features.numeric
        if self._scaling != "none" and not self._features.prepared:
            x = jnp.maximum(x, 0) if self._scaling == "log" else x
            x = jnp.sign(x) * jnp.log1p(jnp.abs(x))
        if self._scaling == "standard":
            x -= np.array([each.mean for each in numeric], np.float32)
            x /= np.array([each.deviation for each in numeric], np.float32)
            x = jnp.clip(x, -_MAX_DEVIATIONS, _MAX_DEVIATIONS)
        return jnp.where(jnp.isnan(raw), 0, x)

    def ids(
        self, codes: UInt32[Array, "batch categorical"], raw: Float[Array, "batch numeric"]
    ) -> Int[Array, "batch vectors"]:
        """A hashed code's row is its remainder. A number's is its bin, after one for none."""
        within = (codes % self.sizes).astype(jnp.int32)
        is_listed = np.array([each.frequent is not None for each in self._features.categorical])
        if is_listed.any():
            within = jnp.where(is_listed, self._places_among_the_frequent(codes), within)
        if self._bins:
            edges = np.full((len(self._features.numeric), self._bins - 1), np.inf, np.float32)
            for row, each in zip(edges, self._features.numeric, strict=True):
                row[: len(each.edges)] = each.edges
            bins = jnp.where(jnp.isnan(raw), 0, 1 + (raw[..., None] >= edges).sum(-1))
            within = jnp.concatenate([within, bins], axis=1)
        return within + self._starts

    def _places_among_the_frequent(self, codes: Array) -> Array:
        lists = [each.codes for each in self._features.categorical]
        known = np.full((len(lists), max(map(len, lists)) + 1), 2**32 - 1, np.uint32)
        for row, each in zip(known, lists, strict=True):
            row[: len(each)] = each
        places = jax.vmap(jnp.searchsorted, (0, 1), 1)(known, codes)
        is_known = jnp.take_along_axis(known.T, places, axis=0) == codes
        return jnp.where(is_known & (places < np.array(list(map(len, lists)))), places + 1, 0)


def _categories(schema: Schema, rows: tuple[int, ...]) -> tuple[Category, ...]:
    return tuple(Category(name=x, rows=n) for x, n in zip(schema.categorical, rows, strict=True))


def _with_frequent(name: str, codes: np.ndarray, min_count: int, limit: int) -> Category:
    distinct, counts = np.unique(codes, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:limit]
    kept = np.sort(distinct[commonest[counts[commonest] >= min_count]])
    return Category(name=name, rows=len(kept) + 1, frequent=_encoded(kept))


def _with_others(column: Category, codes: np.ndarray, limit: int) -> Category:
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
    logs = logs if prepared else np.sign(logs) * np.log1p(np.abs(logs))
    edges = np.unique(np.quantile(values, np.arange(1, bins) / max(bins, 1), method="higher"))
    # Rounded, so that another machine's logarithms give the same config.
    deviation = float(f"{logs.std():.3g}") if values.min() < values.max() else 1.0
    return Number(
        name=name,
        mean=round(float(logs.mean()), 3 - int(np.floor(np.log10(deviation or 1)))),
        deviation=max(deviation, 1e-30),
        edges=tuple(float(str(edge)) for edge in edges if edge > values.min()),
    )


def _rows_for(distinct: np.ndarray) -> int:
    """Room to spare; for a column of few values, the size at which the fewest collide."""
    least = max(_ROWS_A_VALUE * len(distinct), _MIN_ROWS) | 1
    sizes = range(least, least + 2 * (_SIZES_TRIED if len(distinct) <= _FEW_VALUES else 1), 2)
    return max(sizes, key=lambda size: len(np.unique(distinct % size)))
