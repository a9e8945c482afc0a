"""Writes a table of predictions as CSV or Parquet, a batch at a time."""

import codecs
import itertools
from collections.abc import Iterable, Iterator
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


class TableOutput:
    """A CSV or Parquet file with these columns, which replaces only an unedited one."""

    def __init__(self, target: Location, names: list[str]) -> None:
        self._is_csv = target.suffix.lower() == ".csv"
        if not self._is_csv and target.suffix.lower() != ".parquet":
            raise InputError(f"{target}: give -o a name that ends in .csv or .parquet.")
        self._header = _csv_header(names)
        self._file = OutputFile(target, _PREDICTIONS)

    def write(self, batches: Iterable[pa.Table]) -> None:
        """Writes all the batches, or leaves the target as it was."""
        with self._file.writing() as stream:
            if self._is_csv:
                self._write_csv(stream, batches)
            else:
                _write_parquet(stream, iter(batches))
        remember(self._file.path)

    def _write_csv(self, stream: IO[bytes], batches: Iterable[pa.Table]) -> None:
        stream.write(self._header)
        for batch in batches:
            columns = [_as_cells(batch[name].combine_chunks(), name) for name in batch.column_names]
            options = pyarrow.csv.WriteOptions(include_header=False)
            pyarrow.csv.write_csv(pa.table(columns, batch.column_names), stream, options)


def _write_parquet(stream: IO[bytes], batches: Iterator[pa.Table]) -> None:
    first = next(batches)
    schema = first.schema.remove_metadata()
    batches = itertools.chain([first], batches)
    with pyarrow.parquet.ParquetWriter(stream, schema) as writer:
        while group := list(itertools.islice(batches, _ROW_GROUP_BATCHES)):
            try:
                writer.write_table(pa.concat_tables([batch.cast(schema) for batch in group]))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise DataError(
                    f"A kept column has another type than in the first file ({str(error)[:120]}). "
                    "Predict for each file by itself, or write a CSV file."
                ) from None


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
