"""Caches arrays that are computed from a data file, outside the data's folder."""

import contextlib
import hashlib
import io
from collections.abc import Callable
from pathlib import Path

import numpy as np

from seedbed.cache import cache_entry
from seedbed.data.digests import stamp
from seedbed.seeding import stable_hash
from seedbed.storage import Location
from seedbed.storage.durable import creating
from seedbed.storage.objects import status_of

Columns = dict[str, np.ndarray]

_CHECKSUM_BYTES = hashlib.sha256().digest_size


class CacheEntry:
    """The place in the cache for what is computed from a file, as that file is now.

    A file has one entry for each purpose, so edits leave no stale entries behind. An entry that
    is damaged, or cannot be written, costs only time.
    """

    def __init__(self, source: Location, purpose: tuple[str, ...]) -> None:
        self._path: Path | None = None
        with contextlib.suppress(OSError):
            if isinstance(source, Path):
                name, version = str(source.resolve()), stamp(source)
            else:
                name, version = str(source), status_of(source).version
            if version is not None:
                self._version = version
                self._path = cache_entry("records", f"{stable_hash(name, *purpose):032x}")

    def get(self, make: Callable[[], Columns]) -> Columns:
        """Returns the stored columns, or else calls `make` and stores its result."""
        columns = self.read()
        if columns is None:
            columns = make()
            self.write(columns)
        return columns

    def read(self) -> Columns | None:
        """Returns the stored columns, or None if they are absent, stale or damaged."""
        if self._path:
            with contextlib.suppress(OSError), self._path.open("rb") as file:
                checksum = file.read(_CHECKSUM_BYTES)
                archive = file.read()
                if checksum == _checksum(self._version, archive):
                    return unpacked(archive)
        return None

    def write(self, columns: Columns) -> None:
        """Stores the columns, if the cache can take them."""
        if self._path:
            archive = packed(columns)
            with contextlib.suppress(OSError), creating(self._path) as target:
                target.write(_checksum(self._version, archive))
                target.write(archive)


def cached(source: Location, purpose: tuple[str, ...], make: Callable[[], Columns]) -> Columns:
    """Returns what `make` returns, which is called again only once `source` has changed."""
    return CacheEntry(source, purpose).get(make)


def packed(columns: Columns) -> bytes:
    """Returns the columns as an archive, which holds no code."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **columns)
    return buffer.getvalue()


def unpacked(archive: bytes) -> Columns:
    """Returns the columns that `packed` stored."""
    return dict(np.load(io.BytesIO(archive), allow_pickle=False))


def _checksum(version: str, archive: bytes) -> bytes:
    """Hashes the stamp with the archive, so that one comparison finds staleness and damage."""
    hasher = hashlib.sha256(version.encode())
    hasher.update(archive)
    return hasher.digest()
