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
from seedbed.storage.durable import creating

Columns = dict[str, np.ndarray]

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cached(source: Path, purpose: tuple[str, ...], make: Callable[[], Columns]) -> Columns:
    """Returns what `make` returns, which is called again only once `source` has changed.

    A file has one entry for each purpose, so edits leave no stale entries behind. An entry that
    is damaged, or cannot be written, costs only time.
    """
    try:
        version = stamp(source)
        entry = cache_entry("records", f"{stable_hash(str(source.resolve()), *purpose):032x}")
    except OSError:
        return make()
    if version is None:
        return make()

    with contextlib.suppress(OSError), entry.open("rb") as file:
        checksum = file.read(_CHECKSUM_BYTES)
        archive = file.read()
        if checksum == _checksum(version, archive):
            return dict(np.load(io.BytesIO(archive), allow_pickle=False))

    columns = make()
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **columns)
    with contextlib.suppress(OSError), creating(entry) as target:
        target.write(_checksum(version, buffer.getbuffer()))
        target.write(buffer.getbuffer())
    return columns


def _checksum(version: str, archive: bytes | memoryview) -> bytes:
    """Hashes the source's stamp with the archive, so one comparison finds stale and damaged
    entries.
    """
    hasher = hashlib.sha256(version.encode())
    hasher.update(archive)
    return hasher.digest()
