"""Reads ranges of bytes from a file, on a disk or in an object store."""

import io
import os
import weakref
from pathlib import Path
from typing import Any, BinaryIO

from seedbed.storage.descriptors import Descriptor
from seedbed.storage.location import Location, locate
from seedbed.storage.mirror import Mirror
from seedbed.storage.objects import Status, listed_status, status_of
from seedbed.storage.retries import retried

_LOCAL_BUFFER_BYTES = 2**16
_REMOTE_BUFFER_BYTES = 2**22

_remote_files: "weakref.WeakSet[RangedFile]" = weakref.WeakSet()


class RangedFile:
    """A data file that any number of threads read at any offset.

    A local file is opened once, at its first read, and a failure raises OSError. An object is read
    with retries, through a copy in the cache if there is room for one. If the store keeps failing,
    a read raises RunError, which must not pass for a corrupt record. The file can be pickled, so
    that a source which holds it can go to a worker process.
    """

    def __init__(self, path: str | Location) -> None:
        self.path = locate(path) if isinstance(path, str) else path
        self._descriptor = Descriptor(self.path) if isinstance(self.path, Path) else None
        self._status = listed_status(self.path)
        self._mirror: Mirror | None = None
        if not self._descriptor:
            _remote_files.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return RangedFile, (self.path,), {"_status": self._status}

    @property
    def size(self) -> int:
        """The number of bytes in the file."""
        if isinstance(self.path, Path):
            return self.path.stat().st_size
        return self._remote_status().size

    def read(self, start: int, size: int) -> bytes:
        """Returns `size` bytes from the offset `start`, or fewer if the file ends before that."""
        if self._descriptor:
            return self._descriptor.read(start, size)
        total, version = self._remote_status()
        end = min(start + size, total)
        if start >= end:
            return b""
        if self._mirror is None:
            self._mirror = Mirror(f"{self.path} {version}", total)
        return self._mirror.read(start, end, self._fetch)

    def stream(self, buffer_bytes: int | None = None) -> BinaryIO:
        """Returns a seekable stream for one thread, as `tarfile` and `pyarrow` take.

        It reads ahead by `buffer_bytes`, by default enough to scan a whole object quickly. Give a
        small number for scattered reads.
        """
        default = _LOCAL_BUFFER_BYTES if self._descriptor else _REMOTE_BUFFER_BYTES
        return io.BufferedReader(_Stream(self), buffer_bytes or default)

    def _remote_status(self) -> Status:
        if self._status is None:
            self._status = status_of(self.path)
        return self._status

    def _fetch(self, start: int, end: int) -> bytes:
        remote: Any = self.path

        def request() -> bytes:
            content = remote.fs.cat_file(remote.path, start=start, end=end)
            if len(content) != end - start:
                raise ConnectionError(f"sent {len(content):,} bytes of {end - start:,}")
            return content

        return retried(remote, request)


def is_reading_objects() -> bool:
    """Says whether this process holds a file in an object store, whose reads mostly wait."""
    return bool(_remote_files)


class _Stream(io.RawIOBase):
    def __init__(self, file: RangedFile) -> None:
        self._file = file
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_CUR:
            offset += self._position
        elif whence == os.SEEK_END:
            offset += self._file.size
        if offset < 0:
            raise ValueError(f"cannot seek to {offset}")
        self._position = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        content = self._file.read(self._position, len(buffer))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)

    def readall(self) -> bytes:
        content = self._file.read(self._position, max(self._file.size - self._position, 0))
        self._position += len(content)
        return content
