"""How a table was saved as text: its encoding, separator, title and header."""

import codecs
import collections
import contextlib
import csv
import gzip
import io
import itertools
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from seedbed.data.delimited import Row
from seedbed.data.tables.spelling import is_label, is_missing, looks_numeric, mostly_numbers
from seedbed.errors import DataError

SAMPLE_ROWS = 2000
MAX_COLUMNS = 2048
MAX_LINE_CHARACTERS = 2**19

_SEPARATORS = "\t;|,"  # In this order, since the others' cells may hold commas.
_SAMPLE_CHARACTERS = 2**20
_MAX_TITLE_ROWS = 20


class Sheet:
    """Looks at the start of the file. Only finding a fault's line takes it further."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._reading(), path.open("rb") as file:
            self.is_gzip = file.read(2) == b"\x1f\x8b"
        with self._reading(), self._bytes() as file:
            start = file.read(512)
        is_wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        self.encoding = "utf-16" if is_wide else "utf-8"
        if b"\0" in start and not is_wide:
            raise DataError(f"{path}: is neither UTF-8 text nor Parquet. Save it as CSV in UTF-8.")

        lines = self._first_lines()
        readings = {separator: self._first_rows(lines, separator) for separator in _SEPARATORS}
        self.separator = max(readings, key=lambda separator: _regularity(readings[separator]))
        if not (rows := readings[self.separator]):
            list(self._rows(lines, self.separator))  # It may fail, and say why.
            raise DataError(f"{path}: is empty. Expected a table with a row for each example.")
        self.width = _usual_width(rows)
        if self.width > MAX_COLUMNS:
            raise DataError(f"{path}: has more than the limit of {MAX_COLUMNS:,} columns.")
        self.header, rows = self._parted(rows)
        if not rows:
            raise DataError(f"{path}: has no rows below its header. Add some, or leave it out.")
        self.first_line = rows[0].line
        self._numbered: Iterator[tuple[int, Row]] = iter(())
        self._latest = (sys.maxsize, 0)
        self.sample = [row.cells for row in rows if len(row.cells) == self.width]

    def line_of(self, index: int) -> int:
        """Of a whole row of data, counted from 0. Rising indices cost one pass in all."""
        if index < self._latest[0]:
            self._numbered = enumerate(x for x in self._data() if len(x.cells) == self.width)
        if index != self._latest[0]:
            self._latest = index, next((x.line for n, x in self._numbered if n == index), 0)
        return self._latest[1]

    def raise_first_fault(self) -> None:
        for fault in self.ragged_rows():
            raise DataError(fault)

    def ragged_rows(self) -> Iterator[str]:
        """Reads it all again, slowly, since Arrow's errors do not know their line."""
        for line, cells in self._data():
            if len(cells) != self.width:
                names = self.header or [str(n + 1) for n in range(self.width)]
                detail = (
                    f"column {names[len(cells)]} is the first one missing. Complete or remove it"
                    if len(cells) < self.width
                    else f"it goes on after column {names[-1]}. Quote cells that hold a separator"
                )
                yield (
                    f"{self.path}:{line}: has {len(cells)} cells, but most rows have "
                    f"{self.width}: {detail}."
                )

    def _parted(self, rows: list[Row]) -> tuple[list[str] | None, list[Row]]:
        """The header, if there is one, and the rows of data."""
        for number, row in enumerate(rows[: _MAX_TITLE_ROWS + 1]):
            cells, filled = row.cells, sum(map(bool, row.cells))
            spans = len(cells) >= self.width or len(cells) == self.width - 1 > 1
            if spans and (filled > 1 or self.width == 1) and not any(cells[self.width :]):
                cells = [*cells, ""][: self.width]
                if _is_header(cells, [x.cells for x in rows[number + 1 :]]):
                    if len(row.cells) < self.width and any(x.cells[-1] for x in rows[number + 1 :]):
                        cells = self._without_row_names(row, rows[number + 1 :])
                    return cells, rows[number + 1 :]
                break
        # With no header below it, only a row without numbers can be a title.
        titles = itertools.takewhile(
            lambda row: (
                sum(map(bool, row.cells)) <= self.width // 2
                and not any(map(looks_numeric, row.cells))
            ),
            rows[:_MAX_TITLE_ROWS],
        )
        return None, rows[len(list(titles)) :]

    def _without_row_names(self, header: Row, rows: list[Row]) -> list[str]:
        """R leaves out the header's first cell."""
        if [row.cells[0] for row in rows] != [str(n + 1) for n in range(len(rows))]:
            raise DataError(
                f"{self.path}:{header.line}: names {len(header.cells)} columns, but the rows have "
                f"{self.width} cells. Give each column a name."
            )
        return ["", *header.cells]

    def _data(self) -> Iterator[Row]:
        rows = self._rows(self._lines(), self.separator)
        return (row for row in rows if row.line >= self.first_line)

    def _first_lines(self) -> list[str]:
        lines, size = [], 0
        for line in itertools.islice(self._lines(), 4 * SAMPLE_ROWS):
            lines.append(line)
            if (size := size + len(line)) > _SAMPLE_CHARACTERS:
                break
        return lines

    def _first_rows(self, lines: list[str], separator: str) -> list[Row]:
        rows = []
        with contextlib.suppress(DataError):  # With the wrong separator, sound quotes look broken.
            for row in itertools.islice(self._rows(lines, separator), SAMPLE_ROWS):
                rows.append(row)
        return rows

    def _rows(self, lines: Iterable[str], separator: str) -> Iterator[Row]:
        ended = False

        def watched() -> Iterator[str]:
            nonlocal ended
            yield from lines
            ended = True

        reader, line = csv.reader(watched(), delimiter=separator), 1
        try:
            for cells in reader:
                if ended:  # Only an open quote makes the reader look past a row's last line.
                    raise csv.Error("the file ends inside a cell")
                if any(cells := [unquoted(cell) for cell in cells]):
                    yield Row(line, cells)
                line = reader.line_num + 1
        except csv.Error as error:
            raise DataError(f"{self.path}:{line}: {error}. Is a quote left open?") from None

    def _lines(self) -> Iterator[str]:
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        errors = "surrogateescape" if self.encoding == "utf-8" else "strict"
        with self._reading(), io.TextIOWrapper(self._bytes(), encoding, errors) as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""), 1):
                if len(line) == MAX_LINE_CHARACTERS:
                    fault = f"is longer than the limit of {MAX_LINE_CHARACTERS:,} characters"
                    raise DataError(f"{self.path}:{number}: {fault}.")
                try:
                    line.encode()
                except UnicodeEncodeError:
                    fault = "is not UTF-8 text. Save the file as UTF-8"
                    raise DataError(f"{self.path}:{number}: {fault}.") from None
                yield line

    def _bytes(self) -> io.BufferedReader | gzip.GzipFile:
        return gzip.open(self.path) if self.is_gzip else self.path.open("rb")

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError) as error:
            raise DataError(
                f"{self.path}: is cut short or damaged ({error}). Copy it again."
            ) from None
        except OSError as error:
            raise DataError(f"{self.path}: cannot be read: {error.strerror}.") from None


