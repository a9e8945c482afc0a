"""Turns a split's files into `Rows`."""

import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from seedbed.data.source import Record, Source
from seedbed.data.tables import cells
from seedbed.data.tables.files import TableFile, open_table
from seedbed.data.tables.inference import infer, positions
from seedbed.data.tables.rows import Rows
from seedbed.data.tables.schema import Columns, Schema
from seedbed.errors import DataError, some_of

logger = logging.getLogger(__name__)

_VERSION = 1
"""Of what a cached table holds."""
_ROWS_A_FILE = 2**40
"""A row's origin is its file's number times this, plus its own."""


class Tables(Source):
    """Files that become examples once a task has said which column is what."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths, self._file = paths, functools.lru_cache(maxsize=1)(self._open)

    def __len__(self) -> int:
        files = map(self._file, range(len(self._paths)))
        return sum(len(batch[0]) for file in files for batch in file.batches([0]))

    def read(self, index: int) -> Record:
        raise DataError(f"{self._paths[0]}: is a table, which only the ranking task reads.")

    def schema(self, stated: Columns, layout: Schema) -> Schema:
        return infer(self._file(0), stated, layout)

    def has(self, schema: Schema) -> bool:
        try:
            return bool(positions(self._file(0), schema))
        except DataError:
            return False

    def rows(self, schema: Schema, cached: bool = True) -> Rows:
        key = None
        if cached:
            facts = [
                (str(x.resolve()), x.stat().st_size, x.stat().st_mtime_ns) for x in self._paths
            ]
            key = repr((_VERSION, facts, schema))
        return Rows(schema, functools.partial(self._converted, schema, cached), self._locate, key)

    def _open(self, number: int) -> TableFile:
        return open_table(self._paths[number])

    def _locate(self, origin: int, exactly: bool) -> str:
        number, row = divmod(origin, _ROWS_A_FILE)
        return self._file(number).place(row) if exactly else f"{self._paths[number]}: row {row + 1}"

    def _converted(self, schema: Schema, announce: bool) -> Iterator[np.ndarray]:
        if announce:
            logger.info("Converting %s, once.", some_of([path.name for path in self._paths], 3))
        for number in range(len(self._paths)):
            file, done = self._file(number), 0
            found = positions(file, schema)
            for batch in file.batches(list(found.values())):
                if len(batch[0]):
                    rows = _as_rows(dict(zip(found, batch, strict=True)), schema, file, done)
                    rows["origin"] = number * _ROWS_A_FILE + done + np.arange(len(rows))
                    done += len(rows)
                    yield rows


def _as_rows(columns: dict[str, Any], schema: Schema, file: TableFile, done: int) -> np.ndarray:
    rows = np.zeros(len(next(iter(columns.values()))), schema.dtype)
    faults: list[tuple[int, str]] = []

    def read(name: str, convert: Callable[..., np.ndarray], *options: bool) -> Any:
        try:
            return convert(columns[name], *options)
        except cells.BadCellError as error:
            faults.append((error.row, f"column {name}: {error}"))
            return 0

    if schema.is_labelled:
        rows["label"] = read(schema.label, cells.labels, file.has_decimal_commas)
    for place, name in enumerate(schema.numeric):
        rows["numbers"][:, place] = read(
            name, cells.numbers, file.has_decimal_commas, schema.prepared
        )
    for place, name in enumerate(schema.categorical):
        rows["codes"][:, place] = read(name, cells.ids if schema.prepared else cells.codes)
    if schema.time:
        has_time = schema.time in columns
        rows["time"][:, 0] = (
            read(schema.time, cells.times, file.has_decimal_commas) if has_time else np.nan
        )
    if faults:
        row, fault = min(faults, key=lambda each: each[0])
        raise DataError(f"{file.place(done + row)}: {fault}")
    return rows
