"""Reads Hive's partitions: columns that are stored as the names of folders, such as shop=7/."""

import itertools
import os
import re
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pyarrow as pa

from seedbed.data.delimited import column_key
from seedbed.data.tables.files import TableFile
from seedbed.storage import Location

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def partition_of(path: Location) -> dict[str, str]:
    """Returns the cells that the folders above a file state, with '' for a null."""
    folders = (Path(os.path.abspath(path)) if isinstance(path, Path) else path).parent.parts
    pairs = filter(None, (re.fullmatch("([^=]+)=(.*)", name) for name in folders))
    cells = {urllib.parse.unquote(pair[1]): urllib.parse.unquote(pair[2]) for pair in pairs}
    return {name: "" if cell == _NO_VALUE else cell for name, cell in cells.items()}


def partition_columns(paths: Sequence[Location]) -> dict[str, list[str]]:
    """Returns the distinct cells of each column that the folders of any file state."""
    columns: dict[str, dict[str, None]] = {}
    for partition in map(partition_of, paths):
        for name, cell in partition.items():
            columns.setdefault(name, {})[cell] = None
    return {name: list(cells) for name, cells in columns.items()}


def with_partition(file: TableFile, columns: Mapping[str, Sequence[str]]) -> TableFile:
    """Adds the columns that a file with a header lacks. Their rows hold each one's first cell."""
    own = set(map(column_key, file.header or ()))
    added = {name: cells for name, cells in columns.items() if column_key(name) not in own}
    return _Partitioned(file, added) if added and file.header else file


class _Partitioned(TableFile):
    def __init__(self, file: TableFile, columns: Mapping[str, Sequence[str]]) -> None:
        self._file = file
        self._width = len(file.samples)
        self._cells = [cells[0] for cells in columns.values()]
        self.path = file.path
        self.header = [*(file.header or ()), *columns]
        self.nested = file.nested
        self.lists = file.lists
        self.separator = file.separator
        self.declared_text = file.declared_text.union(range(self._width, len(self.header)))
        rows = max(map(len, file.samples))
        self.samples = file.samples + [
            list(itertools.islice(itertools.cycle(cells), max(rows, len(cells))))
            for cells in columns.values()
        ]

    def batches(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        stored = [n for n in columns if n < self._width] or [0]  # One gives the number of rows.
        for batch in self._file.batches(stored):
            found = dict(zip(stored, batch, strict=True))
            yield [
                found[n] if n in found else pa.repeat(self._cells[n - self._width], len(batch[0]))
                for n in columns
            ]

    def place(self, row: int) -> str:
        return self._file.place(row)
