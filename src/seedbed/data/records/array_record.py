"""Reads the ArrayRecord format, which has an index and checksums of its own."""

import contextlib
import functools
import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from seedbed.data.records.cached import Columns
from seedbed.data.records.indexing import index_shards
from seedbed.data.records.riegeli import Chunk, chunks_in
from seedbed.errors import DataError, UnreadableRecordError
from seedbed.storage import Location
from seedbed.storage.descriptors import keep_open
from seedbed.storage.ranges import RangedFile

_RANDOM_ACCESS = "readahead_buffer_size:0,max_parallelism:0"
_BUFFER_BYTES = 2**15
"""The library's default of 1 MiB would be read for each record, and kept for each file."""
_INDEX_CHUNKS = 2
_RECORDS_PER_SCAN = 64


class ArrayRecordFile:
    """Gives random access to the records of one local ArrayRecord file."""

    def __init__(self, path: Path, index: Columns | None = None) -> None:
        self.path: Location = path
        self._length = int((index or _index(path))["length"])
        self._reader: Any = None
        self._stays_open = False
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayRecordFile, (self.path, {"length": np.array(self._length)})

    def __len__(self) -> int:
        return self._length

    def reading(self) -> AbstractContextManager[Callable[[int], bytes]]:
        """Opens a `read` function for one thread that reads many records."""
        return nullcontext(self.read)

    def read(self, index: int) -> bytes:
        """Returns one record's bytes. Raises UnreadableRecordError if it is corrupt."""
        with self._lock, _as_unreadable():
            # A reader that has failed once fails for every record, so only a sound one is kept.
            reader, self._reader = self._reader or _reader(self.path), None
            record = reader.read([index])[0]
            self._stays_open = self._stays_open or keep_open(self)
            if self._stays_open:
                self._reader = reader
            return record


class RemoteArrayRecordFile:
    """Gives random access to the records of an ArrayRecord object, and fetches only their chunks.

    The library reads only files. It is shown a sparse one, with the object's own index and the
    wanted chunks at their places, and so still does all the decoding and checking.
    """

    def __init__(self, path: Location, index: Columns) -> None:
        self.path = path
        self._file = RangedFile(path)
        self._starts, self._ends, self._totals = (index[x] for x in ("starts", "ends", "totals"))
        self._frame = [(int(at), index[f"frame{n}"]) for n, at in enumerate(index["frame_starts"])]

    def __len__(self) -> int:
        return int(self._totals[-1]) if len(self._totals) else 0

    def read(self, index: int) -> bytes:
        """Returns one record's bytes. Raises UnreadableRecordError if it is corrupt."""
        return self._records(range(index, index + 1))[0]

    @contextlib.contextmanager
    def reading(self) -> Iterator[Callable[[int], bytes]]:
        """Opens a `read` function for one thread that reads many records."""

        @functools.lru_cache(maxsize=1)
        def group(number: int) -> list[bytes]:
            with contextlib.suppress(UnreadableRecordError):
                first = number * _RECORDS_PER_SCAN
                return self._records(range(first, min(first + _RECORDS_PER_SCAN, len(self))))
            return []

        def read(index: int) -> bytes:
            records = group(index // _RECORDS_PER_SCAN)
            return records[index % _RECORDS_PER_SCAN] if records else self.read(index)

        yield read

    def _records(self, indices: range) -> list[bytes]:
        first, last = np.searchsorted(self._totals, [indices[0], indices[-1]], "right")
        start = int(self._starts[first])
        chunks = self._file.read(start, int(self._ends[last]) - start)
        parts = [*self._frame, (start, chunks)]
        with _sparse_file(self._file.size, parts) as path, _as_unreadable():
            return _reader(path).read(list(indices))


def open_array_records(
    paths: Sequence[Location],
) -> list[ArrayRecordFile | RemoteArrayRecordFile]:
    """Opens ArrayRecord files, on a disk or in an object store."""
    indexes = index_shards(paths, ("array record",), _index)
    return [
        ArrayRecordFile(path, index)
        if isinstance(path, Path)
        else RemoteArrayRecordFile(path, index)
        for path, index in zip(paths, indexes, strict=True)
    ]


def _index(path: Location) -> Columns:
    with contextlib.suppress(RuntimeError, ValueError):
        if not isinstance(path, Path):
            return _remote_index(path)
        if (reader := _reader(path)).ok():
            return {"length": np.array(reader.num_records())}
    raise DataError(f"{path}: is cut short, or not an ArrayRecord file. Restore it.")


def _remote_index(path: Location) -> Columns:
    """Returns the span of each chunk of records, and the chunks that every read needs."""
    file = RangedFile(path)
    signature, *rest = chunks_in(file.stream(), file.size)
    filled = [chunk for chunk in rest if chunk.records]
    data, frame = filled[:-_INDEX_CHUNKS], [signature, *filled[-_INDEX_CHUNKS:]]
    parts = [(x.start, file.read(x.start, x.end - x.start)) for x in frame]
    starts, ends, records = np.array(data, np.int64).reshape(-1, len(Chunk._fields)).T
    with _sparse_file(file.size, parts) as copy:
        reader = _reader(copy)
        if not reader.ok() or reader.num_records() != records.sum():
            raise ValueError("its index does not match its chunks")
    return {
        "starts": starts,
        "ends": ends,
        "totals": np.cumsum(records),
        "frame_starts": np.array([start for start, _ in parts], np.int64),
        **{f"frame{n}": np.frombuffer(part, np.uint8) for n, (_, part) in enumerate(parts)},
    }


@contextlib.contextmanager
def _sparse_file(size: int, parts: Sequence[tuple[int, Any]]) -> Iterator[Path]:
    """Yields the path of a file with these contents at these offsets. It has no name to leave."""
    with tempfile.TemporaryFile(buffering=0) as file:
        file.truncate(size)
        for start, content in parts:
            os.pwrite(file.fileno(), content, start)
        yield Path(f"/dev/fd/{file.fileno()}")


@contextlib.contextmanager
def _as_unreadable() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, OSError) as error:
        raise UnreadableRecordError(f"cannot be read: {str(error)[:120]}") from error


def _reader(path: Location) -> Any:
    try:
        from array_record.python.array_record_module import ArrayRecordReader
    except ImportError:
        raise DataError(f"{path}: reading it needs: pip install array-record") from None
    return ArrayRecordReader(str(path), _RANDOM_ACCESS, file_reader_buffer_size=_BUFFER_BYTES)
