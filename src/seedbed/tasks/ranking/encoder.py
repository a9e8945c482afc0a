"""Turns a batch of rows into the model's inputs, on the device."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, UInt32

from seedbed.devices.exchange import NO_ROW
from seedbed.tasks.ranking.features import Features

Scaling = Literal["standard", "log", "none"]
Pooling = Literal["mean", "sum"]

Codes = UInt32[Array, "batch slots"]
Numbers = Float[Array, "batch numeric"]

_MAX_DEVIATIONS = 10


class Vector(NamedTuple):
    """One embedding of a row: that of a categorical column, or of a number's bin."""

    width: int
    rows: int
    """How many rows it has in the table of its width."""
    slots: range
    """Where its ids lie among a row's."""
    is_list: bool = False


class Encoder:
    """Turns a batch into scaled numbers and embedding ids.

    All columns of one width share an embedding table, in which each has a range of rows.
    """

    def __init__(
        self, features: Features, scaling: Scaling, widths: int | Sequence[int] = 1
    ) -> None:
        """`widths` is that of all embeddings, or of each categorical column's."""
        self._features = features
        self._scaling = scaling
        self._schema = features.as_schema()
        self.vectors = self._vectors(widths)
        self.tables: dict[int, int] = {}
        """The number of rows in the table of each width."""
        starts = []
        for vector in self.vectors:
            starts.append(self.tables.get(vector.width, 0))
            self.tables[vector.width] = starts[-1] + vector.rows
        self._starts = self._by_slot(starts, np.int32)
        self._slot_widths = self._by_slot([each.width for each in self.vectors], np.int64)
        self._is_in_list = self._by_slot([each.is_list for each in self.vectors], bool)
        self.sizes = self._by_slot([each.rows for each in features.categorical], np.uint32)
        """The number of rows of the column that each of a row's `codes` belongs to."""

    def numbers(self, raw: Numbers) -> Numbers:
        """Scales the numbers. The result is finite, and a missing value becomes 0."""
        x = raw
        numeric = self._features.numeric
        if any(each.limits for each in numeric):
            limits = np.array([each.limits or (-np.inf, np.inf) for each in numeric], np.float32)
            x = jnp.clip(x, *limits.T)
        if self._scaling != "none" and not self._features.prepared:
            if self._scaling == "log":
                x = jnp.maximum(x, 0)
            x = jnp.sign(x) * jnp.log1p(jnp.abs(x))
        if self._scaling == "standard":
            x -= np.array([each.mean for each in numeric], np.float32)
            x /= np.array([each.deviation for each in numeric], np.float32)
            x = jnp.clip(x, -_MAX_DEVIATIONS, _MAX_DEVIATIONS)
        return jnp.where(jnp.isnan(raw), 0, x)

    def ids(self, codes: Codes, raw: Numbers) -> Int[Array, "batch ids"]:
        """Returns the embedding row of each category, and then of each number's bin.

        A hashed code's row is its remainder by the column's size. A number's first row stands for a
        missing value, and its bins follow. The padding of a list is `NO_ROW`, which is not read.
        """
        features = self._features
        within = (codes % self.sizes).astype(jnp.int32)
        is_listed = self._by_slot([x.frequent is not None for x in features.categorical], bool)
        if is_listed.any():
            within = jnp.where(is_listed, self._vocabulary_rows(codes), within)
        if features.bins:
            edges = np.full((len(features.numeric), features.bins - 1), np.inf, np.float32)
            for row, each in zip(edges, features.numeric, strict=True):
                row[: len(each.edges)] = each.edges
            bins = jnp.where(jnp.isnan(raw), 0, 1 + (raw[..., None] >= edges).sum(-1))
            within = jnp.concatenate([within, bins], axis=1)
        if self._schema.lists:
            return jnp.where(self._is_padding(codes), NO_ROW, within + self._starts)
        return within + self._starts

    def ids_by_width(self, codes: Codes, raw: Numbers) -> dict[int, Array]:
        """Returns the ids that are looked up in the table of each width."""
        if len(self.tables) < 2:
            return {width: self.ids(codes, raw) for width in self.tables}
        ids = self.ids(codes, raw)
        return {width: ids[:, np.flatnonzero(self._slot_widths == width)] for width in self.tables}

    def pooled(
        self, rows: Mapping[int, Array], codes: Codes, pooling: Pooling
    ) -> list[Float[Array, "batch _vectors _width"]]:
        """Turns the rows at `ids_by_width` into one embedding per column, in the columns' order.

        Neighbours of one width that need no pooling stay in one array.
        """
        parts = []
        taken = dict.fromkeys(rows, 0)
        for (width, list_slots), run in itertools.groupby(self.vectors, _run_of):
            count = sum(len(each.slots) for each in run)
            part = rows[width][:, taken[width] : taken[width] + count]
            taken[width] += count
            if list_slots:
                is_filled = codes[:, list_slots.start : list_slots.stop] != 0
                shares = is_filled.astype(part.dtype)
                if pooling == "mean":
                    shares /= jnp.maximum(shares.sum(1, keepdims=True), 1)
                # Padding must get no gradient, which would count in the table's norm.
                part = (part * shares[..., None]).sum(1, keepdims=True)
            parts.append(part)
        return parts

    def _vectors(self, widths: int | Sequence[int]) -> list[Vector]:
        features, schema = self._features, self._schema
        if isinstance(widths, int):
            widest, widths = widths, [widths] * len(features.categorical)
        else:
            widest = max(widths)
        columns = zip(features.categorical, widths, schema.code_slots.values(), strict=True)
        vectors = [
            Vector(width, column.rows, range(slots.start, slots.stop), column.name in schema.lists)
            for column, width, slots in columns
        ]
        first = sum(len(each.slots) for each in vectors)
        if features.bins:
            for slot in range(first, first + len(features.numeric)):
                vectors.append(Vector(widest, features.bins + 1, range(slot, slot + 1)))
        return vectors

    def _by_slot(self, values: Sequence[int], dtype: type) -> np.ndarray:
        """Repeats the value of each of the first vectors for all its slots."""
        counts = np.array([len(each.slots) for each in self.vectors[: len(values)]], np.int64)
        return np.repeat(np.array(values, dtype), counts)

    def _is_padding(self, codes: Codes) -> Bool[Array, "batch ids"]:
        bins = len(self._is_in_list) - codes.shape[1]
        return (jnp.pad(codes, ((0, 0), (0, bins))) == 0) & self._is_in_list

    def _vocabulary_rows(self, codes: Codes) -> Array:
        """Returns each code's position among the frequent codes, from 1, or 0 if it is not one."""
        columns = zip(self._features.categorical, self.vectors, strict=False)
        lists = [column.codes for column, vector in columns for _ in vector.slots]
        known = np.full((len(lists), max(map(len, lists)) + 1), 2**32 - 1, np.uint32)
        for row, each in zip(known, lists, strict=True):
            row[: len(each)] = each
        places = jax.vmap(jnp.searchsorted, (0, 1), 1)(known, codes)
        is_known = jnp.take_along_axis(known.T, places, axis=0) == codes
        return jnp.where(is_known & (places < np.array(list(map(len, lists)))), places + 1, 0)


def _run_of(vector: Vector) -> tuple[int, range | None]:
    return vector.width, vector.slots if vector.is_list else None