def unquoted(cell: str) -> str:
    """After a space, a CSV reader takes quotes for text."""
    return cell.strip().strip('"\x1a')


def _usual_width(rows: list[Row]) -> int:
    counts = collections.Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width))


def _regularity(rows: list[Row]) -> float:
    """The share of rows that have the usual number of cells, if that is more than one."""
    if not rows:
        return -1
    width = _usual_width(rows)
    return (width > 1) * sum(len(row.cells) == width for row in rows) / len(rows)


def _is_header(cells: list[str], below: list[list[str]]) -> bool:
    """Words stand above most columns of numbers."""
    if len(cells) > 2 and [x for x in cells if x][:3] == ["0", "1", "2"]:  # As pandas names them.
        numbered = [x for x in cells if x]
        if numbered == [str(n) for n in range(len(numbered))] and len(numbered) >= len(cells) - 1:
            return True
    columns = [[row[n] for row in below if n < len(row)] for n in range(len(cells))]
    words = [
        not (looks_numeric(cell) or is_label(cell))
        for cell, column in zip(cells, columns, strict=True)
        if not is_missing(cell)
        and any(column)
        and (mostly_numbers(column) or all(map(is_label, column)))
    ]
    if words:
        return 2 * sum(words) > len(words)
    return not any(looks_numeric(cell) or is_label(cell) for cell in cells)
