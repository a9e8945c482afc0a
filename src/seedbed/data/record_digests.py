"""Hashes the records of a source that has no files, by reading them."""

import time
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from seedbed.data.digests import digest_of
from seedbed.errors import UnreadableRecordError

_TARGETS = ("label", "objects")
_RECORD_LIMIT = 100_000
_TIME_LIMIT_SECONDS = 5
_ROWS_PER_READ = 4096


class Readable(Protocol):
    """The part of a `Source` that hashing needs."""

    def __len__(self) -> int: ...

    def read(self, index: int) -> dict[str, Any]:
        """Returns one record."""

    def read_batch(self, indices: np.ndarray) -> dict[str, Any] | None:
        """Returns the records as whole columns, or None if they must be read one by one."""

    def key(self, index: int) -> str:
        """Returns the record's name."""


class _UnhashableError(Exception):
    """A record holds an object whose content cannot be seen, such as an open video."""


def record_digests(source: Readable, time_limited: bool) -> np.ndarray | None:
    """Returns a hash of each record without its targets, or None if they cannot be hashed.

    With `time_limited`, it also gives up on a large or slow source, since nothing caches this work.
    """
    if time_limited and len(source) > _RECORD_LIMIT:
        return None
    digests = np.zeros(len(source), np.uint64)
    started = time.monotonic()
    for index, record in enumerate(_records(source)):
        inputs = {name: value for name, value in record.items() if name not in _TARGETS}
        try:
            digests[index] = digest_of(*_as_bytes(inputs))
        except _UnhashableError:
            return None
        if time_limited and time.monotonic() - started > _TIME_LIMIT_SECONDS:
            return None
    return digests


def _records(source: Readable) -> Iterator[Mapping[str, Any]]:
    for start in range(0, len(source), _ROWS_PER_READ):
        indices = range(start, min(start + _ROWS_PER_READ, len(source)))
        batch = source.read_batch(np.array(indices))
        for index in indices:
            if batch is not None:
                yield {name: column[index - start] for name, column in batch.items()}
                continue
            try:
                yield source.read(index)
            except UnreadableRecordError:  # The loader reports it when it gets there.
                yield {"unreadable": source.key(index)}


def _as_bytes(value: Any) -> Iterator[bytes]:
    if isinstance(value, Mapping):
        value = sorted(value.items())
    if isinstance(value, list | tuple):
        yield b"%d items" % len(value)
        for item in value:
            yield from _as_bytes(item)
    elif value is None or isinstance(value, str | bytes | int | float):
        yield ascii(value).encode()
    elif hasattr(value, "__array__"):
        array = np.asarray(value)
        if array.dtype.hasobject:
            raise _UnhashableError
        yield f"{array.dtype}{array.shape}".encode()
        yield array.tobytes()
    else:
        raise _UnhashableError
