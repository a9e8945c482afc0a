"""Opens a table in any format."""

import contextlib
from pathlib import Path

from seedbed.data.records.tfrecord import is_tfrecord
from seedbed.data.tables.files import ParquetTable, TableFile, TextTable
from seedbed.data.tables.records import Examples, json_lines_in
from seedbed.errors import DataError
from seedbed.storage import Location
from seedbed.storage.ranges import RangedFile


def open_table(path: Location) -> TableFile:
    """Opens a Parquet, TFRecord, JSON Lines or CSV file, telling them apart by content."""
    with contextlib.suppress(OSError):  # Reading it as text reports the error.
        if RangedFile(path).read(0, 4) == b"PAR1":
            return ParquetTable(path)
        if is_tfrecord(path):
            return Examples(path)
    if not isinstance(path, Path):
        raise DataError(
            f"{path}: is not Parquet or TFRecord, the only tables that are read from an object "
            "store. Copy it here, or save it as Parquet."
        )
    return json_lines_in(path) or TextTable(path)
