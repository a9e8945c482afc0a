"""Turns a split's files into `Rows`."""

import functools
import logging
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from seedbed.data import findings
from seedbed.data.delimited import column_key
from seedbed.data.source import Record, Source
from seedbed.data.tables.caching import CacheKey, key_of
from seedbed.data.tables.decoding import Decoder
from seedbed.data.tables.files import TableFile
from seedbed.data.tables.inference import infer
from seedbed.data.tables.opening import open_table
from seedbed.data.tables.partitions import partition_columns, with_partition
from seedbed.data.tables.positions import names_in, position, positions
from seedbed.data.tables.rows import Rows
from seedbed.data.tables.schema import Columns, Schema
from seedbed.errors import DataError, some_of
from seedbed.storage import Location

logger = logging.getLogger(__name__)

_ROWS_PER_FILE = 2**40
"""A row's origin is its file's number times this, plus its own."""


class Tables(Source):
    """Table files, which become examples once a task has given each column its role."""

    def __init__(self, paths: Sequence[Location], limit: int | None = None) -> None:
        self._paths = paths
        self._stored = functools.lru_cache(maxsize=1)(self._open)
        self._limit = limit

    def __len__(self) -> int:
        files = map(self._file, range(len(self._paths)))
        return sum(len(batch[0]) for file in files for batch in file.batches([0]))

    def read(self, index: int) -> Record:
        raise DataError(f"{self._paths[0]}: is a table, which this task does not read.")

    def schema(self, stated: Columns, layout: Schema, positive: str | None = None) -> Schema:
        """Infers the schema from the first file. `layout` is tried for a file without a header.

        `positive` names the label that counts as 1, of two.
        """
        named = (*stated.names, stated.time, stated.group, *stated.formats)
        keys = {column_key(name) for name in named if name}
        # A folder that holds all the files teaches nothing, and may be no partition at all.
        partitions = {
            name: cells
            for name, cells in partition_columns(self._paths).items()
            if len(cells) > 1 or column_key(name) in keys
        }
        file = self._stored(0)
        if partitions and not file.header:
            logger.warning(
                "%s: has no header, so the columns in its folders' names are not read: %s. Save "
                "the files with a header.",
                file.path,
                some_of(list(partitions)),
            )
        all_files = map(self._file, range(len(self._paths)))
        return infer(with_partition(file, partitions), stated, layout, positive, all_files)

    def columns(self) -> frozenset[str] | int:
        """Returns the first file's column names, or their number if it has no header."""
        file = self._stored(0)
        return frozenset(map(column_key, file.header)) if file.header else len(file.samples)

    def has(self, schema: Schema) -> bool:
        """Returns whether the first file has the columns of the schema."""
        try:
            return bool(positions(self._file(0), schema))
        except DataError:
            return False

    def first(self, count: int) -> "Tables":
        """Returns the same files, limited to their first `count` rows."""
        return Tables(self._paths, count)

    def first_cells(self, schema: Schema) -> dict[str, list[str]]:
        """Returns the text of the first rows of the first file, keyed by column."""
        file = self._file(0)
        return {name: file.samples[place] for name, place in positions(file, schema).items()}

    def cells(self, names: Sequence[str], schema: Schema) -> Iterator[list[pa.Array]]:
        """Yields these columns as the files hold them, with one cell for each of the `rows`."""
        for file in map(self._file, range(len(self._paths))):
            yield from file.batches([position(file, names_in(file, schema), x) for x in names])

    def rows(self, schema: Schema, cached: bool = True) -> Rows:
        """Converts the files, or finds them converted in the cache."""
        # Training must never find a table in the cache that lacks its bad or its later rows.
        cached = cached and not self._limit and not findings.are_collected()
        key = key_of(self._paths) if cached else None

        def read_column(name: str) -> Rows:
            return self.rows(schema.of_one_column(name), cached)

        make = functools.partial(self._converted, schema, key)
        schema_key = key.narrowed(schema.as_text()) if key else None
        return Rows(schema, make, self._locate, schema_key, read_column)

    def _open(self, number: int) -> TableFile:
        return open_table(self._paths[number])

    def _file(self, number: int) -> TableFile:
        """Returns a file with the columns that its folders add."""
        return with_partition(self._stored(number), partition_columns([self._paths[number]]))

    def _locate(self, origin: int, exactly: bool) -> str:
        number, row = divmod(origin, _ROWS_PER_FILE)
        return self._file(number).place(row) if exactly else f"{self._paths[number]}: row {row + 1}"

    def _converted(self, schema: Schema, key: CacheKey | None) -> Iterator[np.ndarray]:
        if key:
            logger.info("Converting %s, once.", some_of([path.name for path in self._paths], 3))
        left = self._limit
        for number in range(len(self._paths)):
            with findings.recording_errors("unreadable"):
                for rows in Decoder(self._file(number), schema).batches():
                    rows["origin"] += number * _ROWS_PER_FILE
                    yield rows[:left]
                    if left:
                        left -= len(rows)
                        if left <= 0:
                            return
        if key and key != key_of(self._paths):
            raise DataError(
                f"{some_of(list(map(str, self._paths)), 3)}: changed while it was in use. "
                "Run the command again once nothing writes to it."
            )
