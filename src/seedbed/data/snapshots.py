"""Keeps a copy of data that a program has given in memory, as files in the cache.

From then on it is data on a disk like any other: it is held out and resumed by the same code, and
other processes can read it. The copy is not in the run's folder, which people pass on. Each file is
named after its content, so the same data finds the same copy in a later session.
"""

import contextlib
import filecmp
import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from seedbed import cache
from seedbed.errors import DataError, RunError
from seedbed.storage.durable import creating

_FOLDER = "from_memory"
_MANIFEST = ".splits"
_NAME = re.compile(r"[0-9a-f]{32}\.[a-z]+")
_KINDS = {
    "a set of labelled images": {"images"},
    "a list of labelled files": {"images", "videos"},
    "a table": {"table", "text"},
    "a list of texts": {"text"},
    "an array of token ids": {"tokens", "text"},
}
"""The tasks that can read each value, by the first kind of data that they take."""
_WANTED = {
    "images": "(images, labels), with images of shape (count, height, width) or in a list",
    "videos": "videos. Give (paths, labels)",
    "table": "a table. Give a frame, or (features, labels) with a row of features per label",
    "text": "text. Give a list of texts, a table with a column of them, or an array of token ids",
}


class Part(NamedTuple):
    """One split of a snapshot."""

    path: str
    holds: str | None
    """What was given, such as `a table`, or None if that was a path already."""

    def require_readable(self, kinds: Sequence[str]) -> None:
        """Raises DataError if a task that reads these kinds of data cannot read this one."""
        if not (self.holds and kinds) or kinds[0] in _KINDS[self.holds]:
            return
        wanted = _WANTED.get(kinds[0], f"{' and '.join(kinds)} from files. Give their path")
        raise DataError(f"data: is {self.holds}, but this task reads {wanted}.")


def store(suffix: str, write: Callable[[IO[bytes]], object]) -> str:
    """Keeps what `write` writes, and returns the file's path."""
    try:
        entry = cache.cache_folder(_FOLDER) / "new"
        with contextlib.suppress(FileExistsError), creating(entry, lambda: entry) as file:
            write(file)
            file.flush()
            with open(file.name, "rb") as written:
                name = hashlib.file_digest(written, "sha256").hexdigest()[:32]
            entry = cache.cache_entry(_FOLDER, name + suffix)
            if entry.exists() and filecmp.cmp(file.name, entry, shallow=False):
                raise FileExistsError  # Replacing it would outdate its index, and its readers.
    except OSError as error:
        raise RunError(
            f"Data in memory is copied into the cache, which failed: {error}. Make room, or set "
            "XDG_CACHE_HOME to another folder."
        ) from error
    return str(entry)


def store_splits(parts: Mapping[str, Part]) -> str:
    """Returns a path that stands for all of these splits, wherever `--data` is taken."""
    return store(_MANIFEST, lambda file: file.write(json.dumps(parts).encode()))


def splits_at(path: str | Path) -> dict[str, Part] | None:
    """Returns the splits that were given to `store_splits`, or None for any other path."""
    if not (is_snapshot(path) and Path(path).suffix == _MANIFEST):
        return None
    hold(path)
    return {name: Part(*part) for name, part in json.loads(Path(path).read_bytes()).items()}


def is_snapshot(path: str | Path) -> bool:
    """Returns whether the path names such a copy, on this machine or on another."""
    path = Path(path)
    return path.parent.name == _FOLDER and bool(_NAME.fullmatch(path.name))


def shown(path: str | Path) -> str:
    """Returns what messages call the data at a path."""
    return "the data in memory" if is_snapshot(path) else str(path)


def hold(path: str | Path) -> None:
    """Keeps a copy in the cache while this process runs. Raises DataError if it is gone."""
    if not os.path.isfile(path):
        raise DataError(
            "The run's data was given in memory, and its copy is not in this machine's cache. Give "
            "the same data again, as data= in Python; the run recognises it and its holdout."
        )
    with contextlib.suppress(OSError):
        cache.cache_entry(_FOLDER, Path(path).name)
