"""Reads a CSV file whichever separator, header spelling and title rows it was saved with."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

from seedbed.config.text import read_text
from seedbed.errors import DataError

MAX_MIB = 1024
SUFFIXES = (".csv", ".tsv", ".txt")

_SEPARATORS = ",;\t| "
_MAX_ROWS_ABOVE_HEADER = 20

Layout = TypeVar("Layout")


class Row(NamedTuple):
    line: int
    cells: list[str]


def column_key(name: str) -> str:
    """`File Name`, `file_name` and `FILENAME` are one column."""
    return re.sub(r"[\W_]+", "", name.casefold())


def read_table(
    path: Path, understand: Callable[[int, list[str]], Layout | None]
) -> tuple[Layout, Iterator[Row]] | None:
    """What `understand(number, cells)` first makes of a row, and the rows from that one on."""
    text = read_text(path, MAX_MIB)
    for separator in _SEPARATORS:
        rows = _rows(text, separator, path)
        try:
            for number, row in enumerate(itertools.islice(rows, _MAX_ROWS_ABOVE_HEADER + 1)):
                if (layout := understand(number, row.cells)) is not None:
                    return layout, itertools.chain([row], rows)
        except DataError:
            continue  # With the wrong separator, sound quotes look broken.
    return None


def _rows(text: str, separator: str, path: Path) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{path}:{line}: {error}. Is a quote left open?") from None
