"""Writes a table of predictions as CSV or Parquet, a batch at a time."""

import codecs
import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from seedbed.data.tables.spelling import NUMBER
from seedbed.errors import DataError, InputError
from seedbed.storage import Location
from seedbed.storage.outputs import OutputFile, OutputKind
from seedbed.storage.stamps import is_remembered, remember

_PREDICTIONS = OutputKind("a table of predictions", is_remembered)
_ROW_GROUP_BATCHES = 32
_START_OF_A_FORMULA = r"^\s*[-=+@]|^[\t\r]"

Append = Callable[[pa.Table], None]


class TableOutput:
    """A CSV or Parquet file, which replaces only an unedited one."""

    def __init__(self, target: Location) -> None:
        self._is_csv = target.suffix.lower() == ".csv"
        if not self._is_csv and target.suffix.lower() != ".parquet":
            raise InputError(f"{target}: give -o a name that ends in .csv or .parquet.")
        self._file = OutputFile(target, _PREDICTIONS)

    @contextlib.contextmanager
    def writing(self, names: list[str]) -> Iterator[Append]:
        """Yields a function that appends a batch. The file appears if the block ends well."""
        with self._file.writing() as stream:
            if self._is_csv:
                stream.write(_csv_header(names))
                yield functools.partial(_append_csv, stream)
            else:
                with _parquet(stream) as append:
                    yield append
        remember(self._file.path)


def _append_csv(stream: IO[bytes], batch: pa.Table) -> None:
    columns = [_as_cells(batch[name].combine_chunks(), name) for name in batch.column_names]
    options = pyarrow.csv.WriteOptions(include_header=False)
    pyarrow.csv.write_csv(pa.table(columns, batch.column_names), stream, options)


@contextlib.contextmanager
def _parquet(stream: IO[bytes]) -> Iterator[Append]:
    """Gathers batches into row groups, with the types of the first."""
    group: list[pa.Table] = []
    writer: pyarrow.parquet.ParquetWriter | None = None

    def append(batch: pa.Table) -> None:
        nonlocal writer
        if writer is None:
            schema = batch.schema.remove_metadata()
            writer = stack.enter_context(pyarrow.parquet.ParquetWriter(stream, schema))
        if len(group) == _ROW_GROUP_BATCHES:
            writer.write_table(pa.concat_tables(group))
            group.clear()
        try:
            group.append(batch.cast(writer.schema))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise DataError(
                f"A kept column has another type than in the first file ({str(error)[:120]}). "
                "Predict for each file by itself, or write a CSV file."
            ) from None

    with contextlib.ExitStack() as stack:
        yield append
        assert writer is not None, "A Parquet file takes its types from a batch."
        writer.write_table(pa.concat_tables(group))


def _csv_header(names: list[str]) -> bytes:
    cells = _as_cells(pa.array(names), "names").to_pylist()
    line = ",".join('"' + cell.replace('"', '""') + '"' for cell in cells)
    # Without a byte-order mark, Excel takes the file for cp1252.
    return codecs.BOM_UTF8 + line.encode() + b"\n"


def _as_cells(column: pa.Array, name: str) -> pa.Array:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return column
    try:
        text = column.cast(pa.string())
    except pa.ArrowException:
        raise DataError(f"Column {name} holds lists or bytes. Write a Parquet file.") from None
    is_formula = pc.and_not(
        pc.match_substring_regex(text, _START_OF_A_FORMULA),
        pc.match_substring_regex(text, f"^{NUMBER}$"),
    )
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
