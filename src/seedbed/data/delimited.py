"""The CSV reader. It finds the separator, skips title rows, and locates the header.

Image lists and video lists know the names of their columns, so `read_table` looks for those.
A table may have any columns, so `DelimitedFile` infers its header from the cells. Both split rows
and rank separators in the same way, and neither needs pyarrow.
"""

import collections
import contextlib
import csv
import io
import itertools
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

from seedbed.config.text import read_text
from seedbed.data.tables.spelling import is_label, is_missing, looks_numeric, mostly_numbers
from seedbed.data.text_stream import TextStream
from seedbed.errors import DataError

MAX_MIB = 1024
MAX_COLUMNS = 2048
SAMPLE_ROWS = 2000
SUFFIXES = (".csv", ".tsv", ".txt")

_SEPARATORS = "\t;|,"  # The comma loses a tie, since the cells of the others may contain commas.
_SAMPLE_CHARACTERS = 2**20
_MAX_TITLE_ROWS = 20

Layout = TypeVar("Layout")


class Row(NamedTuple):
    """The cells of a row, and the number of the line on which it starts."""

    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        """Returns the cell in a column, or '' if the row ends before it."""
        return self.cells[column] if column < len(self.cells) else ""


def column_key(name: str) -> str:
    """Normalises a column name, so that `File Name`, `file_name` and `FILENAME` are equal."""
    return re.sub(r"[\W_]+", "", name.casefold())


def read_table(
    path: Path, understand: Callable[[int, list[str]], Layout | None]
) -> tuple[Layout, Iterator[Row]] | None:
    """Reads a list from the first row for which `understand(index, cells)` returns a layout.

    Returns that layout and the rows from there on, or None if no row near the top is understood.
    """
    text = read_text(path, MAX_MIB)
    parser = _Parser(path, lambda: io.StringIO(text), like_arrow=False)
    for separator in [*parser.ranked_separators(), " "]:
        for index, row in enumerate(parser.sample(separator)[: _MAX_TITLE_ROWS + 1]):
            layout = understand(index, row.cells)
            if layout is not None:
                return layout, parser.rows(separator, row.line)
    return None


class DelimitedFile:
    """The layout of a table in a CSV file, inferred from its first rows.

    Arrow reads the data. This class only reads further to find the line of an error.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.stream = TextStream(path)
        self._parser = _Parser(path, self.stream.lines, like_arrow=True)
        self.separator = self._parser.ranked_separators()[0]
        rows = self._parser.sample(self.separator)
        if not rows:
            next(self._parser.rows(self.separator), None)  # This raises if a quote is left open.
            raise DataError(f"{path}: is empty. Expected a table with a row for each example.")
        self.width = _usual_width(rows)
        if self.width > MAX_COLUMNS:
            raise DataError(f"{path}: has more than the limit of {MAX_COLUMNS:,} columns.")
        self.header, rows = self._split_header(rows)
        if not rows:
            raise DataError(f"{path}: has no rows below its header. Add some, or leave it out.")
        self.first_line = rows[0].line
        self.sample = [row.cells for row in rows if len(row.cells) == self.width]
        self._numbered_rows: Iterator[tuple[int, Row]] = iter(())
        self._last_index = sys.maxsize
        self._last_line = 0

    def line_of(self, index: int) -> int:
        """Returns the line of a complete data row. Increasing indices share one pass."""
        if index < self._last_index:
            complete = (row for row in self._data_rows() if len(row.cells) == self.width)
            self._numbered_rows = enumerate(complete)
        if index != self._last_index:
            self._last_index = index
            self._last_line = next((row.line for n, row in self._numbered_rows if n == index), 0)
        return self._last_line

    def raise_first_fault(self) -> None:
        """Reads the whole file, and raises a DataError at its first malformed row, if any."""
        for fault in self.ragged_rows():
            raise DataError(fault)

    def ragged_rows(self) -> Iterator[str]:
        """Yields a message for each row of the wrong width, since Arrow's errors name no line."""
        names = self.header or [str(n + 1) for n in range(self.width)]
        for line, cells in self._data_rows():
            if len(cells) == self.width:
                continue
            if len(cells) < self.width:
                hint = f"column {names[len(cells)]} is the first one missing. Complete or remove it"
            else:
                hint = f"it goes on after column {names[-1]}. Quote cells that hold a separator"
            yield (
                f"{self.path}:{line}: has {len(cells)} cells, but most rows have "
                f"{self.width}: {hint}."
            )

    def _data_rows(self) -> Iterator[Row]:
        return self._parser.rows(self.separator, self.first_line)

    def _split_header(self, rows: list[Row]) -> tuple[list[str] | None, list[Row]]:
        """Returns the header, if there is one, and the data rows."""
        for index, row in enumerate(rows[: _MAX_TITLE_ROWS + 1]):
            if not self._spans_the_table(row.cells):
                continue
            header = [*row.cells, ""][: self.width]
            below = rows[index + 1 :]
            if not _is_header(header, [each.cells for each in below]):
                break
            if len(row.cells) < self.width and any(each.cells[-1] for each in below):
                header = self._header_with_row_names(row, below)
            return header, below
        titles = list(itertools.takewhile(self._is_title, rows[:_MAX_TITLE_ROWS]))
        return None, rows[len(titles) :]

    def _spans_the_table(self, cells: list[str]) -> bool:
        is_wide = len(cells) >= self.width or (len(cells) == self.width - 1 and len(cells) > 1)
        is_filled = sum(map(bool, cells)) > 1 or self.width == 1
        return is_wide and is_filled and not any(cells[self.width :])

    def _is_title(self, row: Row) -> bool:
        """Returns whether a row of a file without a header is mostly empty, and has no numbers."""
        is_mostly_empty = sum(map(bool, row.cells)) <= self.width // 2
        return is_mostly_empty and not any(map(looks_numeric, row.cells))

    def _header_with_row_names(self, header: Row, rows: list[Row]) -> list[str]:
        """Completes a header written by R, which gives the column of row numbers no cell."""
        if [row.cells[0] for row in rows] != [str(n + 1) for n in range(len(rows))]:
            raise DataError(
                f"{self.path}:{header.line}: names {len(header.cells)} columns, but the rows have "
                f"{self.width} cells. Give each column a name."
            )
        return ["", *header.cells]


