"""Computes 64-bit hashes of content, with a cache that avoids reading every file at every start."""

import contextlib
import hashlib
import io
import logging
import os
import stat
import time
import zipfile
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import numpy as np

from seedbed.cache import cache_entry
from seedbed.storage import write_bytes

logger = logging.getLogger(__name__)

_ENTRY = np.dtype([("path", "<u8"), ("stamp", "<u8"), ("digest", "<u8")])
_SETTLING_NANOSECONDS = 2 * 10**9
_READ_BYTES = 2**20
_FILES_PER_TASK = 256
_THREADS = 8
_MIN_FILES_TO_LOG = 20_000


def digest_of(*parts: bytes | memoryview) -> int:
    """Returns the 64-bit hash of the parts joined together, as a file of them would have."""
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(part)
    return short_digest(hasher)


def short_digest(hasher: "hashlib._Hash") -> int:
    """Returns what `digest_of` would for all that a SHA-256 hasher has been given."""
    return int.from_bytes(hasher.digest()[:8], "little")


def label_digests(labels: Sequence[Hashable]) -> np.ndarray:
    """Returns a hash of each label, which is a name or a tuple of names."""
    by_label = {label: digest_of(ascii(label).encode()) for label in set(labels)}
    return np.fromiter(map(by_label.__getitem__, labels), np.uint64, len(labels))


def mixed(values: np.ndarray) -> np.ndarray:
    """Scrambles 64-bit numbers with SplitMix64's finaliser."""
    x = values.astype(np.uint64)
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


def is_among(digests: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Returns `np.isin(digests, ordered)` for a sorted `ordered`, without copying it."""
    if not len(ordered):
        return np.zeros(len(digests), bool)
    return ordered[np.searchsorted(ordered, digests).clip(max=len(ordered) - 1)] == digests


def stamp(path: str | Path) -> str | None:
    """Returns text that changes whenever the file does, for use in a cache's key.

    It has the time of the last status change, which no program can set back, and the inode, since
    renaming a folder changes no time of the files in it. A file that changed a moment ago gives
    None and must not be cached: file systems keep coarse times, so a second change could leave the
    same ones.
    """
    status = os.stat(path)
    if abs(time.time_ns() - status.st_ctime_ns) < _SETTLING_NANOSECONDS:
        return None
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def file_digests(paths: Sequence[str]) -> np.ndarray:
    """Returns the hash of each file's bytes. Only files that are new or have changed are read.

    A file that cannot be read is hashed by its name, and is reported when it is decoded.
    """
    entries = np.zeros(len(paths), _ENTRY)
    if not paths:
        return entries["digest"]
    entries["path"] = _path_digests(paths)
    entries["stamp"], is_cacheable = _stamps(paths)

    folder = os.path.commonpath([os.path.abspath(min(paths)), os.path.abspath(max(paths))])
    with _locked_cache(folder) as cache:
        known = _read_cache(cache)
        is_done = np.zeros(len(paths), bool)
        if len(known):
            found = known[np.searchsorted(known["path"], entries["path"]).clip(max=len(known) - 1)]
            is_done = (found["path"] == entries["path"]) & (found["stamp"] == entries["stamp"])
            is_done &= is_cacheable
            entries["digest"] = found["digest"]
        pending = np.flatnonzero(~is_done)
        try:
            for indices, digests in _hash_files(paths, pending):
                entries["digest"][indices] = [digest or 0 for digest in digests]
                is_done[indices] = [digest is not None for digest in digests]
        finally:  # An interrupted first pass keeps its work.
            fresh = pending[(is_done & is_cacheable)[pending]]
            _add_to_cache(cache, known, entries[fresh])
    for index in np.flatnonzero(~is_done).tolist():
        entries["digest"][index] = digest_of(os.fsencode(os.path.basename(paths[index])))
    return np.ascontiguousarray(entries["digest"])


def _stamps(paths: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Does what `stamp` does for many files. Returns their stamps, and which may be cached."""
    now = time.time_ns()
    fields = np.zeros((len(paths), 4), np.int64)
    for index, path in enumerate(paths):
        try:
            status = os.stat(path)
            inode = status.st_ino % 2**63
            fields[index] = status.st_ctime_ns, status.st_mtime_ns, status.st_size, inode
        except (OSError, ValueError, OverflowError):
            fields[index, 0] = now  # Like a file that has just changed, it is not cached.
    stamps = np.zeros(len(paths), np.uint64)
    for column in fields.T:
        stamps = mixed(stamps ^ column.astype(np.uint64))
    return stamps, np.abs(now - fields[:, 0]) >= _SETTLING_NANOSECONDS


def _path_digests(paths: Sequence[str]) -> np.ndarray:
    encoded = (path.encode(errors="surrogatepass") for path in paths)
    hashes = [hashlib.blake2b(path, digest_size=8).digest() for path in encoded]
    return np.frombuffer(b"".join(hashes), "<u8")


def _hash_files(
    paths: Sequence[str], pending: np.ndarray
) -> Iterator[tuple[np.ndarray, list[int | None]]]:
    """Hashes the pending files on a thread pool, and yields chunks of indices and digests."""
    if len(pending) >= _MIN_FILES_TO_LOG:
        logger.info("Hashing %s files. Later starts use the cache.", f"{len(pending):,}")
    size = min(_FILES_PER_TASK, len(pending) // _THREADS + 1)
    tasks = [pending[start : start + size] for start in range(0, len(pending), size)]
    pool = ThreadPoolExecutor(min(_THREADS, os.cpu_count() or 1))
    try:
        results = pool.map(lambda task: [_file_digest(paths[index]) for index in task], tasks)
        yield from zip(tasks, results, strict=True)
    finally:
        pool.shutdown(cancel_futures=True)


def _file_digest(path: str) -> int | None:
    hasher = hashlib.sha256()
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # A pipe or a device might never end.
            return None
        # A buffer far larger than the file would cost more than reading it.
        size = min(status.st_size + 4096, _READ_BYTES)
        with open(path, "rb", buffering=0) as file:
            while content := file.read(size):
                hasher.update(content)
    except (OSError, ValueError):
        return None
    return short_digest(hasher)


@contextlib.contextmanager
def _locked_cache(folder: str) -> Iterator[Path | None]:
    """Yields the cache file for the files under `folder`, or None if there can be no cache.

    The lock lets the processes of one run hash the files once between them.
    """
    with contextlib.ExitStack() as stack:
        try:
            cache = cache_entry("digests", f"{digest_of(os.fsencode(folder)):016x}.zip")
            stack.enter_context(filelock.FileLock(cache.with_suffix(".lock")))
        except OSError:
            yield None
        else:
            yield cache


def _read_cache(cache: Path | None) -> np.ndarray:
    """Returns the entries sorted by path. The archive's checksum exposes a damaged cache."""
    if cache:
        with (
            contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile),
            zipfile.ZipFile(cache) as archive,
        ):
            return np.frombuffer(archive.read("entries"), _ENTRY)
    return np.zeros(0, _ENTRY)


def _add_to_cache(cache: Path | None, known: np.ndarray, fresh: np.ndarray) -> None:
    if not cache or not len(fresh):
        return
    entries = np.concatenate([fresh, known])
    _, newest = np.unique(entries["path"], return_index=True)
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("entries", entries[newest].tobytes())
    with contextlib.suppress(OSError):
        write_bytes(cache, content.getvalue())
