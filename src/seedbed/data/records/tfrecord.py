"""Reads the TFRecord format. Each record is a length and a payload, each with a checksum."""

import contextlib
import functools
import gzip
import hashlib
import itertools
import re
import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

import numpy as np

from seedbed.cache import cache_entry, cache_folder, prune
from seedbed.data.digests import file_digests, short_digest
from seedbed.data.records.cached import Columns, cached
from seedbed.data.records.indexing import THREADS, index_shards
from seedbed.errors import DataError, UnreadableRecordError
from seedbed.protos import checksum
from seedbed.storage import Location
from seedbed.storage.durable import creating
from seedbed.storage.ranges import RangedFile

MAX_RECORD_BYTES = 2**30

_INDEX = ("record bounds",)
_FIRST_READ_BYTES = 2**24
_SEARCHED_BYTES = 2**16
_SNIFFED_BYTES = 2**12
_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")
_MAYBE_A_HEADER = re.compile(rb"(?=....\0\0\0\0(?!\0\0\0\0))", re.DOTALL)

_ReadAt = Callable[[int, int], bytes]
"""Returns up to a number of bytes from an offset, given the offset and that number."""


class TfRecordFile:
    """Gives random access to one TFRecord file, and keeps only the offsets in memory.

    A damaged stretch of the file counts as one record.
    """

    def __init__(self, path: Location, index: Columns | None = None) -> None:
        """`index` is given by `open_tfrecords`, which is faster for many files."""
        self.path = path
        index = index or cached(path, _INDEX, lambda: _index(path))
        self._file = RangedFile(_unpacked(path) if index["is_gzip"] else path)
        self._bounds = index["bounds"]

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def read(self, index: int) -> bytes:
        """Returns one record's bytes. Raises UnreadableRecordError if it is corrupt."""
        try:
            return self._read_from(self._file.read, index)
        except OSError as error:
            raise UnreadableRecordError(f"cannot be read: {error.strerror}") from error

    @contextlib.contextmanager
    def reading(self) -> Iterator[Callable[[int], bytes]]:
        """Opens a `read` function for one thread that reads many records."""
        # A failing disk stops the caller, which would otherwise store its records as unreadable.
        with _failures_as_errors(self.path), self._file.stream() as stream:
            yield functools.partial(self._read_from, _reader_of(stream))

    def _read_from(self, read_at: _ReadAt, index: int) -> bytes:
        start, end = self._bounds[index : index + 2].tolist()
        # One request gets the whole record. A damaged stretch could be of any length.
        content = read_at(start, min(end - start, _FIRST_READ_BYTES))
        length = _length_in(content[: _HEADER.size])
        if length is None:
            is_cut = (
                len(content) < _HEADER.size and len(read_at(start, _HEADER.size)) < _HEADER.size
            )
            raise UnreadableRecordError("is cut short" if is_cut else "has a corrupt header")
        size = _HEADER.size + length + _FOOTER.size
        if len(content) < size:
            content += read_at(start + len(content), size - len(content))
        if len(content) < size:
            raise UnreadableRecordError("is cut short")
        payload = content[_HEADER.size : _HEADER.size + length]
        if _FOOTER.unpack_from(content, size - _FOOTER.size)[0] != checksum(payload):
            raise UnreadableRecordError("fails its checksum")
        return payload


def open_tfrecords(paths: Sequence[Location]) -> list[TfRecordFile]:
    """Opens TFRecord files, on a disk or in an object store."""
    indexes = index_shards(paths, _INDEX, _index)
    with ThreadPoolExecutor(THREADS) as pool:  # Each host unpacks its own copy of a gzip file.
        return list(pool.map(TfRecordFile, paths, indexes))


def is_tfrecord(path: Location) -> bool:
    """Returns whether a file, plain or compressed with gzip, starts with a valid record header."""
    try:
        with RangedFile(path).stream(_SNIFFED_BYTES) as stream:
            file = gzip.GzipFile(fileobj=stream) if _is_gzip(stream) else stream
            return _length_in(file.read(_HEADER.size)) is not None
    except (OSError, EOFError, zlib.error):
        return False


