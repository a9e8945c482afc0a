"""Manages the cache folder, which holds what can always be recomputed, and limits its size."""

import atexit
import contextlib
import math
import os
import shutil
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import filelock
import platformdirs

from seedbed.errors import InputError

LIMIT_VARIABLE = "SEEDBED_CACHE_GB"
DEFAULT_LIMIT_GB = 20

_COMPILED_CODE = "jax"
_COMPILED_CODE_SHARE = 0.1
_LEASES = "leases"
_RECENT_SECONDS = 3600
"""Data used this recently stays, so that commands on one large data set do not evict each other."""
_ABANDONED_SECONDS = 24 * 3600
_REFUSAL_SECONDS = 60
"""A cache that was full is taken to stay so for this long, which saves listing it for each file."""


class _Entry(NamedTuple):
    last_used: float
    written: float
    size: int
    path: Path


class _Lease:
    """Lists the entries that this process uses, in a file that counts while its lock is held."""

    def __init__(self, root: Path) -> None:
        self.started = time.time() - 2  # File systems keep coarse times.
        self.entries: set[Path] = set()
        (root / _LEASES).mkdir(exist_ok=True)
        self.file = root / _LEASES / uuid.uuid4().hex
        self.lock = filelock.FileLock(self.file.with_suffix(".lock"), thread_local=False)
        self.lock.acquire()
        self.file.touch()

    def add(self, entry: Path) -> None:
        """Protects the entry from other processes' pruning."""
        if entry not in self.entries:
            with self.file.open("a", encoding="utf-8") as file:
                file.write(f"{entry.parent.name}/{entry.name}\n")
            self.entries.add(entry)


_leases: dict[Path, _Lease] = {}
_leases_lock = threading.Lock()
_refusals: dict[tuple[Path, float], tuple[float, int]] = {}


def cache_folder(name: str) -> Path:
    """Returns one of the cache's folders, creating it if needed. Raises OSError if it cannot."""
    root = _root()
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    (root / name).mkdir(exist_ok=True)
    if name != _COMPILED_CODE:
        _lease(root)
    return root / name


def cache_entry(folder: str, name: str) -> Path:
    """Returns the path of a cache file, which is not pruned while this process runs."""
    entry = cache_folder(folder) / name
    with contextlib.suppress(OSError):  # A cache that is read-only can still be read.
        if lease := _lease(entry.parent.parent):
            lease.add(entry)
        _mark_used(entry)
    return entry


def reserve_entry(folder: str, name: str, size: int) -> Path | None:
    """Returns a cache file of `size` bytes, new ones being sparse, or None if there is no room.

    Unlike other entries, these never take the cache past its limit, and together reserve no more
    than the disk has free.
    """
    try:
        entry = cache_entry(folder, name)
        if entry.exists():
            return entry
        root = entry.parent.parent
        refused_at, refused_size = _refusals.get((root, _limit()), (-math.inf, 0))
        if size >= refused_size and time.monotonic() - refused_at < _REFUSAL_SECONDS:
            return None
        with filelock.FileLock(entry.parent / "reserving.lock"):
            if not entry.exists() and not _make_room(entry.parent, size):
                _refusals[root, _limit()] = time.monotonic(), size
                return None
            with entry.open("ab") as file:
                file.truncate(size)
    except OSError:
        return None
    return entry


def compiled_code_folder() -> Path:
    """Returns the folder for JAX's compilation cache, pruned to its share of the limit.

    JAX's own `jax_compilation_cache_max_size` is not used. It takes a lock over the folder for
    each read, reads a file for every entry at each write, and fails on older entries.
    """
    folder = cache_folder(_COMPILED_CODE)
    _evict(list(_entries([folder])), _COMPILED_CODE_SHARE * _limit(), spared=set())
    return folder


def discard(entries: Iterable[Path]) -> None:
    """Removes entries that are out of date, unless another running process uses them."""
    spared = _used_by_other_processes(_root())
    for entry in set(entries) - spared:
        _remove(entry)


def prune() -> None:
    """Removes the least recently used data until the cache is within its limit.

    It also runs when a process that has added to the cache exits.
    """
    root = _root()
    _prune(root, list(_entries(_data_folders(root))))


def _root() -> Path:
    if stated := os.environ.get("XDG_CACHE_HOME"):  # platformdirs reads it only on some systems.
        return Path(stated, "seedbed")
    return platformdirs.user_cache_path("seedbed", appauthor=False)


