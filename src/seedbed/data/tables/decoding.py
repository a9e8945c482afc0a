"""Converts the cells of one file to rows of numbers and codes."""

import collections
import functools
import logging
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from seedbed.data import findings
from seedbed.data.tables import cells, formats
from seedbed.data.tables.date_parts import parts_of
from seedbed.data.tables.files import TableFile
from seedbed.data.tables.labels import labels_in
from seedbed.data.tables.lists import padded_codes
from seedbed.data.tables.positions import positions
from seedbed.data.tables.schema import Schema

logger = logging.getLogger(__name__)

Arrays = dict[str, pa.Array]
Errors = dict[str, cells.BadCellError]


class Decoder:
    """Reads a file as a schema says. A bad cell is refused with its line and column."""

    def __init__(self, file: TableFile, schema: Schema) -> None:
        self._file = file
        self._schema = schema
        self._positions = positions(file, schema)
        self._marks = {
            name: formats.marks_in(file, self._positions[name], name, schema)
            for name in (*schema.numeric, schema.label, schema.weight)
            if name in self._positions
        }
        self._overlong = collections.Counter[str]()

    def batches(self) -> Iterator[np.ndarray]:
        """Yields the rows, whose `origin` counts from the start of this file."""
        path, schema = self._file.path, self._schema
        if schema.time in schema.dates and schema.time not in self._positions:
            logger.warning("%s: has no column %s, so its parts are missing.", path, schema.time)
        done = 0
        for batch in self._file.batches(list(self._positions.values())):
            origins = done + np.arange(len(batch[0]))
            yield self._valid_rows(dict(zip(self._positions, batch, strict=True)), origins)
            done += len(origins)
        for name, count in (+self._overlong).items():
            logger.warning(
                "%s: column %s: %s cells have more than %s values, of which only the first are "
                "read. To read all, train with a larger task.columns.lists.%s.size.",
                *(path, name, f"{count:,}", schema.lists[name].size, name),
            )

    def _valid_rows(self, columns: Arrays, origins: np.ndarray) -> np.ndarray:
        """Converts a batch, and reports and drops its bad rows.

        A column reports one kind of error at a time, so the remaining rows are converted again.
        """
        while len(origins):
            rows, errors = self._as_rows(columns, len(origins))
            if not errors:
                rows["origin"] = origins
                return rows
            faults = [(row, name) for name, error in errors.items() for row in error.rows]
            for row, name in sorted(faults, key=lambda fault: fault[0]):
                place = self._file.place(int(origins[row]))
                message = f"{place}: column {name}: {errors[name].about(row)}"
                findings.refuse("bad_label" if name == self._schema.label else "bad_row", [message])
            kept = np.delete(np.arange(len(origins)), [row for row, _ in faults])
            origins = origins[kept]
            columns = {name: column.take(kept) for name, column in columns.items()}
        return np.zeros(0, self._schema.dtype)

    def _as_rows(self, columns: Arrays, count: int) -> tuple[np.ndarray, Errors]:
        schema = self._schema
        rows = np.zeros(count, schema.dtype)
        errors = {}

        def read(name: str, convert: Callable[..., np.ndarray], *options: Any) -> Any:
            if name not in columns:
                return np.nan
            try:
                return convert(columns[name], *options)
            except cells.BadCellError as error:
                errors[name] = error
                return 0

        if schema.is_labelled:
            rows["label"] = read(schema.label, labels_in, schema.target, self._marks[schema.label])
            if schema.weight:
                rows["weight"][:, 0] = read(
                    schema.weight, cells.weights, self._marks[schema.weight]
                )
            if schema.group:
                rows["group"][:, 0] = read(schema.group, formats.codes_in, schema.group, schema)
        for name, slots in schema.number_slots.items():
            if name in schema.dates:
                format_ = (schema.formats or {}).get(name)
                rows["numbers"][:, slots] = read(name, parts_of, schema.dates[name], format_)
            else:
                numbers = read(name, cells.numbers, self._marks[name], schema.prepared)
                rows["numbers"][:, slots.start] = numbers
        for name, slots in schema.code_slots.items():
            rows["codes"][:, slots] = read(name, self._codes, name)
        if schema.time:
            rows["time"][:, 0] = read(schema.time, formats.times_in, schema)
        return rows, errors

    def _codes(self, column: pa.Array, name: str) -> np.ndarray:
        codes_of: Callable[[pa.Array], np.ndarray] = cells.ids
        if not self._schema.prepared:
            codes_of = functools.partial(formats.codes_in, name=name, schema=self._schema)
        if name not in self._schema.lists:
            return codes_of(column)[:, None]
        codes, overlong = padded_codes(column, self._schema.lists[name], codes_of)
        self._overlong[name] += overlong
        return codes
