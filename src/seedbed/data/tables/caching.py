"""Keeps converted tables in the cache, under names that change whenever their files do."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import filelock
import numpy as np

from seedbed import cache
from seedbed.data.digests import file_digests, stamp
from seedbed.data.tables.row_file import DamageError, RowFile, write_rows
from seedbed.data.tables.schema import Schema
from seedbed.seeding import stable_hash
from seedbed.storage import Location
from seedbed.storage.durable import creating
from seedbed.storage.objects import status_of

_FORMAT = 4
"""The version of what a cached table holds."""
_MAX_HASHED_BYTES = 2**26
_WAITS = 25
_WAIT_SECONDS = 0.1


class CacheKey(NamedTuple):
    """Names one conversion of a split's files."""

    files: str
    """A hash of the paths of the files."""
    version: str
    """A hash of their content. The conversions of all other versions are out of date."""
    variant: str = ""
    """A hash of the columns and rows that were selected."""

    def narrowed(self, variant: str) -> "CacheKey":
        """Returns the key of something that is derived from this conversion."""
        return self._replace(variant=_short_hash(self.variant, variant))


def key_of(paths: Sequence[Location]) -> CacheKey | None:
    """Returns the key of the files as they are now, or None if they must not be cached.

    Small tables are known by their bytes, so that one that was just written is cached too. Hashing
    a large one would double the time to read it, so it is known by its file metadata.
    """
    local = [str(path.resolve()) for path in paths if isinstance(path, Path)]
    names = [str(path.resolve() if isinstance(path, Path) else path) for path in paths]
    try:
        if sum(map(os.path.getsize, local)) <= _MAX_HASHED_BYTES:
            versions = file_digests(local).tolist()
        else:
            versions = _settled_stamps(local)
    except OSError:
        return None
    versions += [status_of(path).version for path in paths if not isinstance(path, Path)]
    if None in versions:
        return None
    return CacheKey(_short_hash(*names), _short_hash(_FORMAT, *versions))


def stored(
    make: Callable[[], Iterable[np.ndarray]], schema: Schema, key: CacheKey | None, afresh: bool
) -> RowFile:
    """Returns the rows of `make`, which is called if the cache lacks them or `afresh` is set.

    A cache that is damaged, or cannot be written, costs only time.
    """
    if key is not None:
        with contextlib.suppress(OSError, DamageError):
            return _cached(make, schema, key, afresh)
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(tempfile.TemporaryFile())
        write_rows(file, make(), schema)
        stack.pop_all()
    return RowFile(file, schema)


def _cached(
    make: Callable[[], Iterable[np.ndarray]], schema: Schema, key: CacheKey, afresh: bool
) -> RowFile:
    path = cache.cache_entry("tables", "-".join(key))
    with filelock.FileLock(path.with_suffix(".lock")):  # The processes of a run convert it once.
        if not afresh:
            with contextlib.suppress(FileNotFoundError, DamageError):
                return RowFile(path.open("rb"), schema)
        of_these_files = path.parent.glob(f"{key.files}-*")
        cache.discard(x for x in of_these_files if key.version not in x.name and not x.suffix)
        with creating(path) as target:
            write_rows(target, make(), schema, str(path.parent))
        rows = RowFile(path.open("rb"), schema)
    cache.prune()
    return rows


def _settled_stamps(names: Sequence[str]) -> list[str | None]:
    """Waits until freshly written files have a stamp, which is cheaper than converting twice."""
    for _ in range(_WAITS):
        stamps = [stamp(name) for name in names]
        if None not in stamps:
            break
        time.sleep(_WAIT_SECONDS)
    return stamps


def _short_hash(*parts: int | str) -> str:
    return f"{stable_hash(*parts) % 2**80:020x}"
