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
from seedbed.storage.ranges import remote_status

Columns = dict[str, np.ndarray]

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cached(source: Location, purpose: tuple[str, ...], make: Callable[[], Columns]) -> Columns:
    """Returns what `make` returns, which is called again only once `source` has changed.

    A file has one entry for each purpose, so edits leave no stale entries behind. An entry that
    is damaged, or cannot be written, costs only time.
    """
    try:
        if isinstance(source, Path):
            name, version = str(source.resolve()), stamp(source)
        else:
            name, version = str(source), remote_status(source)[1]
        entry = cache_entry("records", f"{stable_hash(name, *purpose):032x}")
    except OSError:
        return make()
    if version is None:
        return make()

    with contextlib.suppress(OSError), entry.open("rb") as file:
        checksum = file.read(_CHECKSUM_BYTES)
        archive = file.read()
        if checksum == _checksum(version, archive):
            return unpacked(archive)

    columns = make()
    archive = packed(columns)
    with contextlib.suppress(OSError), creating(entry) as target:
        target.write(_checksum(version, archive))
        target.write(archive)
    return columns


def packed(columns: Columns) -> bytes:
    """Returns the columns as an archive, which holds no code."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **columns)
    return buffer.getvalue()


def unpacked(archive: bytes) -> Columns:
    """Returns the columns that `packed` stored."""
    return dict(np.load(io.BytesIO(archive), allow_pickle=False))


def _checksum(version: str, archive: bytes) -> bytes:
    """Hashes the source's stamp with the archive, so one comparison finds stale and damaged
    entries.
    """
    hasher = hashlib.sha256(version.encode())
    hasher.update(archive)
    return hasher.digest()
