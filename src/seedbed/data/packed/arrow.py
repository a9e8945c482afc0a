"""Opens Parquet files with pyarrow, which is an optional dependency."""

import contextlib
from collections.abc import Iterator
from typing import Any

from seedbed.errors import DataError, require_extra
from seedbed.storage import Location
from seedbed.storage.ranges import RangedFile

_BUFFER_BYTES = 2**20


@contextlib.contextmanager
def opened_parquet(path: Location) -> Iterator[Any]:
    """Yields a `ParquetFile`, and turns Arrow's errors into a DataError that names the file."""
    require_extra("tables", f"{path}: reading Parquet", "pyarrow")
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with RangedFile(path).stream() as stream:
            # With a buffer, Arrow reads a column page by page, and not a row group at once.
            yield pq.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise DataError(f"{path}: is not a whole Parquet file ({cause}). Copy it again.") from None