class _Parser:
    """Splits the lines of a file into rows, for any separator.

    With `like_arrow`, rows are split exactly as Arrow will split them: a quote after a space opens
    no cell, and a file must not end inside one.
    """

    def __init__(self, path: Path, lines: Callable[[], Iterable[str]], like_arrow: bool) -> None:
        self._path = path
        self._lines = lines
        self._like_arrow = like_arrow
        self._first_lines = _first_lines(lines())
        self._samples: dict[str, list[Row]] = {}

    def ranked_separators(self) -> list[str]:
        """Returns the separators, starting with the one that gives the most regular rows."""
        return sorted(_SEPARATORS, key=lambda separator: -_regularity(self.sample(separator)))

    def sample(self, separator: str) -> list[Row]:
        """Returns the first rows, up to any error: a wrong separator makes quotes look broken."""
        if separator not in self._samples:
            rows = self._samples[separator] = []
            with contextlib.suppress(DataError):
                for row in itertools.islice(self._split(self._first_lines, separator), SAMPLE_ROWS):
                    rows.append(row)
        return self._samples[separator]

    def rows(self, separator: str, first_line: int = 1) -> Iterator[Row]:
        """Yields the rows that are not blank, from a line to the end of the file."""
        return (row for row in self._split(self._lines(), separator) if row.line >= first_line)

    def _split(self, lines: Iterable[str], separator: str) -> Iterator[Row]:
        has_ended = False

        def watched_lines() -> Iterator[str]:
            nonlocal has_ended
            yield from lines
            has_ended = True

        clean = _unquoted if self._like_arrow else str.strip
        reader = csv.reader(
            watched_lines(), delimiter=separator, skipinitialspace=not self._like_arrow
        )
        line = 1
        try:
            for raw_cells in reader:
                # Only an open quote makes the reader look past the last line of a row.
                if has_ended and self._like_arrow:
                    raise csv.Error("the file ends inside a cell")
                cells = [clean(cell) for cell in raw_cells]
                if any(cells):
                    yield Row(line, cells)
                line = reader.line_num + 1
        except csv.Error as error:
            raise DataError(f"{self._path}:{line}: {error}. Is a quote left open?") from None


def _first_lines(lines: Iterable[str]) -> list[str]:
    first = []
    size = 0
    for line in itertools.islice(lines, 4 * SAMPLE_ROWS):
        first.append(line)
        size += len(line)
        if size > _SAMPLE_CHARACTERS:
            break
    return first


def _unquoted(cell: str) -> str:
    """Strips the quotes that a CSV reader takes for text because they follow a space."""
    return cell.strip().strip('"\x1a')


def _usual_width(rows: list[Row]) -> int:
    counts = collections.Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width))


def _regularity(rows: list[Row]) -> float:
    """Returns the share of rows that have the usual number of cells, if that is more than one."""
    if not rows:
        return -1
    width = _usual_width(rows)
    if width == 1:
        return 0
    return sum(len(row.cells) == width for row in rows) / len(rows)


def _is_header(cells: list[str], below: list[list[str]]) -> bool:
    """Returns whether the row has words above most columns of numbers, or numbers its columns."""
    filled = [cell for cell in cells if cell]
    counts_from_zero = filled == [str(n) for n in range(len(filled))]
    if counts_from_zero and len(filled) >= max(3, len(cells) - 1):  # pandas names columns so.
        return True
    is_word_above_numbers = []
    for index, cell in enumerate(cells):
        column = [row[index] for row in below if index < len(row)]
        if is_missing(cell) or not any(column):
            continue
        if mostly_numbers(column) or all(map(is_label, column)):
            is_word_above_numbers.append(_is_word(cell))
    if is_word_above_numbers:
        return 2 * sum(is_word_above_numbers) > len(is_word_above_numbers)
    return all(map(_is_word, cells))


def _is_word(cell: str) -> bool:
    return not (looks_numeric(cell) or is_label(cell))
