"""Reads the ArrayRecord format, which has an index and checksums of its own."""

import functools
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from seedbed.errors import DataError, UnreadableRecordError


class ArrayRecordFile:
    """Gives random access to the records of one ArrayRecord file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        reader, lock = _open(path, _version(path))
        with lock:
            if not reader.ok():
                raise DataError(f"{path}: is cut short, or not an ArrayRecord file. Restore it.")
            self._length: int = reader.num_records()

    def __len__(self) -> int:
        return self._length

    def reading(self) -> AbstractContextManager[Callable[[int], bytes]]:
        """Opens a `read` function for one thread that reads many records."""
        return nullcontext(self.read)

    def read(self, index: int) -> bytes:
        """Returns one record's bytes. Raises UnreadableRecordError if it is corrupt."""
        try:
            reader, lock = _open(self.path, _version(self.path))
            with lock:
                return reader.read([index])[0]
        except (RuntimeError, OSError) as error:
            _open.cache_clear()  # A reader that has failed once fails for every record.
            raise UnreadableRecordError(f"cannot be read: {str(error)[:120]}") from error


def _version(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@functools.lru_cache(maxsize=256)  # Each holds a file descriptor.
def _open(path: Path, version: tuple[int, ...]) -> tuple[Any, threading.Lock]:
    """Returns a shared reader and its lock. `version` only serves as a part of the cache key."""
    try:
        from array_record.python.array_record_module import ArrayRecordReader
    except ImportError:
        raise DataError(f"{path}: reading it needs: pip install array-record") from None
    return ArrayRecordReader(str(path), "readahead_buffer_size:0"), threading.Lock()
