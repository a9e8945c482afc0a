"""Keeps one long array in the cache, where it is written as a stream and read through a map."""

import atexit
import contextlib
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, NamedTuple

import filelock
import numpy as np

from seedbed.cache import cache_entry
from seedbed.data.records.cached import Columns, packed, unpacked
from seedbed.seeding import stable_hash
from seedbed.storage.durable import creating

_FORMAT = 1
_SIZE_BYTES = 8

Writer = Callable[[IO[bytes]], Columns]
"""Writes the long array to a stream, and returns the small arrays that describe it."""


class FlatFile(NamedTuple):
    """A long array that stays on the disk, and the small arrays that describe it."""

    content: np.ndarray
    """The bytes that were written."""
    columns: Columns


def flat_file(key: tuple[str, ...], write: Writer) -> FlatFile:
    """Returns what `write` writes, which is called only if the cache has nothing under `key`.

    The key must name all that the content depends on. A cache that is cut short, or cannot be
    written, costs only time.
    """
    try:
        path = cache_entry("corpora", f"{stable_hash(_FORMAT, *key):032x}")
        lock = filelock.FileLock(path.with_suffix(".lock")).acquire()
    except OSError:
        folder = tempfile.TemporaryDirectory(prefix="seedbed-")
        atexit.register(folder.cleanup)
        return _written(Path(folder.name, "corpus"), write)
    with lock:  # The processes of a run write it once.
        with contextlib.suppress(OSError, ValueError, EOFError, zipfile.BadZipFile):
            return _opened(path)
        return _written(path, write)


def _written(path: Path, write: Writer) -> FlatFile:
    with creating(path) as file:
        index = write(file)
        size = file.tell()
        file.write(packed(index))
        file.write(size.to_bytes(_SIZE_BYTES, "little"))
    return _opened(path)


def _opened(path: Path) -> FlatFile:
    whole = np.memmap(path, np.uint8, "r")
    size = int.from_bytes(whole[-_SIZE_BYTES:].tobytes(), "little")
    return FlatFile(np.asarray(whole[:size]), unpacked(whole[size:-_SIZE_BYTES].tobytes()))
