"""Reads the TFRecord format. Each record is a length and a payload, each with a checksum."""

import contextlib
import functools
import gzip
import hashlib
import mmap
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from seedbed.cache import cache_entry, cache_folder, prune
from seedbed.data.digests import file_digests
from seedbed.data.records.cached import Columns, cached
from seedbed.errors import DataError, UnreadableRecordError
from seedbed.protos import checksum
from seedbed.storage.durable import creating

MAX_RECORD_BYTES = 2**30

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")
_MAYBE_A_HEADER = re.compile(rb"(?=....\0\0\0\0(?!\0\0\0\0))", re.DOTALL)


class TfRecordFile:
    """Gives random access to one TFRecord file, and keeps only the offsets in memory.

    A damaged stretch of the file counts as one record.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._plain = _unpacked(path) if _is_gzip(path) else path
        self._offsets = cached(path, ("offsets",), self._index)["offsets"]

    def __len__(self) -> int:
        return len(self._offsets)

    def read(self, index: int) -> bytes:
        """Returns one record's bytes. Raises UnreadableRecordError if it is corrupt."""
        try:
            with self._plain.open("rb") as file:
                return self._read_from(file, index)
        except OSError as error:
            raise UnreadableRecordError(f"cannot be read: {error.strerror}") from error

    @contextlib.contextmanager
    def reading(self) -> Iterator[Callable[[int], bytes]]:
        """Opens a `read` function for one thread that reads many records."""
        # A failing disk stops the caller, which would otherwise store its records as unreadable.
        try:
            with self._plain.open("rb") as file:
                yield functools.partial(self._read_from, file)
        except OSError as error:
            raise DataError(f"{self.path}: cannot be read: {error.strerror}.") from error

    def _read_from(self, file: BinaryIO, index: int) -> bytes:
        file.seek(int(self._offsets[index]))
        header = file.read(_HEADER.size)
        length = _length_in(header)
        payload = file.read(length or 0)
        footer = file.read(_FOOTER.size)
        if length is None and len(header) == _HEADER.size:
            raise UnreadableRecordError("has a corrupt header")
        if len(footer) < _FOOTER.size:
            raise UnreadableRecordError("is cut short")
        if _FOOTER.unpack(footer)[0] != checksum(payload):
            raise UnreadableRecordError("fails its checksum")
        return payload

    def _index(self) -> dict[str, np.ndarray]:
        if not self._plain.stat().st_size:
            return {"offsets": np.zeros(0, np.int64)}
        with (
            self._plain.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            offsets = np.fromiter(_offsets_in(content), np.int64)
            if len(offsets) == 1 and _length_in(content[: _HEADER.size]) is None:
                raise DataError(
                    f"{self.path}: is not a TFRecord file. Leave it out of the pattern."
                )
        return {"offsets": offsets}


def is_tfrecord(path: Path) -> bool:
    """Returns whether a file, plain or compressed with gzip, starts with a valid record header."""
    try:
        with gzip.open(path) if _is_gzip(path) else path.open("rb") as file:
            return _length_in(file.read(_HEADER.size)) is not None
    except (OSError, EOFError, zlib.error):
        return False


def _length_in(header: bytes) -> int | None:
    """Returns the payload length that a header states, or None if the header is invalid."""
    if len(header) < _HEADER.size:
        return None
    length, stated = _HEADER.unpack(header)
    return length if length <= MAX_RECORD_BYTES and stated == checksum(header[:8]) else None


def _offsets_in(content: mmap.mmap) -> Iterator[int]:
    """Yields each record's offset. After a corrupt header, it searches for the next valid one."""

    def length_at(offset: int) -> int | None:
        return _length_in(content[offset : offset + _HEADER.size])

    offset = 0
    while offset < len(content):
        yield offset
        if (length := length_at(offset)) is not None:
            offset += _HEADER.size + length + _FOOTER.size
            continue
        while match := _MAYBE_A_HEADER.search(content, offset + 1):
            offset = match.start()
            if length_at(offset) is not None:
                break
        else:
            return


def _is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.read(_HEADER.size)
    return header.startswith(b"\x1f\x8b") and _length_in(header) is None


def _unpacked(path: Path) -> Path:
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


def _unpack(path: Path) -> Columns:
    hasher = hashlib.sha256()

    def digest() -> int:
        return int.from_bytes(hasher.digest()[:8], "little")  # As `file_digests` gives it.

    with creating(cache_folder("records") / "unpacked", lambda: _copy_path(digest())) as target:
        for chunk in _decompressed(path):
            hasher.update(chunk)
            target.write(chunk)
    prune()
    return {"digest": np.array(digest(), np.uint64)}


def _decompressed(path: Path) -> Iterator[bytes]:
    with gzip.open(path) as source:
        try:
            if len(source.peek(_HEADER.size)) >= _HEADER.size and not is_tfrecord(path):
                raise DataError(f"{path}: is not a TFRecord file. Leave it out of the pattern.")
            while chunk := source.read1(2**20):
                yield chunk
        except (EOFError, zlib.error, gzip.BadGzipFile):
            yield b"\0"  # So that the loss shows, even if it falls between two records.
