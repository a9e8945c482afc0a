"""What is worked out from a record file once, and kept outside the data's folder."""

import contextlib
import os
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import numpy as np

from seedbed.cache import cache_folder
from seedbed.seeding import stable_hash

Columns = dict[str, np.ndarray]


def cache_file(source: Path, *purpose: str) -> Path:
    """Its name changes when the source is replaced or written to."""
    facts = source.stat()
    name = stable_hash(str(source.resolve()), facts.st_size, facts.st_mtime_ns, *purpose)
    return cache_folder("records") / f"{name:032x}"


@contextlib.contextmanager
def creating(target: Path) -> Iterator[IO[bytes]]:
    """Atomic, also when several processes make the same file."""
    descriptor, partial = tempfile.mkstemp(dir=target.parent, suffix=".partial")
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(partial, target)
    finally:
        Path(partial).unlink(missing_ok=True)


def cached(source: Path, purpose: tuple[str, ...], make: Callable[[], Columns]) -> Columns:
    """A cache that is damaged, or cannot be written, costs only time."""
    with (
        contextlib.suppress(OSError, ValueError, EOFError, zipfile.BadZipFile),
        cache_file(source, *purpose).open("rb") as file,
    ):
        return dict(np.load(file, allow_pickle=False))
    columns = make()
    with contextlib.suppress(OSError), creating(cache_file(source, *purpose)) as target:
        np.savez(target, allow_pickle=False, **columns)
    return columns
