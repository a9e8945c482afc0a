"""CSV and Parquet files, as streams of Arrow columns."""

import abc
import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from seedbed.data import findings
from seedbed.data.delimited import MAX_COLUMNS, SAMPLE_ROWS, DelimitedFile
from seedbed.data.tables.cells import as_text, is_list_of_categories
from seedbed.data.tables.marks import Mark, marks_of_columns
from seedbed.errors import DataError
from seedbed.storage import Location
from seedbed.storage.ranges import RangedFile

_BLOCK_BYTES = 2**21
_PARQUET_ROWS = 2**14
_LEADING_BATCHES = 16


class TableFile(abc.ABC):
    """One table, with a sample of its cells, whose columns can be streamed."""

    path: Location
    header: list[str] | None
    samples: list[list[str]]
    """The first cells of each column, as text."""
    declared_text: frozenset[int] = frozenset()
    """The columns whose stored type is not numeric, whatever their cells look like."""
    nested: frozenset[int] = frozenset()
    """The columns that hold lists, structs or bytes."""
    lists: frozenset[int] = frozenset()
    """Those of the nested columns that hold lists of integers or of text."""
    separator: str | None = None
    """What separates the cells, if the file is text."""

    @functools.cached_property
    def decimal_marks(self) -> list[set[Mark]]:
        """The decimal marks that the first cells of each column show."""
        return marks_of_columns(self.samples if self.separator else [[] for _ in self.samples])

    @abc.abstractmethod
    def batches(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        """Yields the columns at these indices, one batch of rows at a time."""

    @abc.abstractmethod
    def place(self, row: int) -> str:
        """Describes where a row is, for an error message. This may read the file up to that row."""


def leading_cells(file: TableFile, column: int) -> pa.Array:
    """Returns many more of a column's cells than its sample has, and all those of a small file."""
    batches = []
    with contextlib.suppress(DataError):  # Converting the file reports its faults.
        for (batch,) in itertools.islice(file.batches([column]), _LEADING_BATCHES):
            batches.append(batch if column in file.lists else as_text(batch))
    return pa.concat_arrays(batches or [pa.array(file.samples[column], pa.string())])


class TextTable(TableFile):
    """A CSV or TSV file."""

    path: Path

    def __init__(self, path: Path) -> None:
        self.path = path
        self._csv = DelimitedFile(path)
        self.header = self._csv.header
        self.separator = self._csv.separator
        self.samples = [[row[n] for row in self._csv.sample] for n in range(self._csv.width)]

    def batches(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        self._csv.stream.refuse_mixed_encodings()
        last_cell = ""
        try:
            for batch in filter(len, self._complete_rows()):
                last_cell = batch.columns[-1][-1].as_py()
                batch = _without_blank_rows(batch)
                yield [batch.column(n) for n in columns]
        except (pa.ArrowException, OSError, UnicodeError) as error:
            self._csv.raise_first_fault()
            cause = str(error)[:200]
            raise DataError(f"{self.path}: cannot be read as a table: {cause}") from None
        if "\n" in last_cell or "\r" in last_cell:  # An open quote swallows the rest silently.
            self._csv.raise_first_fault()

    def place(self, row: int) -> str:
        return f"{self.path}:{self._csv.line_of(row)}"

    def _complete_rows(self) -> Iterator[pa.RecordBatch]:
        """Yields batches.

        A ragged row is an error, unless it is blank or findings are collected.
        """
        is_collecting = findings.are_collected()
        faults = self._csv.ragged_rows()
        unreported: list[int | None] = []

        def on_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
            if not row.text.strip(f' \t"\x1a{self._csv.separator}'):
                return "skip"
            unreported.append(row.number)
            return "skip" if is_collecting else "error"

        with self._reader(on_invalid_row) as reader:
            for batch in itertools.chain(reader, [()]):  # The last rows may make no batch.
                while is_collecting and unreported:
                    unreported.pop()
                    findings.refuse("bad_row", list(itertools.islice(faults, 1)))
                yield batch

    def _reader(self, on_invalid_row: Callable[[Any], str]) -> pyarrow.csv.CSVStreamingReader:
        stream = self._csv.stream
        names = [str(n) for n in range(self._csv.width)]
        return pyarrow.csv.open_csv(
            pa.input_stream(self.path, compression="gzip" if stream.is_gzip else None),
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=_BLOCK_BYTES,
                skip_rows=self._csv.first_line - 1,
                column_names=names,
                encoding="utf8" if stream.encoding == "utf_8" else stream.encoding,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._csv.separator,
                newlines_in_values=True,
                invalid_row_handler=on_invalid_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )


class ParquetTable(TableFile):
    """A Parquet file, on a disk or in an object store."""

    def __init__(self, path: Location) -> None:
        self.path = path
        with self._opened() as file:
            self.header = file.schema_arrow.names
            types = file.schema_arrow.types
            if len(types) > MAX_COLUMNS:
                raise DataError(f"{path}: has more than the limit of {MAX_COLUMNS:,} columns.")
            first = next(file.iter_batches(SAMPLE_ROWS), None)
            if first is None:
                raise DataError(f"{path}: has no rows. Add some, or leave it out.")
        numbers = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
        self.declared_text = frozenset(
            n for n, kind in enumerate(types) if not any(is_one(kind) for is_one in numbers)
        )
        self.lists = frozenset(n for n, kind in enumerate(types) if is_list_of_categories(kind))
        self.samples = []
        for number, column in enumerate(first.columns):
            try:
                self.samples.append(as_text(column).to_pylist())
            except pa.ArrowException:
                self.samples.append([])
                self.nested |= {number}

    def batches(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        with self._opened() as file:
            names = [file.schema_arrow.names[n] for n in columns]
            for group in range(file.num_row_groups):  # One by one, or Arrow keeps them all.
                for batch in file.iter_batches(_PARQUET_ROWS, [group], [*dict.fromkeys(names)]):
                    yield [batch.column(name) for name in names]

    def place(self, row: int) -> str:
        return f"{self.path}: row {row + 1}"

    @contextlib.contextmanager
    def _opened(self) -> Iterator[pyarrow.parquet.ParquetFile]:
        try:
            if isinstance(self.path, Path):
                opened = pyarrow.parquet.ParquetFile(self.path, buffer_size=2**16)
            else:  # Unbuffered, Arrow asks for a whole column of a row group in one request.
                opened = pyarrow.parquet.ParquetFile(RangedFile(self.path).stream(2**16))
            with opened as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            cause = str(error).partition("\n")[0][:200]
            raise DataError(f"{self.path}: is damaged Parquet ({cause}). Copy it again.") from None


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    filled = pa.repeat(False, len(batch))
    for column in batch.columns:
        filled = pc.or_(filled, pc.not_equal(as_text(column), ""))
        if filled.false_count == 0:
            return batch
    return batch.filter(filled)
