"""Keeps data files open between reads, within the system's limit on open files."""

import contextlib
import functools
import os
import sys
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_WANTED_OPEN_FILES = 2**16

_holders: "weakref.WeakSet[object]" = weakref.WeakSet()


class Descriptor:
    """A local file that stays open from its first use until nothing refers to it.

    Past the limit, further files are opened for each use. Records are read in random order, so
    closing one file to make room for another would gain nothing.
    """

    def __init__(self, path: Path, writable: bool = False) -> None:
        self._path = path
        self._writable = writable
        self._number: int | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Descriptor, (self._path, self._writable)

    def read(self, start: int, size: int) -> bytes:
        """Returns `size` bytes from the offset `start`, or fewer if the file ends before that."""
        with self._opened() as number:
            content = _read_at(number, size, start)
            # One call may return less than there is, as network file systems do.
            while len(content) < size and (
                more := _read_at(number, size - len(content), start + len(content))
            ):
                content += more
            return content

    def write(self, start: int, content: bytes) -> None:
        """Overwrites the bytes from the offset `start`."""
        with self._opened() as number:
            if sys.platform == "win32":
                os.lseek(number, start, os.SEEK_SET)
                os.write(number, content)
            else:
                os.pwrite(number, content, start)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[int]:
        if self._number is not None:
            yield self._number
            return
        access = os.O_RDWR if self._writable else os.O_RDONLY
        number = os.open(self._path, access | getattr(os, "O_BINARY", 0))
        if keep_open(self):
            weakref.finalize(self, os.close, number)
            self._number = number
            yield number
        else:
            try:
                yield number
            finally:
                os.close(number)


def keep_open(holder: object) -> bool:
    """Says whether one more file may stay open, and if so counts it while `holder` lives."""
    if len(_holders) >= _max_open_files():
        return False
    _holders.add(holder)
    return True


def _read_at(number: int, size: int, start: int) -> bytes:
    if sys.platform == "win32":
        os.lseek(number, start, os.SEEK_SET)
        return os.read(number, size)
    return os.pread(number, size, start)


@functools.cache
def _max_open_files() -> int:
    """Raises the limit on open files, which is often 1,024, and gives half of it to data files."""
    if sys.platform == "win32":  # It has no `pread`, so threads cannot share a descriptor.
        return 0
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED_OPEN_FILES if hard < 0 else min(hard, _WANTED_OPEN_FILES)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):  # macOS allows less than its hard limit.
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            soft = wanted
    return (wanted if soft < 0 else soft) // 2
