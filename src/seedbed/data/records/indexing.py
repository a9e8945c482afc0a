"""Indexes the shards of a data set in parallel, and only once for all the hosts of a run."""

import base64
import contextlib
import functools
import hashlib
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from seedbed.data.digests import digest_of, file_digests, short_digest
from seedbed.data.records.cached import CacheEntry, Columns, packed, unpacked
from seedbed.errors import DataError, RunError, SeedbedError
from seedbed.storage import Location
from seedbed.storage.objects import size_of
from seedbed.storage.ranges import RangedFile

logger = logging.getLogger(__name__)

THREADS = 16
_SECONDS_BETWEEN_REPORTS = 10


class Peers(Protocol):
    """The hosts of a run, as `devices.hosts.Hosts` gives them."""

    @property
    def index(self) -> int:
        """This host's number."""

    @property
    def count(self) -> int:
        """The number of hosts."""

    def share(self, message: Any) -> list[Any]:
        """Sends plain data to all hosts, and returns every host's message."""


class Scan(NamedTuple):
    """The work of indexing one shard."""

    path: Location
    purpose: tuple[str, ...]
    make: Callable[[], Columns]


_PEERS: ContextVar[Peers | None] = ContextVar("hosts that index together", default=None)


@contextlib.contextmanager
def indexing_together(hosts: Peers) -> Iterator[None]:
    """Divides the indexing in this block among the hosts, which must all open the same data."""
    token = _PEERS.set(hosts if hosts.count > 1 else None)
    try:
        yield
    finally:
        _PEERS.reset(token)


def index_shards(
    paths: Sequence[Location], purpose: tuple[str, ...], scan: Callable[[Location], Columns]
) -> list[Columns]:
    """Returns `scan(path)` for each shard, from the cache unless that shard has changed.

    `purpose` names the scan and every setting that its result depends on. Scans run on other
    threads, and in a run of several hosts on only one of them, so a scan must return all that it
    finds as arrays of numbers or text: it can neither log nor use `findings`. If scans raise
    errors, that of the first shard is raised here.
    """
    return run_scans([Scan(path, purpose, functools.partial(scan, path)) for path in paths])


def run_scans(scans: Sequence[Scan]) -> list[Columns]:
    """Does what `index_shards` does, for scans that each have a purpose of their own."""
    pool = ThreadPoolExecutor(THREADS, "seedbed-index")
    try:
        if scans and (peers := _PEERS.get()):
            return _SharedScans(scans, peers, pool).results()
        progress, indexes = _Progress(len(scans)), []
        for index in pool.map(lambda x: CacheEntry(x.path, x.purpose).get(x.make), scans):
            indexes.append(index)
            progress.report(len(indexes))
        return indexes
    finally:
        pool.shutdown(cancel_futures=True)


def content_digests(paths: Sequence[Location]) -> np.ndarray:
    """Returns what `file_digests` does, also for objects in a store."""
    if all(isinstance(path, Path) for path in paths):
        return file_digests([str(path) for path in paths])
    return np.array([x["digest"] for x in index_shards(paths, ("content",), _hash)], np.uint64)


def _hash(path: Location) -> Columns:
    stream: Any = RangedFile(path).stream()
    return {"digest": np.array(short_digest(hashlib.file_digest(stream, "sha256")), np.uint64)}


class _SharedScans:
    """Has each shard scanned by one host, which sends the index to the others.

    Every host keeps every index in its cache, so the hosts need no shared folder.
    """

    def __init__(self, scans: Sequence[Scan], peers: Peers, pool: Executor) -> None:
        self._scans, self._peers, self._pool = scans, peers, pool
        self._entries = list(pool.map(lambda x: CacheEntry(x.path, x.purpose), scans))
        found = enumerate(pool.map(CacheEntry.read, self._entries))
        self._indexes = {number: index for number, index in found if index is not None}

    def results(self) -> list[Columns]:
        """Returns the index of every shard. All hosts raise the same error if a scan fails."""
        senders = self._senders()
        numbers, progress = list(senders), _Progress(len(senders))
        # Rounds keep each message small, and each wait for the other hosts short.
        per_round = THREADS * self._peers.count
        for start in range(0, len(numbers), per_round):
            in_round = numbers[start : start + per_round]
            own = [number for number in in_round if senders[number] == self._peers.index]
            messages = self._peers.share(list(self._pool.map(self._message_about, own)))
            for number, kind, text in sorted(each for message in messages for each in message):
                self._accept(number, kind, text)
            progress.report(start + len(in_round))
        return [self._indexes[number] for number in range(len(self._scans))]

    def _senders(self) -> dict[int, int]:
        """Agrees on which host sends each index that some host lacks."""
        sizes = self._pool.map(_size_or_none, [scan.path for scan in self._scans])
        files = [(x.path.name, size) for x, size in zip(self._scans, sizes, strict=True)]
        own = [number for number in range(len(self._scans)) if number not in self._indexes]
        identities, lacking = zip(
            *self._peers.share([digest_of(ascii(files).encode()), own]), strict=True
        )
        if len(set(identities)) > 1:
            error = DataError(
                f"{self._scans[0].path.parent}: the hosts see different files there. Give each "
                "host the same copy of the data."
            )
            error.on_all_hosts = True
            raise error
        lacked = [set(numbers) for numbers in lacking]
        senders = {}
        for turn, number in enumerate(sorted(set().union(*lacked))):
            having = [host for host, numbers in enumerate(lacked) if number not in numbers]
            hosts = having or range(self._peers.count)
            senders[number] = hosts[turn % len(hosts)]
        return senders

    def _message_about(self, number: int) -> tuple[int, str, str]:
        """Returns a shard's number, the name of an error's class or else '', and the content."""
        try:
            if number not in self._indexes:
                self._indexes[number] = self._entries[number].get(self._scans[number].make)
        except SeedbedError as error:
            return number, f"{type(error).__module__}:{type(error).__name__}", str(error)
        return number, "", base64.b64encode(packed(self._indexes[number])).decode()

    def _accept(self, number: int, kind: str, text: str) -> None:
        if kind:
            error = _error_classes().get(kind, RunError)(text)
            error.on_all_hosts = True
            raise error
        if number not in self._indexes:
            self._indexes[number] = unpacked(base64.b64decode(text))
            self._entries[number].write(self._indexes[number])


def _error_classes(base: type[SeedbedError] = SeedbedError) -> dict[str, type[SeedbedError]]:
    """Returns Seedbed's errors by name, since callers tell the kinds apart."""
    classes = {f"{base.__module__}:{base.__name__}": base}
    for subclass in base.__subclasses__():
        classes |= _error_classes(subclass)
    return classes


def _size_or_none(path: Location) -> int | None:
    with contextlib.suppress(OSError):  # The scan reports it.
        return size_of(path)
    return None


class _Progress:
    def __init__(self, total: int) -> None:
        self._total = total
        self._reported = time.monotonic()

    def report(self, done: int) -> None:
        if time.monotonic() - self._reported > _SECONDS_BETWEEN_REPORTS:
            logger.info("Indexing, once: file %d of %d", done, self._total)
            self._reported = time.monotonic()