def _limit() -> float:
    stated = os.environ.get(LIMIT_VARIABLE) or DEFAULT_LIMIT_GB
    try:
        gigabytes = float(stated)
    except ValueError:
        gigabytes = math.nan
    if not gigabytes >= 0:
        raise InputError(f"{LIMIT_VARIABLE}={stated}: give a number of gigabytes, such as 50.")
    return gigabytes * 1e9


def _lease(root: Path) -> _Lease | None:
    with _leases_lock, contextlib.suppress(OSError):
        if root not in _leases:
            _leases[root] = _Lease(root)
    return _leases.get(root)


@atexit.register
def _end_leases() -> None:
    while _leases:
        root, lease = next(iter(_leases.items()))
        for entry in lease.entries:
            _mark_used(entry)
        with contextlib.suppress(OSError, InputError):
            entries = list(_entries(_data_folders(root)))
            if any(entry.written >= lease.started for entry in entries):
                _prune(root, entries)
        del _leases[root]
        lease.lock.release()
        _remove(lease.file)


def _mark_used(entry: Path) -> None:
    """Sets the access time explicitly, since many file systems do not record reads."""
    with contextlib.suppress(OSError):
        os.utime(entry, ns=(time.time_ns(), entry.stat().st_mtime_ns))


def _make_room(folder: Path, size: int) -> bool:
    """Prunes the cache so that `size` more bytes fit, and says whether they do."""
    root = folder.parent
    room = (1 - _COMPILED_CODE_SHARE) * _limit() - size
    if room < 0:
        return False
    entries = list(_entries(_data_folders(root)))
    if sum(entry.size for entry in entries) > room:
        _prune(root, entries, extra=size)
        entries = [entry for entry in entries if entry.path.exists()]
    reserved = size + sum(entry.size for entry in entries if entry.path.parent == folder)
    fits_the_disk = reserved <= shutil.disk_usage(folder).free
    return fits_the_disk and sum(entry.size for entry in entries) <= room


def _prune(root: Path, entries: list[_Entry], extra: int = 0) -> None:
    spared = _used_by_other_processes(root)
    if lease := _leases.get(root):
        spared |= lease.entries
    recently = time.time() - _RECENT_SECONDS
    spared |= {entry.path for entry in entries if entry.last_used > recently}
    # What a killed process left half written is never of use, however much room there is.
    for entry in entries:
        if entry.path.suffix == ".partial" and entry.written < time.time() - _ABANDONED_SECONDS:
            _remove(entry.path)
    _evict(entries, (1 - _COMPILED_CODE_SHARE) * _limit() - extra, spared)


def _evict(entries: list[_Entry], limit: float, spared: set[Path]) -> None:
    excess = sum(entry.size for entry in entries) - limit
    for entry in sorted(entries):
        if excess <= 0:
            return
        if entry.path not in spared:
            _remove(entry.path)
            excess -= entry.size


def _remove(entry: Path) -> None:
    for file in (entry, entry.with_suffix(".lock")):
        with contextlib.suppress(OSError):
            file.unlink()


def _data_folders(root: Path) -> list[Path]:
    return [folder for folder in root.glob("*/") if folder.name not in (_COMPILED_CODE, _LEASES)]


def _entries(folders: Iterable[Path]) -> Iterator[_Entry]:
    for folder in folders:
        for path in folder.glob("*"):
            with contextlib.suppress(OSError):  # Another process may have removed it.
                if path.suffix != ".lock" and path.is_file():
                    status = path.stat()
                    last_used = max(status.st_atime, status.st_mtime)
                    yield _Entry(last_used, status.st_mtime, status.st_size, path)


def _used_by_other_processes(root: Path) -> set[Path]:
    """Returns the entries that other processes lease, and removes the leases of killed ones."""
    used: set[Path] = set()
    for file in (root / _LEASES).glob("*"):
        if file.suffix or (root in _leases and file == _leases[root].file):
            continue
        with contextlib.suppress(OSError):
            try:
                with filelock.FileLock(file.with_suffix(".lock"), timeout=0):
                    pass
            except filelock.Timeout:
                names = file.read_text(encoding="utf-8", errors="replace").splitlines()
                used.update(root / name for name in names)
            else:
                _remove(file)
    return used