def _index(path: Location) -> Columns:
    """Returns whether a file is compressed, and where its records start and the last one ends."""
    with _failures_as_errors(path):
        file = RangedFile(path)
        if is_gzip := _is_gzip(file.stream(_SNIFFED_BYTES)):
            file = RangedFile(_unpacked(path))
        read_at, size = _reader_of(file.stream()), file.size
        bounds = np.fromiter(itertools.chain(_offsets_in(read_at, size), [size]), np.int64)
        if len(bounds) == 2 and _length_in(read_at(0, _HEADER.size)) is None:
            raise DataError(f"{path}: is not a TFRecord file. Leave it out of the pattern.")
    return {"is_gzip": np.array(is_gzip), "bounds": bounds}


def _reader_of(stream: BinaryIO) -> _ReadAt:
    def read_at(start: int, size: int) -> bytes:
        stream.seek(start)
        return stream.read(size)

    return read_at


@contextlib.contextmanager
def _failures_as_errors(path: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(f"{path}: cannot be read: {error.strerror}.") from error


def _length_in(header: bytes) -> int | None:
    """Returns the payload length that a header states, or None if the header is invalid."""
    if len(header) < _HEADER.size:
        return None
    length, stated = _HEADER.unpack(header)
    return length if length <= MAX_RECORD_BYTES and stated == checksum(header[:8]) else None


def _offsets_in(read_at: _ReadAt, size: int) -> Iterator[int]:
    """Yields each record's offset. After a corrupt header, it searches for the next valid one."""
    offset = 0
    while offset < size:
        yield offset
        if (length := _length_in(read_at(offset, _HEADER.size))) is not None:
            offset += _HEADER.size + length + _FOOTER.size
        else:
            offset = _next_header(read_at, offset + 1, size)


def _next_header(read_at: _ReadAt, first: int, size: int) -> int:
    """Returns the offset of the first valid header from `first` on, or else `size`."""
    for start in range(first, size, _SEARCHED_BYTES):
        window = read_at(start, _SEARCHED_BYTES + _HEADER.size - 1)
        for match in _MAYBE_A_HEADER.finditer(window):
            if _length_in(window[match.start() : match.start() + _HEADER.size]) is not None:
                return start + match.start()
    return size


def _is_gzip(stream: BinaryIO) -> bool:
    header = stream.read(_HEADER.size)
    stream.seek(0)
    return header.startswith(b"\x1f\x8b") and _length_in(header) is None


def _unpacked(path: Location) -> Path:
    """Returns a plain copy in the cache, since gzip has no random access."""
    try:
        digest = int(cached(path, ("unpacked",), lambda: _unpack(path))["digest"])
        if file_digests([str(_copy_path(digest))])[0] != digest:  # Deleted or damaged.
            digest = int(_unpack(path)["digest"])
    except OSError as error:
        raise DataError(
            f"{path}: cannot be unpacked into the cache: {error.strerror}. Set XDG_CACHE_HOME to "
            "a folder with room, or unpack the file with gunzip."
        ) from error
    return _copy_path(digest)


def _copy_path(digest: int) -> Path:
    """Returns the path of an unpacked copy.

    A copy is named by its content, so an edit never changes it under a run that reads it.
    """
    return cache_entry("records", f"{digest:016x}.tfrecord")


def _unpack(path: Location) -> Columns:
    hasher = hashlib.sha256()

    def final_path() -> Path:
        return _copy_path(short_digest(hasher))

    with creating(cache_folder("records") / "unpacked", final_path) as target:
        for chunk in _decompressed(path):
            hasher.update(chunk)
            target.write(chunk)
    prune()
    return {"digest": np.array(short_digest(hasher), np.uint64)}


def _decompressed(path: Location) -> Iterator[bytes]:
    with gzip.GzipFile(fileobj=RangedFile(path).stream()) as source:
        try:
            if len(source.peek(_HEADER.size)) >= _HEADER.size and not is_tfrecord(path):
                raise DataError(f"{path}: is not a TFRecord file. Leave it out of the pattern.")
            while chunk := source.read1(2**20):
                yield chunk
        except (EOFError, zlib.error, gzip.BadGzipFile):
            yield b"\0"  # So that the loss shows, even if it falls between two records.
